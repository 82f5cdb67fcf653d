package assist

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/types"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/assistplan"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/lifecycle"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/platform"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// keepNote keeps the node's note, which lists the VMs that the updater could leave off, and gives an undo record to
// each that it has taken down. The note begins with the updater's mark, and is dropped when the maintenance is over.
// It also has the count of the update's shutdowns, which may be nil.
func (n *assistedNode) keepNote(
	ctx context.Context, s *cluster.Snapshot, node *corev1.Node, state assistplan.Node, count *undo.ShutdownCount,
) []reconcile.Wait {
	note, unreadable := undo.ReadNote(node)
	if unreadable != nil {
		return []reconcile.Wait{reconcile.WaitBecause(n.Ref(), reconcile.Failed, unreadable.Why("node", node))}
	}
	marked := state.Update.Stage != platform.NotDue
	if note == nil && !marked {
		return nil
	}
	kept, waits := n.RecordLostVMs(ctx, s, n.vmsToNote(s))
	n.noted = kept
	mayTryAgain := count != nil && count.Until != nil
	updaterIsDone := state.Action == assistplan.Watch && !marked && !mayTryAgain
	if updaterIsDone && n.isBackToNormal(s, node) {
		n.noted = nil
		failure := n.EditNode(ctx, s, "dropping its note", undo.DropNote)
		return append(waits, failure...)
	}
	update := undo.Update{Shutdowns: count}
	if state.Update.UntilUncordon && state.Update.Stage == platform.Draining {
		update.UntilUncordon = state.Update.Updater
	}
	if note != nil && slices.Equal(kept, note.VMs) && equality.Semantic.DeepEqual(update, note.Update) {
		return waits
	}
	failure := n.EditNode(ctx, s, "noting what runs on it", func(node *corev1.Node) {
		undo.WriteNote(node, kept)
		undo.SetUpdate(node, update)
	})
	if len(failure) > 0 {
		return append(waits, failure...)
	}
	if note == nil {
		n.Log.Did(n.Ref(), "marked by %s; noted what runs on it", state.Update.Updater)
		n.warnOfEarlierLosses(s, node)
	}
	// Our own write does not wake an idle assist, and a drain or a VM's record may be waiting for it.
	nextStep := reconcile.WaitFor(n.Ref(), reconcile.Waiting, report.ReasonSettling, "noting what runs on it")
	return append(waits, nextStep.Quiet())
}

// vmsToNote returns the VMs that are on the note or should have been, and those that the updater could leave off
// and that run on the node now or did at the last step. Each VMI comes once.
func (n *assistedNode) vmsToNote(s *cluster.Snapshot) []undo.NotedVM {
	vms := undo.Noted(s, n.Name)
	for _, vm := range slices.Concat(n.noted, lifecycle.VMsToNote(n.assistant.previous, n.Name),
		lifecycle.VMsToNote(s, n.Name)) {
		if !listsVMI(vms, vm.VMI) {
			vms = append(vms, vm)
		}
	}
	return vms
}

func listsVMI(noted []undo.NotedVM, vmi types.UID) bool {
	return slices.ContainsFunc(noted, func(vm undo.NotedVM) bool { return vm.VMI == vmi })
}

// isBackToNormal reports whether the node is in service with no undo record, and every noted VM still runs there.
func (n *assistedNode) isBackToNormal(s *cluster.Snapshot, node *corev1.Node) bool {
	anyDown := slices.ContainsFunc(n.noted, func(vm undo.NotedVM) bool {
		return lifecycle.StateOfNoted(s, n.Name, vm) != lifecycle.NotedRunning
	})
	inService := cluster.NodeReady(node) && !node.Spec.Unschedulable
	return inService && undo.OfNode(s, n.Name) == nil && !anyDown
}

// warnOfEarlierLosses is for an updater's drain that was under way before assist began. It names each Manual VM that
// has ended on the cordoned node. Those are left off, since nothing shows whether their owners stopped them.
func (n *assistedNode) warnOfEarlierLosses(s *cluster.Snapshot, node *corev1.Node) {
	if !node.Spec.Unschedulable {
		return
	}
	for _, vmi := range s.VMIsOn(n.Name) {
		vm := s.VMOf(vmi)
		endedUnseen := vmi.IsFinal() && !listsVMI(n.noted, vmi.UID)
		if vm == nil || !endedUnseen {
			continue
		}
		strategy, _ := vm.RunStrategy()
		if strategy == virtv1.RunStrategyManual && vm.Annotations[undo.Annotation] == "" {
			start := remedy.Advise("if it should run").WithCommand(remedy.ProgramVirtctl, "start", vm.Name, "-n",
				vm.Namespace)
			n.Log.Say(report.EventWarning, reconcile.Ref(report.KindVM, vm),
				"it was off before assist saw it, and is left so; %s", n.assistant.invocation.Text(remedy.List(start)))
		}
	}
}
