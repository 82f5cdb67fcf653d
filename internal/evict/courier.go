package evict

import (
	"context"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/budget"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

const (
	// concurrency is the most evictions in flight at once.
	concurrency = 32
	// headStart keeps evictions under one budget from racing for its status, which
	// costs the loser half a second, without making each wait out a slow webhook.
	headStart = 80 * time.Millisecond
)

// errand is one eviction.
type errand struct {
	pod *corev1.Pod
	// budget is nil for a pod that has none.
	budget *budget.PDB
	// clear is closed when the next eviction under the budget may be sent.
	clear chan struct{}
	// done is closed once err is set.
	done chan struct{}
	err  error
}

// courier sends evictions in the background, so that a slow one holds up no other.
type courier struct {
	remove func(context.Context, *corev1.Pod) error
	slots  chan struct{}
	// out are the errands that have yet to be collected, oldest first.
	out []*errand
}

func newCourier(remove func(context.Context, *corev1.Pod) error) *courier {
	return &courier{remove: remove, slots: make(chan struct{}, concurrency)}
}

// send drops the errand if ctx is cancelled before its turn.
func (c *courier) send(ctx context.Context, pod *corev1.Pod, pdb *budget.PDB) {
	var previous *errand
	if pdb != nil {
		previous = c.latest(budgetRef(pdb))
	}
	e := &errand{pod: pod, budget: pdb, clear: make(chan struct{}), done: make(chan struct{})}
	c.out = append(c.out, e)
	go func() {
		defer close(e.done)
		if previous != nil {
			<-previous.clear
		}
		c.slots <- struct{}{}
		defer func() { <-c.slots }()

		release := sync.OnceFunc(func() { close(e.clear) })
		defer release()
		defer time.AfterFunc(headStart, release).Stop()
		if e.err = ctx.Err(); e.err == nil {
			e.err = c.remove(ctx, pod)
		}
	}()
}

// latest returns the newest errand under a budget that is still out, or nil.
func (c *courier) latest(pdb report.Object) *errand {
	for _, e := range slices.Backward(c.out) {
		if e.budget != nil && budgetRef(e.budget) == pdb {
			return e
		}
	}
	return nil
}

// collect returns the errands that have ended since it was last called.
func (c *courier) collect() (ended []*errand) {
	c.out = slices.DeleteFunc(c.out, func(e *errand) bool {
		select {
		case <-e.done:
			ended = append(ended, e)
			return true
		default:
			return false
		}
	})
	return ended
}

// wait returns when every errand has ended.
func (c *courier) wait() {
	for _, e := range c.out {
		<-e.done
	}
}
