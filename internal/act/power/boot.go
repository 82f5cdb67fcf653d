package power

import (
	"cmp"
	"context"

	corev1 "k8s.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/launcher"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// BootWait says what keeps a VM from running that KubeVirt has been asked to start, or starts by itself.
func (m *Manager) BootWait(ctx context.Context, s *cluster.Snapshot, vm *cluster.VM) reconcile.Wait {
	ref := reconcile.Ref(report.KindVM, vm)
	wait := startingWait(ref)
	problem, unschedulable := m.bootProblem(ctx, s, vm)
	hasFailedBefore := vm.Status.StartFailure != nil && vm.Status.StartFailure.ConsecutiveFailCount > 0
	if problem == "" && hasFailedBefore {
		problem = "its boot keeps failing, and KubeVirt waits longer before each new try" + m.lastBootError(ref)
	}
	if problem != "" {
		wait.Message = problem
		wait.Routine = false
	}
	if unschedulable {
		wait.Reason = report.ReasonNoTargetNode
	}
	return wait
}

// bootProblem says what fails in a VM's boot: the creation of its VMI, its pod, or the guest. It returns ""
// if nothing is known to. It keeps the guest's failure for lastBootError.
func (m *Manager) bootProblem(
	ctx context.Context, s *cluster.Snapshot, vm *cluster.VM,
) (problem string, unschedulable bool) {
	events := func(o cluster.Object) []corev1.Event { return m.client.Events(ctx, o) }
	vmi := s.VMIs.Get(vm.Namespace, vm.Name)
	switch {
	case vmi == nil:
		if refusal := cluster.StartRefusal(vm); refusal != "" {
			return "KubeVirt cannot start it: " + refusal, false
		}
		return "", false
	case vmi.IsFinal():
		return "", false
	}
	syncFailure := cluster.SyncFailure(vmi)
	if launcher.IsRoutineWarning(syncFailure) {
		syncFailure = ""
	}
	pod := s.Launcher(vmi)
	if pod == nil {
		if failure := cmp.Or(launcher.FailureIfOverdue(s, events, vmi), syncFailure); failure != "" {
			return "its new pod cannot be created: " + failure, false
		}
		return "", false
	}
	if cause := launcher.WhyNotStarted(s, pod, events); cause.Text != "" {
		return "its new pod " + cause.Text, cause.Unschedulable
	}
	if !vmi.IsScheduled() {
		return "", false
	}
	failure := cmp.Or(syncFailure, launcher.FailureIfOverdue(s, events, vmi))
	if failure == "" {
		return "", false
	}
	// A VMI that fails to boot is deleted, and takes the cause with it.
	m.bootErrors[reconcile.Ref(report.KindVM, vm)] = failure
	return "its boot fails on " + vmi.Status.NodeName + ": " + failure, false
}

// lastBootError returns the end of a sentence, or "" if no cause has been seen.
func (m *Manager) lastBootError(vm report.Object) string {
	if cause := m.bootErrors[vm]; cause != "" {
		return ": " + cause
	}
	return ""
}
