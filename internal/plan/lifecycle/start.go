package lifecycle

import (
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/launcher"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
)

// OnDrainAnnotation on a VM or VMI overrides its eviction strategy and the flags.
const OnDrainAnnotation = "vmdrain.io/on-drain"

// RunStrategy returns a VM's run strategy, or "" if the VM is nil.
func RunStrategy(vm *cluster.VM) virtv1.VirtualMachineRunStrategy {
	if vm == nil {
		return ""
	}
	strategy, _ := vm.RunStrategy() // It fails only for a VM that the server would refuse.
	return strategy
}

// WantedOff reports whether a VM is being deleted, is halted, or has been asked to stop.
func WantedOff(vm *cluster.VM) bool {
	return cluster.Terminating(vm) || RunStrategy(vm) == virtv1.RunStrategyHalted || cluster.AskedToStop(vm)
}

// WhyNeverStartable says why a guest could not be brought back once it is down, or returns "" if it could. Either the
// VM or the VMI may be nil.
func WhyNeverStartable(vm *cluster.VM, vmi *cluster.VMI) string {
	if IsReplica(vmi) {
		return ""
	}
	if vm == nil {
		return "it has no VirtualMachine"
	}
	strategy := RunStrategy(vm)
	if strategy == virtv1.RunStrategyOnce || strategy == virtv1.RunStrategyWaitAsReceiver {
		return "its run strategy is " + string(strategy)
	}
	return ""
}

// NeedsStart reports whether a VM, which may be nil, can be started again and may not do so by itself.
func NeedsStart(vm *cluster.VM) bool {
	strategy := RunStrategy(vm)
	return strategy == virtv1.RunStrategyManual || strategy == virtv1.RunStrategyRerunOnFailure
}

// ObstacleToStart says why a guest that has gone down is not to be brought back, or returns "". vm may be nil.
func ObstacleToStart(vm *cluster.VM, vmi *cluster.VMI) string {
	if IsReplica(vmi) {
		return "its replica set runs another in its place"
	}
	if cause := WhyNeverStartable(vm, vmi); cause != "" {
		return cause + ", so it cannot be started again"
	}
	if WantedOff(vm) {
		return "its owner has since stopped it"
	}
	return ""
}

// MayStartWhileCordoned reports whether a VM may be started while its node is about to be rebooted, and has only a
// cordon to keep VMs away. It may not if it is tied to the node, asks to be stopped, or tolerates the cordon.
func MayStartWhileCordoned(s *cluster.Snapshot, vm *cluster.VM) bool {
	if !MayStartElsewhere(vm) || vm.Annotations[OnDrainAnnotation] == "stop" {
		return false
	}
	return !cluster.ToleratesCordon(launcher.ColdStart(s, vm, nil).Pod)
}

// WaitsForRestore reports whether a VM that went down in a node's drain was to be stopped anyway, or could come back
// only to that node.
func WaitsForRestore(s *cluster.Snapshot, vm *cluster.VM, node string) bool {
	resident := undo.OfNode(s, node).Resident(vm.Namespace, vm.Name)
	wasToStop := resident != nil && resident.Stop
	return wasToStop || !MayStartWhileCordoned(s, vm)
}
