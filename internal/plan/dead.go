package plan

import (
	"fmt"

	"github.com/vmdrain/kubectl-vmdrain/internal/plan/fit"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/launcher"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/lifecycle"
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
		vm.decide(report.VMStop, report.ReasonNotRestartable, "%s", lifecycle.AfterPodLoss(vm.Owner, vm.VMI))
		if vm.VMI == nil || lifecycle.WhyNeverStartable(vm.Owner, vm.VMI) != "" {
			continue
		}
		successor := launcher.ColdStart(d.snapshot, vm.Owner, vm.VMI)
		o := d.obstacleToBoot(vm, successor.Pod)
		disk := lifecycle.HostDisk(vm.Owner, vm.VMI)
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
