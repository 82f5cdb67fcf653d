package plan

import (
	"cmp"
	"fmt"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/fit"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/launcher"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/lifecycle"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// decideShutdowns settles the VMs that will not migrate. Each comes with the reason for that.
func (d *drain) decideShutdowns(vms []*VM) {
	var restarts, rest []*VM
	var requests []fit.Request
	for _, vm := range vms {
		vm.Action = report.VMBlocked
		vm.stays = true
		vm.Successor = launcher.ColdStart(d.snapshot, vm.Owner, vm.VMI)
		vm.StrayRecord = d.hasStrayRecord(vm)
		if d.settleWithoutForecast(vm) {
			continue
		}
		if vm.consent.restart || vm.consent.stop {
			d.quotas.Swap(vm.Launcher, vm.Successor.Pod)
		}
		disk := lifecycle.HostDisk(vm.Owner, vm.VMI)
		switch {
		case disk != "":
			vm.Message += fmt.Sprintf(", and its hostDisk %s is a file on this node, so it can only be stopped", disk)
		case vm.consent.restart && cluster.ToleratesCordon(vm.Successor.Pod):
			vm.Message += ", and it tolerates the cordon, so a restart could bring it back here"
		case vm.consent.restart:
			d.forecast.Remove(vm.Launcher)
			restarts = append(restarts, vm)
			requests = append(requests, fit.Request{Prediction: vm.Successor, Rank: d.rank(vm), Prefer: d.hints.Prefer})
			continue
		}
		rest = append(rest, vm)
	}
	for i, placement := range d.forecast.Place(requests) {
		vm := restarts[i]
		if !possible(placement) {
			vm.Message = vm.Message + ", and would not start on another node"
			vm.crowded = vm.crowded || placement.Crowded
			if len(vm.Rejected) == 0 {
				vm.Rejected = append(vm.Rejected, placement.Rejected...)
				vm.Remedies = remedy.Of(placement.Remedy)
			}
			if placement.Preemption != nil {
				vm.Why = d.preempts("it", placement.Preemption)
			}
			rest = append(rest, vm)
			continue
		}
		vm.Target = placement.Node
		vm.Behind = d.unsized
		if placement.Uncertain != "" {
			vm.node.Warn("VM %s may find no node to restart on: %s", vm.Ref(), placement.Uncertain)
		}
		shutDown(vm, report.VMRestart, "it is down until it has booted again")
	}
	for _, vm := range rest {
		d.stopOrBlock(vm)
	}
}

// settleWithoutForecast deals with the VMs for which it does not matter where they could start.
func (d *drain) settleWithoutForecast(vm *VM) bool {
	if vm.consent.final && !vm.consent.restart && !vm.consent.stop || d.blockedByRecord(vm) {
		return true
	}
	finality := lifecycle.WhyNeverStartable(vm.Owner, vm.VMI)
	o := d.obstacleToBoot(vm, vm.Successor.Pod)
	copying := o != nil && o.reason == report.ReasonVolumeMigration
	vm.discardable = !copying && (finality != "" || o != nil && o.forGood)
	switch {
	case vm.discardable && givenUp(d.options, vm.VMI):
		if o != nil && o.forGood && o.reason != vm.Reason {
			vm.Message += ", and " + o.text
		}
		shutDown(vm, report.VMStop, "it is discarded for good")
		vm.Reason = report.ReasonNotRestartable
		vm.discarded = true
	case o != nil && o.reason == vm.Reason:
		vm.Message = "it can neither migrate nor boot again: " + o.text
		vm.Remedies = remedy.Of(o.fix)
	case o != nil && (finality == "" || o.forGood || copying):
		vm.Reason = o.reason
		vm.Message = vm.Message + ", and it could not boot again: " + o.text
		vm.Remedies = remedy.Append(vm.Remedies, o.fix)
	case finality != "":
		vm.Reason = report.ReasonNotRestartable
		vm.Message = fmt.Sprintf("%s, and %s, so it could never be started again", vm.Message, finality)
	default:
		return false
	}
	return true
}

// hasStrayRecord reports whether a VM has a record that its node does not vouch for, and that may thus be overwritten.
func (d *drain) hasStrayRecord(vm *VM) bool {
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

func (d *drain) blockedByRecord(vm *VM) bool {
	if vm.Owner == nil || vm.StrayRecord {
		return false
	}
	record, unreadable := undo.ReadVM(vm.Owner)
	switch {
	case unreadable != nil:
		vm.Why = unreadable.Why("vm", vm.Owner)
	// A second record would take the place of the one that knows the original.
	case record != nil && (record.Node != vm.node.Name || record.Intent == undo.Stop && record.VMI != vm.UID):
		vm.decide(report.VMBlocked, report.ReasonOtherMaintenance,
			"%s, and the maintenance of %s has yet to put it back", vm.Message, record.Node)
		vm.Remedies = remedy.Of(remedy.Restore(record.Node))
	default:
		return false
	}
	return true
}

// Replicated reports whether a replica set will put another VMI in the VM's place.
func (vm *VM) Replicated() bool {
	return lifecycle.IsReplica(vm.VMI)
}

// Unrecorded reports whether the VM goes down by the deletion of its pod, there
// being no VirtualMachine that could or should bring it back.
func (vm *VM) Unrecorded() bool { return vm.Replicated() || vm.discarded }

func (d *drain) stopOrBlock(vm *VM) {
	restored := d.newForecast(fit.Scenario{Restored: d.names})
	restored.Remove(vm.Launcher)
	afterwards := restored.Try(fit.Request{Prediction: vm.Successor})
	switch {
	case !possible(afterwards) && (vm.consent.stop || vm.consent.restart):
		vm.Reason = report.ReasonNoColdStart
		vm.Rejected = append([]report.Rejection{}, afterwards.Rejected...)
		vm.Message += "; as its template stands it would start nowhere, not even here after the restore"
		vm.Remedies = remedy.Append(vm.Remedies,
			remedy.Say("mend its template").Kubectl("edit", "vm", vm.Name, "-n", vm.Namespace))
	case vm.consent.stop:
		d.forecast.Remove(vm.Launcher)
		shutDown(vm, report.VMStop, "it is down until the node is restored")
	default:
		vm.onlyLacksConsent = !vm.consent.final
	}
}

func shutDown(vm *VM, action report.VMAction, downtime string) {
	vm.decide(action, vm.Reason, "%s; %s", vm.Message, downtime)
	// A taint would not wait, and would leave no record to bring the VM back by.
	if work := snapshotInProgress(vm.Owner); work != "" && !vm.Threatened() {
		vm.After = work
		vm.Message += "; the drain first waits for its " + vm.After
	}
}
