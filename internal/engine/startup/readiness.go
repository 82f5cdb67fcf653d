package startup

import (
	"fmt"
	"time"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// Readiness bounds the wait for the VMs that have to be Ready before others start or restart. Such a VM keeps its
// undo record until then, so a later run waits for it too. All its methods take a VM that has such a record.
type Readiness struct {
	// limit is the stall timeout. Below zero, there is none.
	limit time.Duration
	log   reconcile.Log
	warn  func(string)
	// since says when the wait for each VM began.
	since map[report.Object]time.Time
}

// NewReadiness returns a Readiness that gives its warnings to the task's log, and to warn for the report.
func NewReadiness(task *run.NodeTask, warn func(string)) *Readiness {
	return &Readiness{limit: task.Options.StallTimeout, log: task.Log, warn: warn, since: map[report.Object]time.Time{}}
}

// AwaitReady reports whether others still have to wait for a VM to be Ready. Once it is overdue they do not,
// and a warning says so.
func (r *Readiness) AwaitReady(s *cluster.Snapshot, vm *cluster.VM) (waiting bool) {
	if vmi := newVMI(s, vm); vmi != nil && cluster.GuestReady(vmi) {
		return false
	}
	r.startTiming(s, vm)
	if !r.overdue(s, vm) {
		return true
	}
	ref := reconcile.Ref(report.KindVM, vm)
	warning := fmt.Sprintf("not Ready after %s, so the VMs that follow it went ahead", r.limit)
	r.log.WarnOnce(ref, "%s", warning)
	r.warn("VM " + ref.String() + " was " + warning)
	return false
}

// RequireReady returns the wait for a restarted VM that runs, was Ready before, and has to be so again. Once it is
// overdue, the wait is a failure.
func (r *Readiness) RequireReady(s *cluster.Snapshot, vm *cluster.VM) reconcile.Wait {
	ref := reconcile.Ref(report.KindVM, vm)
	r.startTiming(s, vm)
	if !r.overdue(s, vm) {
		return reconcile.WaitFor(ref, reconcile.Working, report.ReasonStarting,
			"it runs; waiting for it to be Ready, as it was before")
	}
	failure := reconcile.WaitFor(ref, reconcile.Failed, report.ReasonRestartFailed,
		"it was Ready before its restart, and runs on %s but is not Ready after %s",
		newVMI(s, vm).Status.NodeName, r.limit)
	return failure.WithRemedy(
		remedy.KubectlDescribe("vmi", vm.Namespace, vm.Name),
		remedy.Advise("if it is only slow, run the command again with a longer --stall-timeout"),
		remedy.Advise("to accept it as it is, and go on").
			Kubectl("annotate", "vm", vm.Name, "-n", vm.Namespace, undo.Annotation+"-"),
	)
}

// startTiming notes when the wait for a VM began. That is the creation of its VMI if that is earlier, so that a
// script's short attempts add up instead of each beginning the wait anew.
func (r *Readiness) startTiming(s *cluster.Snapshot, vm *cluster.VM) {
	ref := reconcile.Ref(report.KindVM, vm)
	if r.since[ref].IsZero() {
		r.since[ref] = s.Now
	}
	vmi := newVMI(s, vm)
	if vmi == nil {
		return
	}
	created := vmi.CreationTimestamp.Add(time.Second) // The timestamp is rounded down to a second.
	if created.Before(r.since[ref]) {
		r.since[ref] = created
	}
}

// restartTiming forgets for how long a VM has been waited for.
func (r *Readiness) restartTiming(vm *cluster.VM) { delete(r.since, reconcile.Ref(report.KindVM, vm)) }

func (r *Readiness) overdue(s *cluster.Snapshot, vm *cluster.VM) bool {
	return r.limit >= 0 && s.Now.Sub(r.since[reconcile.Ref(report.KindVM, vm)]) >= r.limit
}

// newVMI returns the VMI of a VM with an undo record, or nil if it has none but the one that was to go down.
func newVMI(s *cluster.Snapshot, vm *cluster.VM) *cluster.VMI {
	record, _ := undo.ReadVM(vm)
	if vmi := s.VMIs.Get(vm.Namespace, vm.Name); vmi != nil && vmi.UID != record.VMI {
		return vmi
	}
	return nil
}

// RunsAgain reports whether a VM with an undo record runs, and no longer as the VMI that was to go down.
func RunsAgain(s *cluster.Snapshot, vm *cluster.VM) bool {
	return s.IsVMRunning(vm.Namespace, vm.Name) && newVMI(s, vm) != nil
}

// WaitUntilReady returns the wait for a VM that others follow. It has a limit of its own, so it is no stall.
func WaitUntilReady(vm report.Object) reconcile.Wait {
	return reconcile.WaitFor(vm, reconcile.Working, report.ReasonStarting,
		"it runs; waiting for it to be Ready before the next VM")
}
