package restore

import (
	"context"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// A drain hands a VM with the External strategy over to its controller by having KubeVirt mark it for evacuation.

// pendingHandovers returns the VMIs whose evacuation we asked for, and that no controller has acted on.
func (n *nodeRestore) pendingHandovers(s *cluster.Snapshot) []*cluster.VMI {
	var vmis []*cluster.VMI
	for _, resident := range residentsOf(s, n.Name) {
		vmi := s.VMIs.Get(resident.Namespace, resident.Name)
		marked := vmi != nil && !vmi.IsFinal() && vmi.Status.EvacuationNodeName == n.Name
		if resident.Handover && marked && !n.withdrawn.Has(vmi.UID) {
			vmis = append(vmis, vmi)
		}
	}
	return vmis
}

// findHandovers returns the marks for evacuation to withdraw, or warnings if KubeVirt is too old to do that.
func (n *nodeRestore) findHandovers(s *cluster.Snapshot) []change {
	var changes []change
	for _, vmi := range n.pendingHandovers(s) {
		ref := reconcile.Ref(report.KindVM, vmi)
		if s.KubeVirtRelease().Before(1, 7, 0) {
			changes = append(changes, change{warning: staysMarked(ref)})
		} else {
			changes = append(changes, change{Object: ref, effect: "no longer marked for evacuation"})
		}
	}
	return changes
}

func staysMarked(vm report.Object) string {
	return "VM " + vm.String() + " stays marked for evacuation: KubeVirt can withdraw that only from 1.7"
}

// withdrawHandovers asks KubeVirt to take the mark for evacuation off each VMI. A request that fails gets a wait, and
// is repeated after a back-off. If KubeVirt is too old for it, the report gets a warning instead.
func (n *nodeRestore) withdrawHandovers(ctx context.Context, s *cluster.Snapshot) []reconcile.Wait {
	var waits []reconcile.Wait
	for _, vmi := range n.pendingHandovers(s) {
		ref := reconcile.Ref(report.KindVM, vmi)
		var supported bool
		wait, succeeded := n.Backoff.Try(ref, "withdrawing its evacuation", func() error {
			var err error
			supported, err = n.Client.CancelEvacuation(ctx, vmi, n.Name)
			return err
		})
		if !succeeded {
			waits = append(waits, wait)
			continue
		}
		n.withdrawn.Insert(vmi.UID)
		if !supported {
			n.replaceWithWarning(kindHandover, ref, staysMarked(ref))
		}
	}
	return waits
}
