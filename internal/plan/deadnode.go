package plan

import (
	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/fit"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/launcher"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/lifecycle"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

const cannotActOnVMs = ", so none of its VMs can migrate or shut down"

// unreachableBlocker is the blocker for a node that has VMs and is not Ready.
func unreachableBlocker(node string) report.Why {
	recoverIt := remedy.Advise("bring the node back or, once it is certainly powered off, "+
		"fence it with the out-of-service taint and start its VMs elsewhere").
		WithCommand(remedy.ProgramVMDrain, "recover", node)
	return report.Why{
		Reason:  report.ReasonNodeUnreachable,
		Message: "the node is unreachable or not Ready" + cannotActOnVMs,
		Remedies: remedy.List(recoverIt,
			remedy.Advise("fencing a node that still runs lets two guests write to one disk")),
	}
}

// deadHandlerBlocker is the blocker for a node that has VMs and no working virt-handler.
func deadHandlerBlocker(node string) report.Why {
	revive := remedy.Advise("revive it").
		Kubectl("get", "pods", "-A", "-l", "kubevirt.io=virt-handler", "--field-selector", "spec.nodeName="+node)
	caution := remedy.Advise("fence the node only once it is powered off, or two guests may write to one disk")
	return report.Why{
		Reason:   report.ReasonHandlerDown,
		Message:  "the node's virt-handler is dead" + cannotActOnVMs,
		Remedies: remedy.List(revive, caution),
	}
}

// blockDeadNode blocks a node that can no longer act on its VMs, and blocks those too. The message of each says what
// would become of it if the node were given up. taintWarning may be empty.
func blockDeadNode(s *cluster.Snapshot, free capacity, n *Node, blocker report.Why, taintWarning string) {
	if taintWarning != "" {
		blocker.Message += "; " + taintWarning
	}
	n.Block(blocker)
	vms := cluster.Filter(n.VMs, (*VM).isPresent)
	decideAfterNodeLoss(s, free, vms)
	for _, vm := range vms {
		vm.Action = report.VMBlocked
		vm.Reason = blocker.Reason
		vm.Target = ""
		vm.Underway = false
	}
}

// decideAfterNodeLoss gives each VM the action Restart if it could boot on another node once its launcher is lost.
// The others get Stop, and the reason why they would stay off.
func decideAfterNodeLoss(s *cluster.Snapshot, free capacity, vms []*VM) {
	var bootable []*VM
	var requests []fit.Request
	for _, vm := range vms {
		vm.decide(report.VMStop, report.ReasonNotRestartable, "%s", lifecycle.AfterPodLoss(vm.Owner, vm.VMI))
		if vm.VMI == nil || vm.NeverStartable() {
			continue
		}
		successor := launcher.ColdStart(s, vm.Owner, vm.VMI)
		if o := obstacleToBoot(s, free.quotas, vm, successor.Pod); o != nil {
			vm.Why = o.why("it could not boot again: ")
			continue
		}
		if disk := lifecycle.HostDisk(vm.Owner, vm.VMI); disk != "" {
			vm.Reason = report.ReasonNoTargetNode
			vm.Message = "its hostDisk " + disk + " is a file on this node, " +
				"so recover keeps it off until the node is back"
			continue
		}
		free.forecast.Remove(vm.Launcher)
		free.quotas.Swap(vm.Launcher, successor.Pod)
		bootable = append(bootable, vm)
		requests = append(requests, fit.Request{Prediction: successor})
	}
	for i, placement := range free.forecast.Place(requests) {
		applyPlacementAfterNodeLoss(s, bootable[i], placement)
	}
}

// applyPlacementAfterNodeLoss turns a VM's Stop into a Restart if its next pod has a node, and else says why not.
func applyPlacementAfterNodeLoss(s *cluster.Snapshot, vm *VM, placement fit.Placement) {
	switch {
	case mayFit(placement):
		vm.Action = report.VMRestart
		vm.Reason = report.ReasonNodeUnreachable
		vm.Target = placement.Node
	case placement.Preemption != nil:
		vm.Why = preemptionBlocker(s, "its next pod", placement.Preemption)
	default:
		vm.Why = report.Why{
			Reason:   report.ReasonNoTargetNode,
			Message:  "no node can take it, so once started again it will stay Pending",
			Remedies: remedy.List(placement.Remedy),
		}
		vm.Rejected = append(vm.Rejected, placement.Rejected...)
	}
}
