package plan

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/fit"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/launcher"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/lifecycle"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// tentativeRestarts returns a request for each VM that may be restarted on another node. Placed together with the
// migrations, they keep those from taking the room that the restarts will need.
func (d vmDecider) tentativeRestarts(vms []*VM) []fit.Request {
	var requests []fit.Request
	for _, vm := range vms {
		comesBack := !vm.NeverStartable() && !d.options.discards(vm.VMI)
		mayRestart := vm.consent.restart && comesBack
		if !mayRestart || lifecycle.HostDisk(vm.Owner, vm.VMI) != "" {
			continue
		}
		successor := launcher.ColdStart(d.snapshot, vm.Owner, vm.VMI)
		if cluster.ToleratesCordon(successor.Pod) {
			continue
		}
		requests = append(requests, fit.Request{
			Prediction: successor,
			SourcePod:  vm.Launcher,
			Rank:       d.ranks.of(vm),
			Prefer:     d.hints.preferredTargets(vm),
			Tentative:  true,
		})
	}
	return requests
}

// decideShutdowns restarts, stops or blocks the VMs that will not migrate. The message of each says why it will not,
// and is added to.
func (d vmDecider) decideShutdowns(vms []*VM) {
	var toRestart, others []*VM
	for _, vm := range vms {
		vm.Action = report.VMBlocked // Until it is found to be able to go down.
		vm.cannotMigrate = true
		vm.Successor = launcher.ColdStart(d.snapshot, vm.Owner, vm.VMI)
		vm.StrayRecord = d.hasStrayRecord(vm)
		settled := d.settleIfCannotReturn(vm)
		if settled {
			continue
		}
		if vm.consent.allowsShutdown() {
			d.quotas.Swap(vm.Launcher, vm.Successor.Pod)
		}
		if cause := whyTiedToNode(vm); cause != "" {
			vm.Message += ", and " + cause
			others = append(others, vm)
		} else if vm.consent.restart {
			toRestart = append(toRestart, vm)
		} else {
			others = append(others, vm)
		}
	}
	unplaced := d.placeRestarts(toRestart)
	for _, vm := range slices.Concat(others, unplaced) {
		d.stopOrBlock(vm)
	}
}

// whyTiedToNode says why a restart cannot be used to get a VM off its node, or returns "".
func whyTiedToNode(vm *VM) string {
	if disk := lifecycle.HostDisk(vm.Owner, vm.VMI); disk != "" {
		return "its hostDisk " + disk + " is a file on this node, so it can only be stopped"
	}
	if vm.consent.restart && cluster.ToleratesCordon(vm.Successor.Pod) {
		return "it tolerates the cordon, so a restart could bring it back here"
	}
	return ""
}

// placeRestarts decides to restart the VMs whose next pod may fit on another node. It returns the others.
func (d vmDecider) placeRestarts(vms []*VM) (unplaced []*VM) {
	requests := make([]fit.Request, len(vms))
	for i, vm := range vms {
		d.forecast.Remove(vm.Launcher)
		requests[i] = fit.Request{Prediction: vm.Successor, Rank: d.ranks.of(vm), Prefer: d.hints.Prefer}
	}
	for i, placement := range d.forecast.Place(requests) {
		vm := vms[i]
		if !mayFit(placement) {
			d.explainNoRestart(vm, placement)
			vm.refusedRestart = &requests[i]
			unplaced = append(unplaced, vm)
			continue
		}
		vm.Target = placement.Node
		if vm.Target != "" {
			vm.granted = &requests[i]
		}
		vm.WaitsForPlacementOf = d.unsized
		if placement.Uncertain != "" {
			vm.node.Warn("VM %s may find no node to restart on: %s", vm.Ref(), placement.Uncertain)
		}
		decideShutdown(vm, report.VMRestart, "it is down until it has booted again")
	}
	return unplaced
}

// explainNoRestart adds to a VM's reason that no other node takes its next pod.
func (d vmDecider) explainNoRestart(vm *VM, placement fit.Placement) {
	vm.Message += ", and would not start on another node"
	if placement.Crowded {
		vm.crowdedOut = true
	}
	if len(vm.Rejected) == 0 {
		vm.Rejected = append(vm.Rejected, placement.Rejected...)
		vm.Remedies = remedy.List(placement.Remedy)
	}
	if placement.Preemption != nil {
		vm.Why = preemptionBlocker(d.snapshot, "it", placement.Preemption)
	}
}

// settleIfCannotReturn deals with a VM that must not go down, or could not come back on any node: it stays blocked,
// or is discarded if the user has said so. It reports whether the VM is such a one.
func (d vmDecider) settleIfCannotReturn(vm *VM) bool {
	if vm.consent.final && !vm.consent.allowsShutdown() {
		return true
	}
	if why := conflictingRecord(vm); why != nil {
		vm.Why = *why
		return true
	}
	neverStartable := lifecycle.WhyNeverStartable(vm.Owner, vm.VMI)
	o := obstacleToBoot(d.snapshot, d.quotas, vm, vm.Successor.Pod)
	if neverStartable == "" && o == nil {
		return false
	}
	permanent := o != nil && o.permanent
	copyingDisks := o != nil && o.reason == report.ReasonVolumeMigration
	vm.discardable = !copyingDisks && (neverStartable != "" || permanent)
	// An obstacle that will pass is not worth naming for a VM that could never be started anyway.
	obstacleMatters := neverStartable == "" || permanent || copyingDisks
	switch {
	case vm.discardable && d.options.discards(vm.VMI):
		if permanent && o.reason != vm.Reason {
			vm.Message += ", and " + o.text
		}
		decideShutdown(vm, report.VMStop, "it is discarded for good")
		vm.Reason = report.ReasonNotRestartable
		vm.discarded = true
	case o != nil && o.reason == vm.Reason:
		vm.Message = "it can neither migrate nor boot again: " + o.text
		vm.Remedies = remedy.List(o.fix)
	case obstacleMatters:
		vm.Reason = o.reason
		vm.Message += ", and it could not boot again: " + o.text
		vm.Remedies = remedy.Append(vm.Remedies, o.fix)
	default:
		vm.Reason = report.ReasonNotRestartable
		vm.Message += ", and " + neverStartable + ", so it could never be started again"
	}
	return true
}

// hasStrayRecord reports whether a VM has an undo record that its node does not vouch for, and that may thus be
// overwritten.
func (d vmDecider) hasStrayRecord(vm *VM) bool {
	if vm.Owner == nil {
		return false
	}
	var node string
	record, unreadable := undo.ReadVM(vm.Owner)
	switch {
	case record != nil:
		node = record.Node
	case unreadable != nil:
		node = cmp.Or(unreadable.Node, vm.node.Name)
	default:
		return false
	}
	return d.hints.StrayRecords.Has(vm.UID) || !undo.VoucherOf(d.snapshot, node).Vouches(vm.Owner)
}

// conflictingRecord returns the blocker for a VM whose undo record a shutdown would overwrite, or nil. That record
// may be the only one that knows the VM's original state.
func conflictingRecord(vm *VM) *report.Why {
	if vm.Owner == nil || vm.StrayRecord {
		return nil
	}
	record, unreadable := undo.ReadVM(vm.Owner)
	if unreadable != nil {
		return new(unreadable.Why("vm", vm.Owner))
	}
	if record == nil {
		return nil
	}
	ofOtherNode := record.Node != vm.node.Name
	ofEarlierStop := record.Intent == undo.Stop && record.VMI != vm.UID
	if !ofOtherNode && !ofEarlierStop {
		return nil
	}
	return &report.Why{
		Reason:   report.ReasonOtherMaintenance,
		Message:  fmt.Sprintf("%s, and the maintenance of %s has yet to put it back", vm.Message, record.Node),
		Remedies: remedy.List(remedy.Restore(record.Node)),
	}
}

// stopOrBlock stops a VM that may be stopped, and that could start again once the nodes are restored. Any other
// stays blocked.
func (d vmDecider) stopOrBlock(vm *VM) {
	restored := d.newForecast(fit.Scenario{Restored: nodeNames(d.nodes)})
	restored.Remove(vm.Launcher)
	next := vm.Successor
	if d.hints.update != nil {
		next = afterUpdate(next)
	}
	afterRestore := restored.Try(fit.Request{Prediction: next})
	switch {
	case d.hints.update.losesHostDisk(vm):
		vm.Reason = report.ReasonNoColdStart
		vm.Message += "; the node is being removed, and that disk with it"
		vm.Remedies = remedy.Append(vm.Remedies, remedy.Advise("have its owner save the disk, and then stop it"))
	case vm.consent.allowsShutdown() && !mayFit(afterRestore):
		vm.Reason = report.ReasonNoColdStart
		vm.Rejected = append([]report.Rejection{}, afterRestore.Rejected...)
		vm.Message += "; as its template stands it would start nowhere, not even here after the restore"
		edit := remedy.Advise("mend its template").Kubectl("edit", "vm", vm.Name, "-n", vm.Namespace)
		vm.Remedies = remedy.Append(vm.Remedies, edit)
	case vm.consent.stop:
		d.forecast.Remove(vm.Launcher)
		decideShutdown(vm, report.VMStop, "it is down until the node is restored")
	default:
		vm.onlyLacksConsent = !vm.consent.final
		vm.canWaitForNode = vm.onlyLacksConsent && vm.consent.restart
	}
}

// decideShutdown gives a VM the action Restart or Stop, and adds to its message how long it will be down.
func decideShutdown(vm *VM, action report.VMAction, downtime string) {
	vm.decide(action, vm.Reason, "%s; %s", vm.Message, downtime)
	if operation := snapshotInProgress(vm.Owner); operation != "" {
		delayShutdown(vm, operation)
	}
}
