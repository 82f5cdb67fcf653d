package plan

import (
	"fmt"

	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/fit"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/launcher"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// blockDead blocks a node that can no longer act on its VMs, and says what becomes of each.
func (d *drain) blockDead(n *Node, vms []*VM, reason report.Reason, state, threat string, remedies ...remedy.Remedy) {
	message := fmt.Sprintf("%s, so none of its VMs can migrate or shut down", state)
	if threat != "" {
		message += "; " + threat
	}
	n.Block(report.Why{Reason: reason, Message: message, Remedies: remedy.Of(remedies...)})
	d.forecastLoss(vms)
	for _, vm := range vms {
		vm.Action = report.VMBlocked
		vm.Reason = reason
		vm.Target = ""
		vm.Underway = false
	}
}

// forecastLoss says of each VM whether it could restart elsewhere once its launcher is lost, or would stay off.
func (d *drain) forecastLoss(vms []*VM) {
	var returning []*VM
	var requests []fit.Request
	for _, vm := range vms {
		vm.decide(report.VMStop, report.ReasonNotRestartable, "%s", afterPodLoss(vm))
		if vm.VMI == nil || irrevocable(vm) != "" {
			continue
		}
		successor := launcher.ColdStart(d.snapshot, vm.Owner, vm.VMI)
		o := d.obstacleToBoot(vm, successor.Pod)
		disk := hostDisk(vm)
		switch {
		case o != nil:
			vm.Why = report.Why{
				Reason:   o.reason,
				Message:  "it could not boot again: " + o.text,
				Remedies: remedy.Of(o.fix),
			}
		case disk != "":
			vm.Reason = report.ReasonNoTargetNode
			vm.Message = "its hostDisk " + disk +
				" is a file on this node, so recover keeps it off until the node is back"
		default:
			d.forecast.Remove(vm.Launcher)
			d.quotas.Swap(vm.Launcher, successor.Pod)
			returning = append(returning, vm)
			requests = append(requests, fit.Request{Prediction: successor})
		}
	}
	for i, placement := range d.forecast.Place(requests) {
		if vm := returning[i]; possible(placement) {
			vm.Action = report.VMRestart
			vm.Reason = report.ReasonNodeUnreachable
			vm.Target = placement.Node
		} else if placement.Preemption != nil {
			vm.Why = d.preempts("its next pod", placement.Preemption)
		} else {
			vm.Why = report.Why{
				Reason:   report.ReasonNoTargetNode,
				Message:  "no node can take it, so once started again it will stay Pending",
				Remedies: remedy.Of(placement.Remedy),
			}
			vm.Rejected = append(vm.Rejected, placement.Rejected...)
		}
	}
}

// strategyOf returns "" for a VM that is nil.
func strategyOf(vm *cluster.VM) (strategy virtv1.VirtualMachineRunStrategy) {
	if vm != nil {
		strategy, _ = vm.RunStrategy() // It fails only for a VM that the server would refuse.
	}
	return strategy
}

// afterPodLoss says what KubeVirt will try for a VM whose launcher is deleted from under it.
func afterPodLoss(vm *VM) string {
	strategy := strategyOf(vm.Owner)
	switch {
	case vm.Replicated():
		return "its replica set will replace it"
	case vm.Owner == nil:
		return "it has no VirtualMachine, and will be lost"
	case irrevocable(vm) == "" && hostDisk(vm) != "":
		return "its hostDisk is a file on this node: recover keeps it off until the node is back"
	case strategy == virtv1.RunStrategyAlways, strategy == virtv1.RunStrategyRerunOnFailure:
		return fmt.Sprintf("run strategy %s: it will come back by itself once its pod is gone", strategy)
	case strategy == virtv1.RunStrategyManual:
		return "run strategy Manual: it will stay off until someone starts it, as recover does"
	default:
		return fmt.Sprintf("run strategy %s: it will stay off", strategy)
	}
}
