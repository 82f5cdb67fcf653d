package restore

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/startup"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// revertMarks takes our cordon, label and taints off a copy of the node, which may be nil, and out of its undo
// record. It says what it undid, and what it left because someone else had edited it.
func (n *nodeRestore) revertMarks(node *corev1.Node) (undone []string, left []report.Why) {
	if node == nil {
		return nil, nil
	}
	if record, _ := undo.ReadNode(node); record != nil {
		if n.options.Assisting {
			record.Cordon = nil // It has been lifted, so any cordon that is there now is someone else's.
		}
		undone, left = record.Revert(node)
		record.Write(node)
	}
	if n.options.Uncordon && node.Spec.Unschedulable {
		node.Spec.Unschedulable = false
		undone = append(undone, "uncordoned")
	}
	return undone, left
}

// findMarks returns our marks on the node, and warns if it will be out of service even without them.
func (n *nodeRestore) findMarks(s *cluster.Snapshot) []change {
	node := s.Node(n.Name).DeepCopy()
	undone, left := n.revertMarks(node)
	var changes []change
	for _, effect := range undone {
		changes = append(changes, change{Object: n.Ref(), effect: effect})
	}
	for _, why := range left {
		changes = append(changes, change{Object: n.Ref(), obstacle: &why})
	}
	if len(undone) > 0 && !cluster.NodeReady(node) {
		const notReady = "the node is not Ready: nothing can run on it yet, and a health check may now fence it"
		changes = append(changes, change{warning: notReady})
	}
	if node != nil && node.Spec.Unschedulable {
		changes = append(changes, change{warning: "the cordon is someone else's, and stays; --uncordon lifts it"})
	}
	return changes
}

// removeMarks patches our marks off the node, and waits for the next snapshot to show that. A mark that someone else
// has edited stays, and is a failure.
func (n *nodeRestore) removeMarks(ctx context.Context, s *cluster.Snapshot) []reconcile.Wait {
	undone, left := n.revertMarks(s.Node(n.Name).DeepCopy())
	var waits []reconcile.Wait
	for _, why := range left {
		waits = append(waits, reconcile.WaitBecause(n.Ref(), reconcile.Failed, why))
	}
	if len(undone) == 0 {
		return waits
	}
	failure := n.EditNode(ctx, s, "putting it back", func(node *corev1.Node) { n.revertMarks(node) })
	if len(failure) > 0 {
		return append(waits, failure...)
	}
	for _, effect := range undone {
		n.Log.Did(n.Ref(), "%s", effect)
	}
	nextStep := reconcile.WaitFor(n.Ref(), reconcile.Waiting, report.ReasonSettling, "putting it back")
	return append(waits, nextStep.Quiet())
}

// marksRemoved reports whether the snapshot shows the node with no mark left that we can remove.
func (n *nodeRestore) marksRemoved(s *cluster.Snapshot) bool {
	undone, _ := n.revertMarks(s.Node(n.Name).DeepCopy())
	return len(undone) == 0
}

func (n *nodeRestore) inService(s *cluster.Snapshot) bool { return n.marksRemoved(s) && !n.fenced(s) }

// fenced reports whether the node has the out-of-service taint of a recovery, and has not booted since.
func (n *nodeRestore) fenced(s *cluster.Snapshot) bool {
	return undo.OfNode(s, n.Name).Fenced(s.Node(n.Name))
}

func (n *nodeRestore) notFenced(s *cluster.Snapshot) bool { return !n.fenced(s) }

func (n *nodeRestore) findFence(s *cluster.Snapshot) []change {
	if !n.fenced(s) {
		return nil
	}
	return []change{{warning: "the node was fenced: the restore waits until it is Ready with a new boot ID, " +
		"and then removes the taint"}}
}

// awaitBoot waits for a fenced node to boot. Once it has, the warning about that wait is dropped from the report.
func (n *nodeRestore) awaitBoot(_ context.Context, s *cluster.Snapshot) []reconcile.Wait {
	if !n.fenced(s) {
		n.found[kindFence] = nil
		return nil
	}
	if cluster.NodeReady(s.Node(n.Name)) {
		return []reconcile.Wait{startup.NeverPoweredOff(n.Ref(), reconcile.Waiting)}
	}
	wait := reconcile.WaitFor(n.Ref(), reconcile.Waiting, report.ReasonFenced,
		"it was fenced, and keeps the out-of-service taint until it is Ready with a new boot ID")
	powerOn := remedy.Advise("power it on or, if it is gone for good").Kubectl("delete", "node", n.Name).Restore(n.Name)
	return []reconcile.Wait{wait.WithRemedy(powerOn)}
}

// dropRecords is the last write of a restore: it takes our records off the node. It returns a wait if that fails.
func (n *nodeRestore) dropRecords(ctx context.Context, s *cluster.Snapshot) []reconcile.Wait {
	if !n.hasRecordToDrop(s) {
		return nil
	}
	for _, warning := range warnOfVMsLeftOff(s, n.Name) {
		n.Warn(warning)
	}
	return n.EditNode(ctx, s, "clearing its record", func(node *corev1.Node) {
		undo.Finish(s, node)
		if n.options.BringBack {
			undo.CloseHomes(s, node)
		}
		if !n.options.Assisting {
			undo.DropNote(node)
		}
	})
}

// hasRecordToDrop reports whether the node has an undo record, a note that is not assist's to keep, or a list of
// VMs that were away and have been brought back.
func (n *nodeRestore) hasRecordToDrop(s *cluster.Snapshot) bool {
	node := s.Node(n.Name)
	if node == nil {
		return false
	}
	note, _ := undo.ReadNote(node)
	away, _ := undo.ReadAway(node)
	dropsNote := note != nil && !n.options.Assisting
	dropsAway := away != nil && n.options.BringBack
	return undo.OfNode(s, n.Name) != nil || dropsNote || dropsAway
}
