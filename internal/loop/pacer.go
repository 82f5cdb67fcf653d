package loop

import (
	"time"

	"k8s.io/client-go/util/flowcontrol"

	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// deniedTries is how often a request must be denied before that counts. A token
// may be about to be renewed, and an API server that is starting forbids everything.
const deniedTries = 6

// Pacer spaces out the attempts at an object after one has gone wrong. A step
// runs on every change in the cluster, which is far too often to try again.
type Pacer struct {
	backoff *flowcontrol.Backoff
	last    map[report.Object]Hold
	denials map[report.Object]int
}

// NewPacer returns a Pacer that has seen no setback.
func NewPacer() *Pacer {
	return &Pacer{
		backoff: flowcontrol.NewBackOff(200*time.Millisecond, 5*time.Second),
		last:    map[report.Object]Hold{},
		denials: map[report.Object]int{},
	}
}

// Resting returns the last setback of an object that should not be tried now.
func (p *Pacer) Resting(object report.Object) (Hold, bool) {
	hold, found := p.last[object]
	return hold, found && (hold.State == Failed || p.backoff.IsInBackOffSinceUpdate(id(object), time.Now()))
}

// Setback notes that an attempt went wrong, and returns the hold to report for it.
func (p *Pacer) Setback(hold Hold) Hold {
	if hold.denied {
		if p.denials[hold.Object]++; p.denials[hold.Object] < deniedTries {
			hold.State, hold.Routine = Waiting, true
		}
	}
	p.last[hold.Object] = hold
	p.backoff.Next(id(hold.Object), time.Now())
	return hold
}

// Try makes a request unless the object is resting. It reports false, with the
// reason, unless the request was made and succeeded.
func (p *Pacer) Try(object report.Object, doing string, request func() error) (Hold, bool) {
	if hold, resting := p.Resting(object); resting {
		return hold, false
	}
	if err := request(); err != nil {
		return p.Setback(Trouble(object, doing, err)), false
	}
	delete(p.denials, object)
	return Hold{}, true
}

func id(object report.Object) string { return object.Kind + "/" + object.String() }
