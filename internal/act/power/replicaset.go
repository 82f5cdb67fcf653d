package power

import (
	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/lifecycle"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// ReplacementWaits returns a Wait for each restarted VMI whose replica set is still short, whichever run restarted it.
func (m *Manager) ReplacementWaits(s *cluster.Snapshot) []reconcile.Wait {
	record := undo.OfNode(s, m.node)
	if record == nil {
		return nil
	}
	var waits []reconcile.Wait
	for _, resident := range record.VMs {
		if !lifecycle.AwaitsReplacement(s, resident) {
			continue
		}
		vm := report.Object{Kind: report.KindVM, Namespace: resident.Namespace, Name: resident.Name}
		wait := reconcile.WaitFor(vm, reconcile.Waiting, report.ReasonStarting,
			"waiting for its replica set to run another in its place")
		waits = append(waits, wait.WithRemedy(
			remedy.Kubectl("get", "vmi", "-n", vm.Namespace),
			remedy.Advise("if the set has been scaled down or deleted, drain the node again after").Restore(m.node),
		))
	}
	return waits
}
