package engine

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/lifecycle"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// cordon is mark for a node that may have been left open until its VMs have migrated.
func (n *nodeDrain) cordon(ctx context.Context, s *cluster.Snapshot) []reconcile.Wait {
	n.cordonDue = n.cordonDue || !slices.ContainsFunc(n.plan.VMs, (*plan.VM).Moves) ||
		slices.ContainsFunc(n.plan.VMs, urgent)
	n.cordonDue = n.cordonDue || n.guests.anyDown()
	return n.mark(ctx, s, false)
}

// mark brings the node and its record up to date, in one write. kubectl's own
// cordon helper cannot carry the record along. It returns no holds if all is in place.
func (n *nodeDrain) mark(ctx context.Context, s *cluster.Snapshot, empty bool) []reconcile.Wait {
	node := s.Node(n.name)
	if _, unreadable := undo.ReadNode(node); unreadable != nil {
		return []reconcile.Wait{reconcile.WaitBecause(n.ref(), reconcile.Failed, unreadable.Why("node", node))}
	}
	edit := func(node *corev1.Node) { n.applyMarks(s, node, empty) }
	marked := node.DeepCopy()
	edit(marked)
	if !equality.Semantic.DeepEqual(node, marked) {
		if waits := n.editNode(ctx, s, "marking it for maintenance", edit); len(waits) > 0 {
			return waits
		}
		if n.plan.InQuorum && !empty {
			// Better to meet another run's cordon now than after the work. Verifying reads them again.
			_ = n.client.Refresh(ctx, cluster.KindNode, metav1.ListOptions{})
		}
	}
	switch {
	case node.Spec.Unschedulable == marked.Spec.Unschedulable:
	case n.cordoned:
		n.evictor.ForgetReturns()
		n.log.Say(report.EventWarning, n.ref(), "cordoned again, after someone uncordoned it")
	default:
		n.log.Did(n.ref(), "cordoned")
	}
	n.cordoned = marked.Spec.Unschedulable
	if n.options.Taint != nil && empty && !equality.Semantic.DeepEqual(node.Spec.Taints, marked.Spec.Taints) {
		n.log.Did(n.ref(), "tainted %s", n.options.Taint.ToString())
	}
	return nil
}

func (n *nodeDrain) applyMarks(s *cluster.Snapshot, node *corev1.Node, empty bool) {
	record, _ := undo.ReadNode(node)
	if record == nil {
		record = &undo.Node{Header: undo.For(node.Name), User: n.user, Time: n.locks.Since(n.name)}
	}
	record.SetReason(n.options.Reason, n.user)
	if n.cordonDue && !n.beside {
		record.SetCordon(node)
	}
	record.CordonPending = !n.cordonDue && !node.Spec.Unschedulable
	if n.cordonDue && n.pending {
		undo.SetPending(node, false)
	}
	if empty {
		record.SetLabel(node) // Any sooner, a node that died with VMs on it would never be fenced.
	}
	// A VM that has left may be stopped by its owner before the restore, with no assist to see that.
	if note, _ := undo.ReadNote(node); note != nil && empty && !n.beside {
		undo.WriteNote(node,
			cluster.Filter(note.VMs, func(vm undo.NotedVM) bool { return lifecycle.StateOfNoted(s, n.name, vm) != lifecycle.NotedSettled }))
	}
	if taint := n.options.Taint; empty && taint != nil {
		record.SetTaint(node, *taint)
	}
	n.listVMs(s, record)
	n.listBudgets(record)
	record.Drained = empty || record.Drained && n.plan.Empty()
	record.Write(node)
}

// listVMs notes in the node's record what is to become of each VM, before anything does.
func (n *nodeDrain) listVMs(s *cluster.Snapshot, record *undo.Node) {
	for i, resident := range record.VMs {
		if !lifecycle.AwaitsReplacement(s, resident) {
			record.VMs[i].Replicas = undo.Replicas{}
		}
	}
	// A set may well be scaled down while the migrations last.
	restartsAreDue := !slices.ContainsFunc(n.plan.VMs, (*plan.VM).Moves)
	for _, vm := range n.plan.VMs {
		handover := vm.Action == report.VMHandover && vm.VMI.Status.EvacuationNodeName == ""
		stop := vm.ShutsDown() && vm.Action == report.VMStop && !vm.Unrecorded()
		record.AddResident(undo.Resident{Namespace: vm.Namespace, Name: vm.Name, Handover: handover, Stop: stop})
		if vm.Underway {
			continue
		}
		resident := record.Resident(vm.Namespace, vm.Name)
		resident.Down = vm.ShutsDown()
		if vm.Action == report.VMRestart && vm.Replicated() && (restartsAreDue || urgent(vm)) {
			resident.Replicas = lifecycle.ReplicasOf(s, vm.Namespace, cluster.ControllerUID(vm.VMI))
		}
	}
}

// listBudgets makes the node's record vouch for the budgets that are to be opened, and the pods that are to be surged.
func (n *nodeDrain) listBudgets(record *undo.Node) {
	for _, verdict := range n.plan.Budgets {
		switch verdict.Action {
		case report.BudgetRelax:
			record.AddBudget(cluster.Key(verdict.PDB))
		case report.BudgetSurge:
			for _, pod := range verdict.Queue() {
				record.AddPod(cluster.Key(pod))
			}
		}
	}
}
