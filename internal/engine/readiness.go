package engine

import (
	"cmp"
	"fmt"
	"time"

	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// readiness bounds the wait for the VMs that have to be Ready before others start or restart.
// Such a VM keeps its record until then, so a later run waits for it too.
type readiness struct {
	limit time.Duration
	log   reconcile.Log
	since map[report.Object]time.Time
	warn  func(string)
}

func (n *nodeTask) newReadiness(warn func(string)) *readiness {
	return &readiness{limit: n.options.StallTimeout, log: n.log, since: map[report.Object]time.Time{}, warn: warn}
}

// pending reports whether a VM with a record is neither Ready nor overdue. It warns of one that is overdue.
func (r *readiness) pending(s *cluster.Snapshot, vm *cluster.VM) bool {
	ref := reconcile.Ref(report.KindVM, vm)
	record, _ := undo.ReadVM(vm)
	since := cmp.Or(r.since[ref], s.Now)
	if vmi := s.VMIs.Get(vm.Namespace, vm.Name); vmi != nil && vmi.UID != record.VMI {
		if cluster.TrueCondition(vmi, virtv1.VirtualMachineInstanceReady) != nil {
			return false
		}
		// Counting from its creation spares a script's every short attempt from beginning the wait anew.
		if created := vmi.CreationTimestamp.Add(time.Second); created.Before(since) {
			since = created
		}
	}
	if r.since[ref] = since; r.limit < 0 || s.Now.Sub(since) < r.limit {
		return true
	}
	overdue := fmt.Sprintf("not Ready after %s, so the VMs that follow it went ahead", r.limit)
	r.log.WarnOnce(ref, "%s", overdue)
	r.warn("VM " + ref.String() + " was " + overdue)
	return false
}

// untilReady has a limit of its own, so it is no stall.
func untilReady(vm report.Object) reconcile.Hold {
	return reconcile.On(vm, reconcile.Working, report.ReasonStarting, "it runs; waiting for it to be Ready before the next VM")
}

// isBack reports whether a VM with a record runs, and no longer as the VMI that was to go.
func isBack(s *cluster.Snapshot, vm *cluster.VM) bool {
	record, _ := undo.ReadVM(vm)
	return s.Runs(vm.Namespace, vm.Name) && s.VMIs.Get(vm.Namespace, vm.Name).UID != record.VMI
}
