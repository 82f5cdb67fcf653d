package assist

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/assistplan"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
)

const (
	// guestDelay lets changes add up, so that a cluster in which VMs keep starting does not cost a whole core.
	guestDelay = 200 * time.Millisecond
	// longestIdle is for what changes by the clock alone, such as a lock of kured's that expires.
	longestIdle = time.Minute
)

// changeFilter wakes assist for those changes in the cluster that concern it.
type changeFilter struct {
	loop *reconcile.Loop
	// ignoresGuests is set while no node has a note or a hold.
	ignoresGuests atomic.Bool
	// nodes and guests receive after a change that concerns the one or the other.
	nodes, guests chan struct{}
}

func newChangeFilter(loop *reconcile.Loop) *changeFilter {
	return &changeFilter{loop: loop, nodes: make(chan struct{}, 1), guests: make(chan struct{}, 1)}
}

// notify is called by the watches.
func (f *changeFilter) notify(change cluster.Change) {
	switch {
	case assistplan.ConcernsNodes(change):
		signal(f.nodes)
		f.loop.Wake() // It may be an updater's sign, and then every millisecond counts.
	case !f.ignoresGuests.Load() && assistplan.ConcernsGuests(change):
		signal(f.guests)
	}
}

func signal(changed chan<- struct{}) {
	select {
	case changed <- struct{}{}:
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
	select {
	case <-ctx.Done():
	case <-a.changes.nodes:
	case <-time.After(time.Until(wakeAt)):
	case <-a.changes.guests:
		select {
		case <-a.changes.nodes:
		case <-time.After(guestDelay):
		}
	}
}
