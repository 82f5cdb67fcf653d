package power

import (
	"context"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// StopNow is ShutDown for a power cut, in which hundreds of VMs stop together. It reads nothing first: no budget has
// to be judged, and the write fails if the VM has changed since the plan. Calls of it may be concurrent with each
// other, but not with the other methods.
func (m *Manager) StopNow(ctx context.Context, vm *plan.VM) reconcile.Wait {
	ref := vm.Ref()
	request := m.haltAsPlanned
	if vm.StopsByPodDeletion() {
		request = m.deleteLauncher
	} else if len(vm.Owner.Status.StateChangeRequests) > 0 {
		// KubeVirt answers a request to start a halted VM by making its run strategy Always.
		return reconcile.WaitFor(ref, reconcile.Waiting, report.ReasonStarting,
			"waiting for KubeVirt to carry out a request to start or restart it").Quiet()
	}
	failure, ok := m.backoff.Try(ref, "stopping it", func() error { return request(ctx, vm) })
	if !ok {
		return failure
	}
	m.stopping.Lock()
	defer m.stopping.Unlock()
	m.requested.Insert(vm.Launcher.UID)
	m.halts[ref]++
	m.log.Did(ref, "stopping")
	return shuttingDownWait(ref)
}

func (m *Manager) haltAsPlanned(ctx context.Context, planned *plan.VM) error {
	return m.client.EditVM(ctx, planned.Owner, func(vm *cluster.VM) { undo.Halt(vm, m.node, planned.UID) })
}
