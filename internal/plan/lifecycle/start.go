package lifecycle

import (
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/launcher"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
)

// OnDrainAnnotation on a VM or VMI overrides its eviction strategy and the flags.
const OnDrainAnnotation = "vmdrain.io/on-drain"

// RunStrategy returns "" for a VM that is nil.
func RunStrategy(vm *cluster.VM) (strategy virtv1.VirtualMachineRunStrategy) {
	if vm != nil {
		strategy, _ = vm.RunStrategy() // It fails only for a VM that the server would refuse.
	}
	return strategy
}

func WantedOff(vm *cluster.VM) bool {
	return cluster.Terminating(vm) || RunStrategy(vm) == virtv1.RunStrategyHalted || cluster.AskedToStop(vm)
}

// WhyNeverStartable says why a VM could not be brought back, or returns "" if it could.
func WhyNeverStartable(vm *cluster.VM, vmi *cluster.VMI) string {
	switch {
	case IsReplica(vmi):
		return ""
	case vm == nil:
		return "it has no VirtualMachine"
	}
	if strategy := RunStrategy(vm); strategy == virtv1.RunStrategyOnce ||
		strategy == virtv1.RunStrategyWaitAsReceiver {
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
	finality := WhyNeverStartable(vm, vmi)
	switch {
	case IsReplica(vmi):
		return "its replica set runs another in its place"
	case finality != "":
		return finality + ", so it cannot be started again"
	case WantedOff(vm):
		return "its owner has since stopped it"
	}
	return ""
}

// MayStartWhileCordoned is StartsElsewhere for a node that is about to be rebooted, and has only a cordon to keep
// VMs away.
func MayStartWhileCordoned(s *cluster.Snapshot, vm *cluster.VM) bool {
	return MayStartElsewhere(vm) && vm.Annotations[OnDrainAnnotation] != "stop" &&
		!cluster.ToleratesCordon(launcher.ColdStart(s, vm, nil).Pod)
}

// WaitsForRestore reports whether a VM that went down in a drain was to be stopped anyway, or could come back
// only to that node.
func WaitsForRestore(s *cluster.Snapshot, vm *cluster.VM, node string) bool {
	resident := undo.OfNode(s, node).Resident(vm.Namespace, vm.Name)
	return resident != nil && resident.Stop || !MayStartWhileCordoned(s, vm)
}
