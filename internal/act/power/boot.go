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

// Booting says what keeps a VM from running that KubeVirt has been asked to start, or starts by itself.
func (m *Manager) Booting(ctx context.Context, s *cluster.Snapshot, vm *cluster.VM) reconcile.Wait {
	ref := reconcile.Ref(report.KindVM, vm)
	wait := waitingToRun(ref)
	problem, unschedulable := m.bootProblem(ctx, s, vm)
	if failures := vm.Status.StartFailure; problem == "" && failures != nil && failures.ConsecutiveFailCount > 0 {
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

// bootProblem looks at each stage of a boot in turn: the VMI, its pod, and the guest. It is "" if none is
// known to fail.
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
	complaint := cluster.SyncFailure(vmi)
	if launcher.Routine(complaint) {
		complaint = ""
	}
	pod := s.Launcher(vmi)
	if pod == nil {
		if failure := cmp.Or(launcher.Overdue(s, events, vmi), complaint); failure != "" {
			return "its new pod cannot be created: " + failure, false
		}
		return "", false
	}
	if cause := launcher.NotStarted(s, pod, events); cause.Text != "" {
		return "its new pod " + cause.Text, cause.Unschedulable
	}
	if !vmi.IsScheduled() {
		return "", false
	}
	failure := cmp.Or(complaint, launcher.Overdue(s, events, vmi))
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
