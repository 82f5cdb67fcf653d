package reconcile

import (
	"sync"
	"time"

	"k8s.io/client-go/util/flowcontrol"

	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// deniedTries is how often a request must be denied before that counts. A token
// may be about to be renewed, and an API server that is starting forbids everything.
const deniedTries = 6

// Backoff spaces out the attempts at an object after one has gone wrong. A step
// runs on every change in the cluster, which is far too often to try again.
// It is safe for concurrent use.
type Backoff struct {
	mu      sync.Mutex // guards all below
	delays  *flowcontrol.Backoff
	last    map[report.Object]Wait
	denials map[report.Object]int
}

// NewBackoff returns a Backoff that has seen no failure.
func NewBackoff() *Backoff {
	return &Backoff{
		delays:  flowcontrol.NewBackOff(200*time.Millisecond, 5*time.Second),
		last:    map[report.Object]Wait{},
		denials: map[report.Object]int{},
	}
}

// Delayed reports whether an object must not be tried now, and returns the Wait of its last attempt.
// An object that has Failed is delayed for good.
func (b *Backoff) Delayed(object report.Object) (Wait, bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	wait, found := b.last[object]
	if !found {
		return Wait{}, false
	}
	return wait, wait.State == Failed || b.delays.IsInBackOffSinceUpdate(backoffKey(object), time.Now())
}

// Delay lengthens the delay of a Wait's object, and returns the Wait to report.
// The first few denials of a request are reported as Waiting instead of Failed.
func (b *Backoff) Delay(wait Wait) Wait {
	b.mu.Lock()
	defer b.mu.Unlock()
	if wait.denied {
		b.denials[wait.Object]++
		if b.denials[wait.Object] < deniedTries {
			wait.State = Waiting
			wait.Routine = true
		}
	}
	b.last[wait.Object] = wait
	b.delays.Next(backoffKey(wait.Object), time.Now())
	return wait
}

// Try makes a request unless the object is delayed. It reports false, with the
// reason, unless the request was made and succeeded.
func (b *Backoff) Try(object report.Object, doing string, request func() error) (Wait, bool) {
	if wait, delayed := b.Delayed(object); delayed {
		return wait, false
	}
	if err := request(); err != nil {
		return b.Delay(RequestFailed(object, doing, err)), false
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.denials, object)
	return Wait{}, true
}

func backoffKey(object report.Object) string { return object.Kind + "/" + object.String() }
