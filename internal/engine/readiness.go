package engine

import (
	"cmp"
	"fmt"
	"time"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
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
	if vmi := newVMI(s, vm); vmi != nil && cluster.GuestReady(vmi) {
		return false
	}
	if !r.overdue(s, vm) {
		return true
	}
	ref := reconcile.Ref(report.KindVM, vm)
	overdue := fmt.Sprintf("not Ready after %s, so the VMs that follow it went ahead", r.limit)
	r.log.WarnOnce(ref, "%s", overdue)
	r.warn("VM " + ref.String() + " was " + overdue)
	return false
}

// require returns the hold of a restarted VM that runs, was Ready before, and has to be so again.
func (r *readiness) require(s *cluster.Snapshot, vm *cluster.VM) reconcile.Wait {
	ref := reconcile.Ref(report.KindVM, vm)
	if !r.overdue(s, vm) {
		return reconcile.WaitFor(ref, reconcile.Working, report.ReasonStarting,
			"it runs; waiting for it to be Ready, as it was before")
	}
	return reconcile.WaitFor(ref, reconcile.Failed, report.ReasonRestartFailed,
		"it was Ready before its restart, and runs on %s but is not Ready after %s",
		newVMI(s, vm).Status.NodeName, r.limit).
		WithRemedy(
			remedy.Describe("vmi", vm.Namespace, vm.Name),
			remedy.Say("if it is only slow, run the command again with a longer --stall-timeout"),
			remedy.Say("to accept it as it is, and go on").
				Kubectl("annotate", "vm", vm.Name, "-n", vm.Namespace, undo.Annotation+"-"),
		)
}

// overdue begins to time a VM with a record, and reports whether its time is up.
func (r *readiness) overdue(s *cluster.Snapshot, vm *cluster.VM) bool {
	ref := reconcile.Ref(report.KindVM, vm)
	since := cmp.Or(r.since[ref], s.Now)
	// Counting from its creation spares a script's every short attempt from beginning the wait anew.
	if vmi := newVMI(s, vm); vmi != nil {
		if created := vmi.CreationTimestamp.Add(time.Second); created.Before(since) {
			since = created
		}
	}
	r.since[ref] = since
	return r.limit >= 0 && s.Now.Sub(since) >= r.limit
}

// newVMI returns the VMI of a VM with a record, unless that is the one that was to go. It may be nil.
func newVMI(s *cluster.Snapshot, vm *cluster.VM) *cluster.VMI {
	record, _ := undo.ReadVM(vm)
	if vmi := s.VMIs.Get(vm.Namespace, vm.Name); vmi != nil && vmi.UID != record.VMI {
		return vmi
	}
	return nil
}

// untilReady has a limit of its own, so it is no stall.
func untilReady(vm report.Object) reconcile.Wait {
	return reconcile.WaitFor(vm, reconcile.Working, report.ReasonStarting,
		"it runs; waiting for it to be Ready before the next VM")
}

// isBack reports whether a VM with a record runs, and no longer as the VMI that was to go.
func isBack(s *cluster.Snapshot, vm *cluster.VM) bool {
	return s.Runs(vm.Namespace, vm.Name) && newVMI(s, vm) != nil
}
