package drain

import (
	"context"
	"slices"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// begin is the step that puts every node into maintenance before any is emptied.
func (d *Drain) begin(ctx context.Context, s *cluster.Snapshot) {
	d.onEachNode("Cordoning", func(n *nodeDrain) []reconcile.Wait {
		waits := n.markNode(ctx, s, notYetEmpty)
		if len(waits) > 0 || n.begun {
			return waits
		}
		n.begun = true
		message := "drain started by " + d.User
		if d.Options.Reason != "" {
			message += ": " + d.Options.Reason
		}
		n.RecordEvent(ctx, s, "DrainStarted", "%s", message)
		return nil
	})
}

// step plans afresh, and does what comes next on every node. Once nothing is left to do, it verifies the nodes.
func (d *Drain) step(ctx context.Context, s *cluster.Snapshot) {
	for _, n := range d.nodes {
		recreated := n.evictor.TrackRecreatedPods(s)
		d.hints.RecreatedPods.Insert(recreated...)
		n.followGuests(s)
		n.guests.Step(ctx, s)
	}
	d.adoptPlan(s, d.replan(s))
	d.closeUnusedBudgets(ctx, s)
	for _, n := range d.nodes {
		n.Waits = slices.Concat(n.Waits, n.guests.Waits())
	}
	unfinished := d.runPhases(ctx, s)
	if unfinished {
		for _, n := range d.nodes {
			n.verified = false
		}
	} else {
		d.onEachNode("Verifying", func(n *nodeDrain) []reconcile.Wait { return n.verify(ctx, s) })
	}
	d.yieldToSafetyLocks()
	d.updateProgress()
}

// A phase is one part of a step, done on all the nodes. It reports whether it has work left on any of them.
type phase func(context.Context, *cluster.Snapshot) (unfinished bool)

// runPhases goes through the phases in order, up to the first that has work left. So no node begins a phase while
// another has yet to end an earlier one.
func (d *Drain) runPhases(ctx context.Context, s *cluster.Snapshot) (unfinished bool) {
	for _, next := range []phase{
		d.migrateWhileOthersAreOut,
		d.failOnBlockers,
		d.cordonNodes,
		d.removeVMs,
		d.evictPods,
		d.awaitBudgetsAndGuests,
		d.awaitWebhooks,
	} {
		unfinished = next(ctx, s)
		if unfinished {
			return true
		}
	}
	return false
}

// onEachNode does some work on every node, shows it as their stage, and adds what it waits for to their waits.
// It reports whether the work waits for anything.
func (d *Drain) onEachNode(stage string, work func(*nodeDrain) []reconcile.Wait) (unfinished bool) {
	for _, n := range d.nodes {
		waits := work(n)
		n.Progress.Stage = stage
		n.Waits = append(n.Waits, waits...)
		if len(waits) > 0 {
			unfinished = true
		}
	}
	return unfinished
}

// failOnBlockers fails each node that has come to be blocked as a whole since the drain began.
func (d *Drain) failOnBlockers(context.Context, *cluster.Snapshot) (unfinished bool) {
	return d.onEachNode("Blocked", func(n *nodeDrain) []reconcile.Wait {
		if n.options.assisting() && n.plan.CanMigrateSome() {
			return nil // Only its shutdowns are blocked.
		}
		return reconcile.Failures(n.plan.Blockers)
	})
}

// awaitBudgetsAndGuests has work left while a node waits for what the start of the step found: a budget that is
// still open, or a guest in trouble.
func (d *Drain) awaitBudgetsAndGuests(context.Context, *cluster.Snapshot) (unfinished bool) {
	return slices.ContainsFunc(d.nodes, func(n *nodeDrain) bool { return len(n.Waits) > 0 })
}

// awaitWebhooks waits for the fail-closed webhooks whose last pod has been evicted to be served again.
func (d *Drain) awaitWebhooks(context.Context, *cluster.Snapshot) (unfinished bool) {
	return d.onEachNode("Verifying", func(n *nodeDrain) []reconcile.Wait {
		return reconcile.Waits(n.plan.WebhooksDown, reconcile.Waiting)
	})
}

// updateProgress sets each node's progress and timeline, and the count of nodes that its log shows.
func (d *Drain) updateProgress() {
	emptied := report.Count{Total: len(d.nodes)}
	for _, n := range d.nodes {
		n.Timeline.Enter(n.stage())
		vms, pods := n.history.counts()
		n.Progress = report.Progress{
			Stage:    n.Progress.Stage,
			VMs:      vms,
			Pods:     pods,
			Estimate: run.Duration(n.plan.SecondsLeft()),
		}
		if vms.Done == vms.Total && pods.Done == pods.Total {
			emptied.Done++
		}
	}
	if len(d.nodes) > 1 {
		for _, n := range d.nodes {
			n.Log = n.Log.WithNodeCount(emptied)
		}
	}
}

// stage returns what is being done on the node, or "" if it only waits for the other nodes.
func (n *nodeDrain) stage() report.Stage {
	busy := slices.ContainsFunc(n.Waits, func(w reconcile.Wait) bool {
		return w.State != reconcile.Queued && w.Kind != report.KindNode
	})
	switch {
	case !busy:
		return ""
	case n.migrating():
		return report.StageMigrate
	case anyUnfinished(n.plan.VMs):
		return report.StageShutDown
	default:
		return report.StageEvict
	}
}
