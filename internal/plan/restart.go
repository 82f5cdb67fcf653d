package plan

import (
	"slices"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/launcher"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// Some causes of a failed boot show only at the boot. So a run restarts one VM at a time until
// one has come back, and none while one is known to fail.

// RestartProgress is how far the restart of a VM has come.
type RestartProgress int

const (
	// RestartPending means that it does not run yet, and that nothing is known to be wrong.
	RestartPending RestartProgress = iota
	// RestartFailing means that its boot has met trouble.
	RestartFailing
	// RestartUnready means that it runs, was Ready before, and is not yet Ready again.
	RestartUnready
	// RestartComplete means that it has come back.
	RestartComplete
)

// restartProgress says how far the restart in a VM's undo record has come.
func restartProgress(s *cluster.Snapshot, vm *cluster.VM, record *undo.VM) RestartProgress {
	vmi := s.VMIs.Get(vm.Namespace, vm.Name)
	if vmi != nil && vmi.UID == record.VMI {
		return RestartPending // The old VMI is still there.
	}
	if s.IsVMRunning(vm.Namespace, vm.Name) {
		if record.WasReady && !cluster.GuestReady(vmi) {
			return RestartUnready
		}
		return RestartComplete
	}
	if launcher.BootFails(s, vm) {
		return RestartFailing
	}
	return RestartPending
}

// HasCompletedRestart reports whether one of the node's restarts has just come back.
func (n *Node) HasCompletedRestart() bool {
	return slices.ContainsFunc(n.VMs, func(vm *VM) bool { return vm.RestartProgress == RestartComplete })
}

// unfinishedRestart is a restart that has begun, and whose VM has not come back.
type unfinishedRestart struct {
	vm       *cluster.VM
	progress RestartProgress
}

// unfinishedRestarts returns those of the drains of some nodes.
func (p *Planner) unfinishedRestarts(nodes []string) []unfinishedRestart {
	var restarts []unfinishedRestart
	for _, vm := range p.restarting {
		record, _ := undo.ReadVM(vm)
		begun := record.ShutdownBegun(vm, p.snapshot.VMIs.Get(vm.Namespace, vm.Name))
		if !begun || !slices.Contains(nodes, record.Node) {
			continue
		}
		if progress := restartProgress(p.snapshot, vm, record); progress != RestartComplete {
			restarts = append(restarts, unfinishedRestart{vm: vm, progress: progress})
		}
	}
	return restarts
}

// restartHasFailed reports whether a VM's boot has met trouble, or it has not become Ready within the stall timeout.
func (p *Planner) restartHasFailed(restart unfinishedRestart) bool {
	if restart.progress != RestartUnready {
		return restart.progress == RestartFailing
	}
	vmi := p.snapshot.VMIs.Get(restart.vm.Namespace, restart.vm.Name)
	age := p.snapshot.Now.Sub(vmi.CreationTimestamp.Time)
	return p.options.StallTimeout > 0 && age >= p.options.StallTimeout
}

// restartToWaitFor returns the VM that every other restart of this run has to wait for, or zero. Until one VM has come
// back, that is any that is restarting. From then on it is only one whose restart has failed.
func (p *Planner) restartToWaitFor(draining []string) report.Object {
	for _, restart := range p.unfinishedRestarts(slices.Concat(draining, p.hints.OtherNodes())) {
		if !p.hints.RestartSucceeded || p.restartHasFailed(restart) {
			return vmRef(restart.vm)
		}
	}
	return report.Object{}
}

// blockRestartsAfterFailure blocks the restarts on some nodes while a VM of a node that has failed in the roll has not
// come back from its own.
func (p *Planner) blockRestartsAfterFailure(nodes []*Node) {
	unfinished := p.unfinishedRestarts(p.hints.Failed)
	if len(unfinished) == 0 {
		return
	}
	failed := unfinished[0].vm
	for _, vm := range VMsInOrder(nodes) {
		if vm.needsRestart() && !vm.WillBeEvictedByTaint() {
			vm.decide(report.VMBlocked, report.ReasonRestartFailed,
				"it is not restarted, since VM %s has not come back from its restart", cluster.Key(failed))
			vm.Target = ""
			vm.Remedies = remedy.List(remedy.KubectlDescribe("vm", failed.Namespace, failed.Name))
		}
	}
}
