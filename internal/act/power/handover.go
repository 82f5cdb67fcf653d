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
		WithRemedy(remedy.Say("look at the controller that owns it").
			Kubectl("describe", "vmi", vm.Name, "-n", vm.Namespace))
	if vm.VMI.Status.EvacuationNodeName != "" {
		return wait
	}
	setback, ok := m.backoff.Try(vm.Ref(), "handing it over", func() error {
		// Up to KubeVirt 1.4 the webhook lets a second eviction through, so the mark is read afresh.
		if marked, err := m.marked(ctx, vm); marked || err != nil {
			return err
		}
		refusal := m.client.Evict(ctx, vm.Launcher, metav1.DeleteOptions{})
		if marked, err := m.marked(ctx, vm); err != nil || !marked {
			return refusal
		}
		m.log.Did(vm.Ref(), "marked for evacuation")
		return nil
	})
	if !ok {
		return setback
	}
	return wait
}

func (m *Manager) marked(ctx context.Context, vm *plan.VM) (bool, error) {
	vmi, err := m.client.GetVMI(ctx, vm.Namespace, vm.Name)
	if err != nil {
		return false, err
	}
	return vmi.UID != vm.UID || vmi.Status.NodeName != m.node || vmi.Status.EvacuationNodeName != "", nil
}
