package shutdown

import (
	"context"
	"slices"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// recordOutcome leaves an Event on each node that the shutdown has changed. err is why it has ended early, or nil.
func (d *shutdown) recordOutcome(ctx context.Context, err error) {
	s := d.Snapshot()
	inParallel(d.nodes, func(_ int, n *nodeShutdown) {
		switch {
		case n.done:
			n.RecordEvent(ctx, s, "ShutDown", "its VMs have been stopped for a power cut by %s", d.User)
		case n.begun:
			n.RecordEvent(ctx, s, "ShutdownIncomplete", "the shutdown by %s has stopped: %v", d.User, err)
		}
	})
}

// report says what has become of each VM, and what is left. It keeps the estimates and the warnings of the first plan.
func (d *shutdown) report(first *report.Report) *report.Report {
	s := d.Snapshot()
	r := plan.NewReport(report.Stopped)
	r.Estimate = first.Estimate
	r.Warnings = cluster.AppendNew(r.Warnings, slices.Concat(first.Warnings, s.Warnings, d.warnings)...)
	for i, n := range d.nodes {
		node := n.report(s)
		node.Estimate = first.Nodes[i].Estimate
		node.InMaintenance = first.Nodes[i].InMaintenance
		node.NotReady = first.Nodes[i].NotReady
		r.Nodes = append(r.Nodes, node)
	}
	// What the run as a whole waited for, such as a lock, is listed under the first node.
	if len(d.ownWaits) > 0 {
		r.Nodes[0].Result = report.Incomplete
		r.Nodes[0].Remaining = append(r.Nodes[0].Remaining, reconcile.Findings(d.ownWaits)...)
	}
	return r
}

func (n *nodeShutdown) report(s *cluster.Snapshot) report.Node {
	node := plan.NewNodeReport(n.Name, report.Stopped)
	node.Warnings = append(node.Warnings, n.warnings...)
	node.Timeline = n.Timeline.Close()
	_, node.Attached = n.plan.Attachments(s)
	if !n.done {
		node.Result = report.Incomplete
		node.Remaining = reconcile.Findings(n.Waits)
	}
	for _, e := range n.history.vms {
		vm := e.VM
		vm.Off = vm.Off && !s.IsVMRunning(vm.Namespace, vm.Name)
		if end, _ := n.guests.EndOf(e.vmi); end.Reason != "" {
			vm.Why = end.Why
		}
		node.VMs = append(node.VMs, vm)
	}
	return node
}
