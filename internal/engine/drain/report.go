package drain

import (
	"context"

	"github.com/vmdrain/kubectl-vmdrain/internal/act/migration"
	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/guests"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// report says what the drain has done on each node, and what is left on those that are not drained.
func (d *Drain) report(s *cluster.Snapshot) *report.Report {
	r := plan.NewReport(report.Drained)
	r.Warnings = append(r.Warnings, s.Warnings...)
	for _, n := range d.nodes {
		r.Nodes = append(r.Nodes, n.report(s))
	}
	if d.firstPlan == nil {
		return r
	}
	r.Estimate = d.firstPlan.Estimate
	r.Memory = plan.MemoryAfter(d.firstPlan.Memory, s)
	for i, planned := range d.firstPlan.Nodes {
		r.Nodes[i].Estimate = planned.Estimate
		r.Nodes[i].InMaintenance = planned.InMaintenance
		r.Nodes[i].Failover = planned.Failover
	}
	return r
}

func (n *nodeDrain) report(s *cluster.Snapshot) report.Node {
	node := n.history.report(s)
	node.Timeline = n.Timeline.Close()
	node.Unrestored = n.unrestored
	node.Result = report.Drained
	if !n.drained {
		node.Result = report.Incomplete
		node.Remaining = n.history.remaining(n.Waits)
	}
	return node
}

// updateRemaining brings the waits and the histories of a drain that has been cut short up to date, so that its
// report says where each VM really is.
func (d *Drain) updateRemaining(ctx context.Context, cause error) {
	for _, n := range d.nodes {
		guests.FinalCheck(ctx, n.NodeTask, cause, n.guests)
	}
	s := d.Snapshot()
	if run.RequireNodes(s, d.names) != nil {
		return
	}
	for i, planned := range d.replan(s) {
		n := d.nodes[i]
		n.history.update(s, planned, n.evictor.Evicted)
		for _, vm := range planned.VMs {
			if vm.Reason == report.ReasonLeaving {
				n.waitForOldPod(vm)
			}
			d.offerShutdown(s, n, vm)
		}
	}
}

// waitForOldPod gives a VM that has moved, and whose old pod is still on the node, a wait that says so. It takes
// the place of one for a cancellation that came too late.
func (n *nodeDrain) waitForOldPod(vm *plan.VM) {
	wait := reconcile.WaitBecause(vm.Ref(), reconcile.Waiting, vm.Why)
	i := run.IndexOfWait(n.Waits, vm.Ref())
	switch {
	case i < 0:
		n.Waits = append(n.Waits, wait)
	case n.Waits[i].Reason == report.ReasonCancelling:
		n.Waits[i] = wait
	}
}

// offerShutdown adds a restart or a stop to the remedies of a VM whose migrations have all failed.
func (d *Drain) offerShutdown(s *cluster.Snapshot, n *nodeDrain, vm *plan.VM) {
	i := run.IndexOfWait(n.Waits, vm.Ref())
	exhausted := i >= 0 && migration.IsExhausted(n.Waits[i])
	if !exhausted || vm.VMI == nil {
		return
	}
	// If the migration's target pod could not start, neither would the pod of a restart.
	mayRestart := !d.migrator.TargetNeverStarted(vm.UID)
	shutdowns := plan.ShutdownRemedies(s, d.Options, d.names, vm, mayRestart)
	n.Waits[i].Remedies = remedy.Append(n.Waits[i].Remedies, shutdowns...)
}
