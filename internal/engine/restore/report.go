package restore

import (
	"context"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// finish lets later migrations of the node's VMs start with fresh attempts, leaves an Event if the node has been
// restored, and returns its report. unclosed are the budgets that are still open.
func (n *nodeRestore) finish(ctx context.Context, unclosed []report.Finding) report.Node {
	ctx, cancel := run.CleanupContext(ctx)
	defer cancel()
	s := n.Snapshot()
	everyVM := func(report.Object) bool { return true }
	if err := n.migrator.ResetAttempts(ctx, s, n.Name, everyVM); err != nil {
		n.Warn(err.Error())
	}
	n.guests.WarnOfLastFreezes()
	node := plan.NewNodeReport(n.Name, n.success())
	node.Timeline = n.Timeline.Close()
	node.Unrestored = unclosed
	if n.err != nil || len(unclosed) > 0 {
		node.Result = report.Incomplete
	}
	for _, wait := range n.Waits {
		if !run.HasFinding(unclosed, wait.Object) {
			n.reportWait(&node, wait)
		}
	}
	n.reportUndone(s, &node)
	node.Warnings = cluster.AppendNew(node.Warnings, n.Warnings...)
	if node.Result == report.Restored && len(node.Undone) > 0 {
		n.RecordEvent(ctx, s, "Restored", "maintenance ended by %s", n.User)
	}
	return node
}

// reportWait lists one of the last step's waits as remaining, if it is merely unfinished, or else as unrestored.
func (n *nodeRestore) reportWait(node *report.Node, wait reconcile.Wait) {
	failed := wait.State == reconcile.Failed
	cutShort := !failed && !reconcile.GaveUp(n.err)
	if cutShort || wait.Reason == report.ReasonFenced || n.isReturning(wait.Object) {
		node.Remaining = append(node.Remaining, wait.Finding)
		return
	}
	if !failed || wait.Remedies == "" {
		tryAgain := remedy.Advise("once that is mended").Restore(n.commandArgs()...)
		wait.Remedies = remedy.Append(wait.Remedies, tryAgain)
	}
	node.Unrestored = append(node.Unrestored, wait.Finding)
}

// reportUndone adds the warnings that the restore found, and those of the changes that it has really undone.
func (n *nodeRestore) reportUndone(s *cluster.Snapshot, node *report.Node) {
	for _, kind := range n.changeKinds() {
		var unfinished sets.Set[report.Object]
		if node.Result != report.Restored {
			unfinished = n.unfinishedObjects(s, kind)
		}
		for _, c := range n.found[kind.name] {
			// A change with an obstacle has had a wait, and has been reported as that.
			if c.obstacle == nil && !unfinished.Has(c.Object) {
				c.addTo(node)
			}
		}
	}
}

// unfinishedObjects returns those that still have a change of one kind to undo, or that the last step waited for.
// A wait for the node itself does not count, since that may be for any of its changes.
func (n *nodeRestore) unfinishedObjects(s *cluster.Snapshot, kind changeKind) sets.Set[report.Object] {
	objects := sets.New[report.Object]()
	for _, c := range kind.find(s) {
		if c.effect != "" {
			objects.Insert(c.Object)
		}
	}
	for _, wait := range n.Waits {
		if wait.Kind != report.KindNode {
			objects.Insert(wait.Object)
		}
	}
	return objects
}

// AddToDrainReport adds to a drain's report of a node what a restore has done since.
func AddToDrainReport(s *cluster.Snapshot, drained *report.Node, restored report.Node) {
	drained.Undone = restored.Undone
	drained.Unrestored = restored.Unrestored
	drained.Warnings = append(drained.Warnings, restored.Warnings...)
	for i, vm := range drained.VMs {
		drained.VMs[i].Off = vm.Off && !s.IsVMRunning(vm.Namespace, vm.Name)
	}
}
