package plan

import "github.com/vmdrain/kubectl-vmdrain/internal/cluster"

// delayShutdown has a VM's shutdown wait for an operation that it would spoil, unless it waits for another already.
func delayShutdown(vm *VM, operation string) {
	// A taint would not wait, and would leave no record to bring the VM back by.
	if vm.WaitsForOperation != "" || vm.WillBeEvictedByTaint() {
		return
	}
	vm.WaitsForOperation = operation
	vm.Message += "; the drain first waits for its " + operation
}

// snapshotInProgress names the snapshot or restore that is under way for a VM, which may be nil, or returns "".
func snapshotInProgress(vm *cluster.VM) string {
	if vm == nil {
		return ""
	}
	if name := vm.Status.SnapshotInProgress; name != nil {
		return "snapshot " + *name
	}
	if name := vm.Status.RestoreInProgress; name != nil {
		return "restore " + *name
	}
	return ""
}

// waitForBackups delays the shutdown of each VM that is being backed up, and warns if its migration will be delayed.
func waitForBackups(n *Node) {
	for _, vm := range n.VMs {
		if vm.VMI == nil || vm.Underway {
			continue
		}
		backup := cluster.BackupInProgress(vm.VMI)
		if backup == "" {
			continue
		}
		if vm.Migrates() {
			n.Warn("VM %s has to wait for its backup %s: KubeVirt begins no migration until that has ended",
				vm.Ref(), backup)
		} else if vm.ShutsDown() {
			delayShutdown(vm, "backup "+backup)
		}
	}
}

// waitForExitingLaunchers delays each restart that may count on the room or the quota of a launcher which is about
// to end, in case that launcher never does.
func (p *Planner) waitForExitingLaunchers(n *Node) {
	for _, vm := range n.VMs {
		if !vm.ShutsDown() || vm.Target == "" {
			continue
		}
		hasQuota := len(p.snapshot.Quotas.In(vm.Namespace)) > 0
		for _, pod := range p.exiting {
			holdsRoom := pod.Spec.NodeName == vm.Target
			holdsQuota := hasQuota && pod.Namespace == vm.Namespace
			if holdsRoom || holdsQuota {
				vm.WaitsForPod = cluster.Key(pod)
			}
		}
	}
}
