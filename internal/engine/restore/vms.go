package restore

import (
	"context"
	"fmt"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/guests"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/startup"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/lifecycle"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// isByHand is false for a restore of assist's, which keeps the node's note and holds itself. It knows more of who has
// stopped what, and of whether the updater is coming back.
func (n *nodeRestore) isByHand(*cluster.Snapshot) bool { return !n.options.Assisting }

// findLostNotedVMs returns the VMs on the node's note that have gone down, and have yet to get an undo record.
func (n *nodeRestore) findLostNotedVMs(s *cluster.Snapshot) []change {
	const effect = "set to run, having gone down with the node's drain or its death"
	var changes []change
	for _, noted := range undo.Noted(s, n.Name) {
		if startup.NeedsRecord(s, n.Name, noted) {
			changes = append(changes, change{Object: startup.NotedRef(noted), effect: effect})
		}
	}
	return changes
}

// startableLosses returns the guests that died in a drain with no run to notice, and that will not start by themselves.
func (n *nodeRestore) startableLosses(s *cluster.Snapshot) []lifecycle.Loss {
	losses := lifecycle.UnnoticedLosses(s, n.Options.DiscardVMs, n.Name)
	return cluster.Filter(losses, func(loss lifecycle.Loss) bool {
		staysOff := n.leftOut && !undo.OfNode(s, n.Name).BackWithAll(cluster.Key(loss.VMI))
		return loss.Startable && !staysOff
	})
}

// findUnnoticedLosses returns the startable losses whose cause is known, and warns of VMs that are off for no
// known cause.
func (n *nodeRestore) findUnnoticedLosses(s *cluster.Snapshot) []change {
	var changes []change
	for _, loss := range n.startableLosses(s) {
		if loss.Verdict != lifecycle.VerdictOpen {
			ref := reconcile.Ref(report.KindVM, loss.VMI)
			changes = append(changes, change{Object: ref, effect: "set to run, since " + loss.Message})
		}
	}
	return append(changes, asWarnings(lifecycle.MissingResidentWarnings(s, n.Name))...)
}

// recordUnnoticedLosses gives each startable loss an undo record, by which a later step starts its VM. It waits for
// the losses that a power cut has yet to show, since only the node's record knows of those.
func (n *nodeRestore) recordUnnoticedLosses(ctx context.Context, s *cluster.Snapshot) []reconcile.Wait {
	var waits []reconcile.Wait
	for _, vmi := range lifecycle.MayHaveLostPower(s, n.Name) {
		wait := reconcile.WaitFor(reconcile.Ref(report.KindVM, vmi), reconcile.Waiting, report.ReasonNodeUnreachable,
			"the power may have gone before it was stopped; waiting for %s to report on it", n.Name)
		waits = append(waits, wait.WithRemedy(remedy.Advise("power %s on or, if it is dead, recover its VMs", n.Name)))
	}
	for _, loss := range n.startableLosses(s) {
		var wait reconcile.Wait
		switch {
		case loss.Verdict == lifecycle.VerdictOpen:
			wait = guests.WaitForCauseOfEnd(loss.VMI)
		case !n.MayWork(ctx):
			wait = run.NotBegun(reconcile.Ref(report.KindVM, loss.VMI))
		default:
			wait = n.Power.RecordForStart(ctx, s.VMOf(loss.VMI), loss.VMI.UID)
		}
		waits = append(waits, wait)
	}
	return waits
}

// findDownVMs returns the VMs to start. It warns of those whose order is no number, and of those that stay off.
func (n *nodeRestore) findDownVMs(s *cluster.Snapshot) []change {
	var warnings []string
	for _, vm := range undo.DownVMs(s, n.Name) {
		if _, err := plan.Order(vm, nil); err != nil {
			warnings = append(warnings, fmt.Sprintf("VM %s starts with those of order 0: %v", cluster.Key(vm), err))
		}
	}
	warnings = append(warnings, warnOfVMsLeftOff(s, n.Name)...)
	return append(n.outstanding(s, undo.DownVM), asWarnings(warnings)...)
}

// startVMs takes each VM that has an undo record a step towards running. One that needs the node fails while
// someone else's cordon is on that.
func (n *nodeRestore) startVMs(ctx context.Context, s *cluster.Snapshot) []reconcile.Wait {
	node := s.Node(n.Name)
	cordoned := node != nil && node.Spec.Unschedulable
	var waits []reconcile.Wait
	for _, vm := range startup.InOrder(n.downVMs(s)) {
		wait, needsNode := n.Start(ctx, s, vm, n.startOrder)
		// After a power cut, KubeVirt is looking for a node too, and will find one of the others.
		kubeVirtIsStarting := n.options.All && wait.Reason == report.ReasonKubeVirtDown
		if needsNode && cordoned && !kubeVirtIsStarting {
			wait = n.cordonFailure(wait.Object)
		}
		waits = append(waits, wait)
	}
	return waits
}

// cordonFailure returns the failure of a VM that needs the node, whose cordon this restore does not lift.
func (n *nodeRestore) cordonFailure(vm report.Object) reconcile.Wait {
	if n.leftOut {
		return reconcile.WaitFor(vm, reconcile.Failed, report.ReasonOtherMaintenance,
			"no other node takes it, and %s stays out, as it was before the shutdown", n.Name).
			WithRemedy(remedy.Advise("once its maintenance is over").Restore(n.Name))
	}
	return reconcile.WaitFor(vm, reconcile.Failed, report.ReasonForeignCordon,
		"it cannot start while someone else's cordon is on %s", n.Name).
		WithRemedy(remedy.Restore(n.commandArgs("--uncordon")...))
}

// warnOfVMsLeftOff names the VMs that a drain was to stop, that are off, and that have no undo record to start them by.
func warnOfVMsLeftOff(s *cluster.Snapshot, node string) []string {
	var warnings []string
	for _, resident := range residentsOf(s, node) {
		vm := s.VMs.Get(resident.Namespace, resident.Name)
		vmi := s.VMIs.Get(resident.Namespace, resident.Name)
		isOff := vm != nil && (vmi == nil || vmi.IsFinal())
		if !resident.Stop || !isOff {
			continue
		}
		if record, unreadable := undo.ReadVM(vm); record == nil && unreadable == nil {
			warnings = append(warnings, "VM "+cluster.Key(vm)+
				" stays off: the drain was to stop it, and someone else has since replaced or stopped it")
		}
	}
	return warnings
}

// residentsOf returns the VMs that a node's undo record lists, if it has one.
func residentsOf(s *cluster.Snapshot, node string) []undo.Resident {
	if record := undo.OfNode(s, node); record != nil {
		return record.VMs
	}
	return nil
}
