package power

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// HandOver asks a VM's external controller to move it, by the one eviction that
// KubeVirt refuses and answers by marking the VMI.
func (m *Manager) HandOver(ctx context.Context, vm *plan.VM) reconcile.Wait {
	wait := reconcile.WaitFor(vm.Ref(), reconcile.Waiting, report.ReasonExternal,
		"waiting for its external controller to move it").
		WithRemedy(remedy.Advise("look at the controller that owns it").
			Kubectl("describe", "vmi", vm.Name, "-n", vm.Namespace))
	if vm.VMI.Status.EvacuationNodeName != "" {
		return wait
	}
	failed, ok := m.backoff.Try(vm.Ref(), "handing it over", func() error { return m.markForEvacuation(ctx, vm) })
	if !ok {
		return failed
	}
	return wait
}

// markForEvacuation sends the eviction that makes KubeVirt mark a VMI, unless the VMI is marked already.
// KubeVirt refuses that eviction, so its error counts only if the mark does not appear.
func (m *Manager) markForEvacuation(ctx context.Context, vm *plan.VM) error {
	// Up to KubeVirt 1.4 the webhook lets a second eviction through, so the mark is read afresh.
	marked, err := m.isMarkedOrGone(ctx, vm)
	if err != nil {
		return err
	}
	if marked {
		return nil
	}
	refusal := m.client.Evict(ctx, vm.Launcher, metav1.DeleteOptions{})
	marked, err = m.isMarkedOrGone(ctx, vm)
	if err != nil || !marked {
		return refusal
	}
	m.log.Did(vm.Ref(), "marked for evacuation")
	return nil
}

// isMarkedOrGone reads a VMI afresh, and reports whether it is marked for evacuation, has moved or has been replaced.
func (m *Manager) isMarkedOrGone(ctx context.Context, vm *plan.VM) (bool, error) {
	vmi, err := m.client.GetVMI(ctx, vm.Namespace, vm.Name)
	if err != nil {
		return false, err
	}
	gone := vmi.UID != vm.UID || vmi.Status.NodeName != m.node
	return gone || vmi.Status.EvacuationNodeName != "", nil
}
