package assist

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/act/hold"
	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/startup"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/assistplan"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/lifecycle"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/platform"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// retryRefusedAfter is how long a refused request stands. In any other run a refusal is final, but assist has no end.
const retryRefusedAfter = 30 * time.Second

// assistedNode is a node from an updater's mark until its restore. All that assist remembers of it goes with it.
type assistedNode struct {
	*startup.Starter
	assistant *assistant
	holds     *hold.Keeper
	reviews   reviews
	jobs      jobs
	// leftToUpdater are the VMIs that any review has found to need no hold.
	leftToUpdater sets.Set[types.UID]
	// noted are the VMs that belong on the node's note, whether or not that could be written.
	noted     []undo.NotedVM
	shutdowns assistplan.ShutdownCounter
	// update is as it was at the last step.
	update platform.Update
	// hints are those of the last step, for the plans that are made in the background.
	hints atomic.Pointer[plan.UpdateHints]
	// retriedAt is when its refused requests were last given another chance.
	retriedAt time.Time
	// lastBlockers are those of the last job, and reported all the problems that have been logged.
	lastBlockers, reported sets.Set[problemKey]
}

func (a *assistant) newNode(name string) *assistedNode {
	session := a.Fork(a.Log.Fork().For(name), 0)
	n := &assistedNode{
		Starter:   startup.NewStarter(session, name),
		assistant: a,
		holds:     hold.NewKeeper(name, a.Client),
		reported:  sets.New[problemKey](),
	}
	n.hints.Store(&plan.UpdateHints{})
	return n
}

// step keeps the node's holds and its note, starts the VMs that the updater has taken down, and begins a drain or a
// restore if one is due.
func (n *assistedNode) step(ctx context.Context, p *assistplan.Planner, state assistplan.Node) {
	s := p.Snapshot()
	n.retryIfRefused()
	n.logProgress(state.Update)
	node := s.Node(n.Name)
	var holding, noting, starting []reconcile.Wait
	switch {
	case node == nil:
		holding = n.keepHolds(ctx, p, state)
		// The note has gone with the node, and the VMs on it may be going down only now.
		n.noted, noting = n.RecordLostVMs(ctx, s, n.noted)
	case state.Action == assistplan.Nothing:
		holding = n.keepHolds(ctx, p, state) // It may have had holds when it ceased to be our business.
		n.noted = nil
	default:
		count := n.shutdowns.Count(s, node, state.Update, n.Options.MaxShutdowns)
		n.setHints(p, node, state.Update, count)
		holding = n.keepHolds(ctx, p, state)
		noting = n.keepNote(ctx, s, node, state, count)
	}
	if state.Closed {
		starting = n.startEvictedVMs(ctx, s)
	}
	n.Waits = slices.Concat(holding, noting, starting)
	n.Log.Progress(report.Progress{Stage: "Assisting"}, n.Waits)
	action := state.Action
	// No drain begins before the note is there, since that is what tells a later run that the drain was assist's.
	if action == assistplan.Drain && node.Annotations[undo.NoteAnnotation] == "" {
		action = assistplan.Watch
	}
	n.manageJob(ctx, s, action)
}

// retryIfRefused gives the requests that have long been refused another chance.
func (n *assistedNode) retryIfRefused() {
	if time.Since(n.retriedAt) <= retryRefusedAfter || !run.AnyWaitBecause(n.Waits, report.ReasonRefused) {
		return
	}
	// New actors know of no refusal.
	n.Starter = startup.NewStarter(n.Session, n.Name)
	n.holds = hold.NewKeeper(n.Name, n.Client)
	n.retriedAt = time.Now()
}

// setHints notes how the update stands, for the plans of a node that the updater is taking. The count may be nil.
func (n *assistedNode) setHints(
	p *assistplan.Planner, node *corev1.Node, update platform.Update, count *undo.ShutdownCount,
) {
	if update.Stage < platform.Taking {
		return
	}
	progress := n.assistant.progress
	hints := plan.UpdateHints{
		Targets:     progress.Targets(p, node),
		Returning:   progress.Returning(p.Snapshot().Now, n.Options.StallTimeout),
		RemovesNode: update.Outcome == platform.Removed,
	}
	if count != nil {
		hints.Shutdowns = count.VMs
	}
	n.hints.Store(&hints)
}

// updateHints may be called from any goroutine.
func (n *assistedNode) updateHints() plan.UpdateHints { return *n.hints.Load() }

// isBusy reports whether something is under way for the node, so that assist has to follow every change.
func (n *assistedNode) isBusy() bool {
	return len(n.Waits) > 0 || n.jobs.running != nil || n.reviews.running != nil
}

// nextDue returns when a node that is not busy needs its next job or review, if it needs either.
func (n *assistedNode) nextDue() (at time.Time, due bool) {
	review := n.reviews.nextAt
	if n.jobs.needed() && (review.IsZero() || n.jobs.dueAt().Before(review)) {
		return n.jobs.dueAt(), true
	}
	return review, !review.IsZero()
}

// startEvictedVMs starts the VMs that the updater has taken down, if the node's cordon keeps them from coming
// back to it.
func (n *assistedNode) startEvictedVMs(ctx context.Context, s *cluster.Snapshot) []reconcile.Wait {
	var expected []*cluster.VM
	for _, vm := range n.noted {
		if startup.NeedsRecord(s, n.Name, vm) {
			expected = append(expected, s.VMs.Get(vm.Namespace, vm.Name))
		}
	}
	due := cluster.Filter(undo.DownVMs(s, n.Name), func(vm *cluster.VM) bool {
		record, _ := undo.ReadVM(vm)
		return record.Intent == undo.Start && lifecycle.MayStartWhileCordoned(s, vm)
	})
	return n.StartElsewhere(ctx, s, expected, due)
}
