package recovery

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/startup"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// setWaits sets the task's progress, and one wait for each of the plan's VMs that does not yet run elsewhere.
// working are the waits of the step's own work, of which those for the node are passed on.
func (r *recovery) setWaits(s *cluster.Snapshot, working []reconcile.Wait) {
	var waits []reconcile.Wait
	for _, vm := range r.plan.VMs {
		if wait, waiting := r.waitOf(s, vm, working); waiting {
			waits = append(waits, wait)
		}
	}
	total := len(r.plan.VMs)
	r.Progress = report.Progress{
		Stage: "Starting VMs elsewhere",
		VMs:   report.Count{Done: total - len(waits), Total: total},
	}
	forNode := cluster.Filter(working, func(w reconcile.Wait) bool { return w.Kind == report.KindNode })
	r.Waits = slices.Concat(waits, forNode)
}

// waitOf says what keeps one of the plan's VMs from running elsewhere, if anything does.
func (r *recovery) waitOf(
	s *cluster.Snapshot, vm *plan.VM, working []reconcile.Wait,
) (wait reconcile.Wait, waiting bool) {
	stoppedByDrain := vm.Underway && vm.Action == report.VMStop
	if stoppedByDrain {
		return reconcile.Wait{}, false
	}
	vmi := s.VMIs.Get(vm.Namespace, vm.Name)
	oldVMIRemains := vmi != nil && vmi.UID == vm.UID && !vmi.IsFinal()
	if oldVMIRemains {
		return r.waitForOldPod(vm, s.Launcher(vmi)), true
	}
	if i := run.IndexOfWait(working, vm.Ref()); i >= 0 {
		heldUp := working[i].State == reconcile.Waiting && !working[i].Routine
		if heldUp && vm.Action == report.VMStop {
			// It has been tried, and cannot start, as the plan foresaw.
			return reconcile.WaitBecause(vm.Ref(), reconcile.Failed, vm.Why), true
		}
		return working[i], true
	}
	if vm.Replicated() {
		return waitForReplica(s, vm)
	}
	return r.waitOfIdleVM(s, vm)
}

// waitForOldPod returns the wait for a VM whose old VMI is still there. pod is its launcher, or nil. A pod that
// tolerates the out-of-service taint is never given up, which is a failure.
func (r *recovery) waitForOldPod(vm *plan.VM, pod *corev1.Pod) reconcile.Wait {
	podStays := pod != nil && !cluster.Terminating(pod)
	if podStays && vm.Reason == report.ReasonTaintTolerated {
		return reconcile.WaitBecause(vm.Ref(), reconcile.Failed, vm.Why)
	}
	wait := reconcile.WaitFor(vm.Ref(), reconcile.Waiting, report.ReasonTerminating,
		"waiting for Kubernetes to give its pod up, which can take a minute")
	listPods := remedy.Kubectl("get", "pods", "-n", vm.Namespace, "--field-selector", "spec.nodeName="+r.Name)
	return wait.Quiet().WithRemedy(listPods)
}

// waitForReplica waits while any VMI of a VM's replica set does not run.
func waitForReplica(s *cluster.Snapshot, vm *plan.VM) (wait reconcile.Wait, waiting bool) {
	set := cluster.ControllerUID(vm.VMI)
	waiting = slices.ContainsFunc(s.VMIs.In(vm.Namespace), func(vmi *cluster.VMI) bool {
		return cluster.ControllerUID(vmi) == set && !vmi.IsRunning()
	})
	wait = reconcile.WaitFor(vm.Ref(), reconcile.Waiting, report.ReasonStarting,
		"waiting for its replica set to run another in its place")
	return wait.WithRemedy(remedy.Kubectl("get", "vmi", "-n", vm.Namespace)), waiting
}

// waitOfIdleVM is waitOf for a VM on which this step has done nothing. Unless that has yet to get its undo record,
// it either runs or will not be started by this recovery, which is a failure.
func (r *recovery) waitOfIdleVM(s *cluster.Snapshot, vm *plan.VM) (wait reconcile.Wait, waiting bool) {
	isOff := !s.IsVMRunning(vm.Namespace, vm.Name)
	switch {
	case vm.NeverStartable():
		return reconcile.WaitFor(vm.Ref(), reconcile.Failed, report.ReasonNotRestartable,
			"it was lost with the node, and can never be started again"), isOff
	case r.isRecordedForStart(s, vm):
		return reconcile.WaitFor(vm.Ref(), reconcile.Failed, report.ReasonNoTargetNode,
			"it has a hostDisk on this node, and is started when that is restored"), isOff
	case r.awaitsRecord(s, vm):
		return reconcile.WaitFor(vm.Ref(), reconcile.Waiting, report.ReasonTerminating,
			"waiting for KubeVirt to give it up").Quiet(), true
	default:
		return reconcile.WaitFor(vm.Ref(), reconcile.Failed, report.ReasonShuttingDown,
			"it is off: someone has stopped or deleted it meanwhile, or another node's maintenance has it"), isOff
	}
}

// isRecordedForStart reports whether a VM has an undo record of this node's that says that it should run.
func (r *recovery) isRecordedForStart(s *cluster.Snapshot, vm *plan.VM) bool {
	return slices.ContainsFunc(undo.DownVMs(s, r.Name), func(down *cluster.VM) bool {
		return down.UID == vm.Owner.UID && !startup.IsStopped(down)
	})
}
