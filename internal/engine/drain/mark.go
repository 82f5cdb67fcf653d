package drain

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/lifecycle"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// emptiness says whether a drain has verified that its node is empty.
type emptiness bool

const (
	notYetEmpty   emptiness = false
	verifiedEmpty emptiness = true
)

// cordonNodes keeps each node's cordon and undo record up to date. With --cordon=after-migration, a node stays
// schedulable until its VMs have migrated, or until a VM has to boot and must not do so there.
func (d *Drain) cordonNodes(ctx context.Context, s *cluster.Snapshot) (unfinished bool) {
	return d.onEachNode("Cordoning", func(n *nodeDrain) []reconcile.Wait {
		vmWillBoot := slices.ContainsFunc(n.plan.VMs, mustShutDownNow) || n.guests.AnyDown()
		if vmWillBoot || !anyToMove(n.plan.VMs) {
			n.cordonDue = true
		}
		return n.markNode(ctx, s, notYetEmpty)
	})
}

// markNode brings the node's cordon, label, taint and undo record up to date, in one write. kubectl's own cordon
// helper cannot carry the record along. It returns no wait once all is in place.
func (n *nodeDrain) markNode(ctx context.Context, s *cluster.Snapshot, empty emptiness) []reconcile.Wait {
	node := s.Node(n.Name)
	if _, unreadable := undo.ReadNode(node); unreadable != nil {
		return []reconcile.Wait{reconcile.WaitBecause(n.Ref(), reconcile.Failed, unreadable.Why("node", node))}
	}
	edit := func(node *corev1.Node) { n.applyMarks(s, node, empty) }
	marked := node.DeepCopy()
	edit(marked)
	if !equality.Semantic.DeepEqual(node, marked) {
		failure := n.EditNode(ctx, s, "marking it for maintenance", edit)
		if len(failure) > 0 {
			return failure
		}
		if n.plan.InQuorum && empty == notYetEmpty {
			// It is better to meet another run's cordon now than after the work. If this read fails, verify
			// has another.
			_ = n.Client.Refresh(ctx, cluster.KindNode, metav1.ListOptions{})
		}
	}
	n.noteCordon(node, marked)
	taintsChanged := !equality.Semantic.DeepEqual(node.Spec.Taints, marked.Spec.Taints)
	if taint := n.Options.Taint; taint != nil && empty == verifiedEmpty && taintsChanged {
		n.Log.Did(n.Ref(), "tainted %s", taint.ToString())
	}
	return nil
}

// noteCordon logs a cordon that an edit has added, and warns if someone had lifted an earlier one.
func (n *nodeDrain) noteCordon(before, after *corev1.Node) {
	added := after.Spec.Unschedulable && !before.Spec.Unschedulable
	switch {
	case added && n.cordoned:
		n.evictor.ForgetRecreatedPods()
		n.Log.Say(report.EventWarning, n.Ref(), "cordoned again, after someone uncordoned it")
	case added:
		n.Log.Did(n.Ref(), "cordoned")
	}
	n.cordoned = after.Spec.Unschedulable
}

// applyMarks edits a copy of the node, and its undo record, to how they should be at this point of the drain.
func (n *nodeDrain) applyMarks(s *cluster.Snapshot, node *corev1.Node, empty emptiness) {
	record := n.RecordOn(node)
	record.SetReason(n.Options.Reason, n.User)
	record.TakeFromPowerCut()
	if n.cordonDue && !n.options.assisting() {
		record.SetCordon(node)
	}
	record.CordonPending = !n.cordonDue && !node.Spec.Unschedulable
	if n.cordonDue && n.options.Roll != nil {
		undo.SetPending(node, false) // The cordon takes the place of the roll's soft taint.
	}
	if empty == verifiedEmpty {
		n.markEmpty(s, node, record)
	} else if !n.plan.Empty() {
		record.Drained = false
	}
	n.recordMovesAhead(record)
	n.recordRoomMoves(s, node, record)
	n.recordVMs(s, record)
	n.recordBudgets(record)
	record.Write(node)
}

// markEmpty adds the marks that are safe only on an empty node.
func (n *nodeDrain) markEmpty(s *cluster.Snapshot, node *corev1.Node, record *undo.Node) {
	record.Drained = true
	record.Assisted = n.options.assisting()
	// The label keeps health checks from fencing the node. Set earlier, it would also spare one that dies with
	// VMs on it.
	record.SetLabel(node)
	// A VM that has left comes off the note: its owner may stop it before the restore, with no assist to see that.
	if note, _ := undo.ReadNote(node); note != nil && !n.options.assisting() {
		unsettled := func(vm undo.NotedVM) bool {
			return lifecycle.StateOfNoted(s, n.Name, vm) != lifecycle.NotedSettled
		}
		undo.WriteNote(node, cluster.Filter(note.VMs, unsettled))
	}
	if taint := n.Options.Taint; taint != nil {
		record.SetTaint(node, *taint)
	}
}

// recordVMs notes in the node's undo record what is to become of each VM, before anything is done to it.
func (n *nodeDrain) recordVMs(s *cluster.Snapshot, record *undo.Node) {
	for i, resident := range record.VMs {
		if !lifecycle.AwaitsReplacement(s, resident) {
			record.VMs[i].Replicas = undo.Replicas{}
		}
	}
	migrationsOver := !anyToMove(n.plan.VMs)
	for _, vm := range n.plan.VMs {
		record.AddResident(undo.Resident{
			Namespace: vm.Namespace,
			Name:      vm.Name,
			Handover:  vm.Action == report.VMHandover && vm.VMI.Status.EvacuationNodeName == "",
			Stop:      vm.ShutsDown() && vm.Action == report.VMStop && !vm.StopsByPodDeletion(),
		})
		if vm.Underway {
			continue
		}
		resident := record.Resident(vm.Namespace, vm.Name)
		resident.Down = vm.ShutsDown()
		// A replica set is counted only just before the restart, since it may be scaled down while the migrations last.
		aboutToRestart := vm.Action == report.VMRestart && (migrationsOver || mustShutDownNow(vm))
		if aboutToRestart && vm.Replicated() {
			resident.Replicas = lifecycle.ReplicasOf(s, vm.Namespace, cluster.ControllerUID(vm.VMI))
		}
	}
}

// recordBudgets lists in the node's undo record the budgets that are to be opened and the pods that are to be
// surged. Their own records count only if the node's vouches for them in this way.
func (n *nodeDrain) recordBudgets(record *undo.Node) {
	for _, verdict := range n.plan.Budgets {
		switch verdict.Action {
		case report.BudgetRelax:
			record.AddBudget(cluster.Key(verdict.PDB))
		case report.BudgetSurge:
			for _, pod := range verdict.EvictionOrder() {
				record.AddPod(cluster.Key(pod))
			}
		}
	}
}
