package assist

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/assistplan"
)

const (
	// shortestIdle lets changes add up, so that a cluster in which VMs keep starting does not cost a whole core.
	shortestIdle = 200 * time.Millisecond
	// longestIdle is for what changes by the clock alone, such as a lock of kured's that expires.
	longestIdle = time.Minute
)

// changeFilter wakes an idle assist for those changes in the cluster that concern it.
type changeFilter struct {
	// ignoresGuests is set while no node has a note or a hold.
	ignoresGuests atomic.Bool
	wake          chan struct{}
}

func newChangeFilter() *changeFilter { return &changeFilter{wake: make(chan struct{}, 1)} }

// notify is called by the watches.
func (f *changeFilter) notify(change cluster.Change) {
	concernsGuests := !f.ignoresGuests.Load() && assistplan.ConcernsGuests(change)
	if !concernsGuests && !assistplan.ConcernsNodes(change) {
		return
	}
	select {
	case f.wake <- struct{}{}:
	default:
	}
}

// idle takes no snapshot until a change concerns assist, a node's job or review is due, or the context ends.
func (a *assistant) idle(ctx context.Context) {
	a.changes.ignoresGuests.Store(len(a.nodes) == 0)
	// The next step may begin to follow a node, and must miss nothing that happens after its snapshot.
	defer a.changes.ignoresGuests.Store(false)
	wakeAt := time.Now().Add(longestIdle)
	for _, n := range a.nodes {
		if dueAt, due := n.nextDue(); due && dueAt.Before(wakeAt) {
			wakeAt = dueAt
		}
	}
	if err := run.Sleep(ctx, shortestIdle); err != nil {
		return
	}
	select {
	case <-ctx.Done():
	case <-a.changes.wake:
	case <-time.After(time.Until(wakeAt)):
	}
}
