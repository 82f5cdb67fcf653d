package power

import (
	"context"

	"k8s.io/apimachinery/pkg/types"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// Pin records that a VM is to run again, and ties it to the node that has its hostDisk. vmi is the instance
// that has gone down, or will.
func (m *Manager) Pin(ctx context.Context, vm *cluster.VM, vmi types.UID) reconcile.Wait {
	ref := reconcile.Ref(report.KindVM, vm)
	if m.pins[ref] >= maxTries {
		return reconcile.WaitFor(ref, reconcile.Failed, report.ReasonReverted,
			"something keeps removing the node affinity that ties it to its hostDisk on %s, perhaps a GitOps tool",
			m.node).
			WithRemedy(managedFieldsRemedy(ref))
	}
	wait, ok := m.backoff.Try(ref, "tying it to the node that has its hostDisk", func() error {
		return m.client.EditVM(ctx, vm, func(vm *cluster.VM) {
			undo.MarkStart(vm, m.node, vmi)
			undo.Pin(vm)
		})
	})
	if !ok {
		return wait
	}
	m.pins[ref]++
	m.log.Did(ref, "tied to %s, which has its hostDisk, until it runs again", m.node)
	return startingWait(ref)
}

// hostDiskLostWait returns the Failed Wait of a VM whose hostDisk was on a node that has been deleted.
func (m *Manager) hostDiskLostWait(vm *cluster.VM) reconcile.Wait {
	return reconcile.WaitFor(reconcile.Ref(report.KindVM, vm), reconcile.Failed, report.ReasonNoTargetNode,
		"its hostDisk was on %s, which has been deleted, and on any other node it would start without it", m.node).
		WithRemedy(
			remedy.Advise("if the node will be back under that name, restore it then"),
			remedy.Advise("otherwise put its disks, run strategy and node affinity right, and drop the record").
				Kubectl("edit", "vm", vm.Name, "-n", vm.Namespace).
				Kubectl("annotate", "vm", vm.Name, "-n", vm.Namespace, undo.Annotation+"-"),
		)
}
