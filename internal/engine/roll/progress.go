package roll

import (
	"context"
	"slices"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/schedule"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// The methods of this file need the roll's mutex held.

// waits returns one wait for each node that is out, which keeps the roll going, and one that says why the roll is
// no wider, if it could be. leaseErr is set while the roll's own lease is in doubt.
func (r *roll) waits(leaseErr error) []reconcile.Wait {
	var waits []reconcile.Wait
	for _, out := range r.schedule.Out() {
		wait := reconcile.WaitFor(reconcile.NodeRef(out.Node), reconcile.Queued, report.ReasonQueued, "it is out")
		waits = append(waits, wait)
	}
	if r.stopped || !r.couldWiden() {
		return waits
	}
	next := reconcile.NodeRef(r.schedule.Pending()[0])
	noneOut := len(waits) == 0
	switch {
	case leaseErr != nil:
		return append(waits, run.WaitForLock(next, leaseErr))
	case len(r.refused) > 0:
		return append(waits, waitForRefused(r.refused[0], noneOut))
	case noneOut:
		return append(waits, run.NotBegun(next))
	default:
		return waits
	}
}

// waitForRefused returns the wait for a node that the schedule does not take now. With no node out, nothing is
// going to change that, so it is a failure. The loop gives up on one only once it has stood for a moment, by when
// the choice has been made again.
func waitForRefused(refusal schedule.Refusal, noneOut bool) reconcile.Wait {
	if noneOut {
		return reconcile.WaitBecause(refusal.Object, reconcile.Failed, refusal.Why).Quiet()
	}
	wait := reconcile.WaitBecause(refusal.Object, reconcile.Waiting, refusal.Why)
	wait.Routine = refusal.Reason == report.ReasonArriving || refusal.Late()
	return wait
}

// updateProgress sets what the roll's own line shows: the nodes that are out, have failed or are moving their VMs
// ahead, and the expected end.
func (r *roll) updateProgress(ctx context.Context, s *cluster.Snapshot, movingAhead []string) {
	r.forecast.refreshIfDue(ctx, s, r.schedule)
	progress := &report.RollProgress{Failed: r.schedule.Failed(), End: r.forecast.expectedEnd()}
	for _, out := range r.schedule.Out() {
		progress.Out = append(progress.Out, out.Node)
	}
	progress.Ahead = cluster.Filter(movingAhead, func(node string) bool { return !slices.Contains(progress.Out, node) })
	r.Progress = report.Progress{Stage: "Rolling", Roll: progress}
	if r.stopped {
		r.Progress.Stage = "Stopping"
	}
	r.Log = r.Log.WithNodeCount(r.countFinished())
}

func (r *roll) countFinished() report.Count {
	return report.Count{Done: len(r.schedule.Finished()), Total: len(r.names)}
}

// countDraining returns how many nodes are still being drained, and so share the migration slots.
func (r *roll) countDraining() int {
	return len(cluster.Filter(r.schedule.Out(), func(out schedule.Outage) bool { return !out.Drained }))
}
