package launcher

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// SourceGrace is how long a launcher may outlive its part in a migration.
const SourceGrace = 30 * time.Second

// leftBehind reports whether a launcher of a running VMI is alive, although it neither runs the guest nor is
// receiving it.
func leftBehind(s *cluster.Snapshot, vmi *cluster.VMI, pod *corev1.Pod) bool {
	if cluster.Finished(pod) || !vmi.IsRunning() {
		return false
	}
	if runsGuest := pod == s.Launcher(vmi); runsGuest {
		return false
	}
	migration := s.ActiveMigration(vmi)
	receivesGuest := migration != nil && s.TargetPod(vmi, migration) == pod
	return !receivesGuest
}

// Lingers reports whether a launcher has been alive without its guest for longer than a grace period. That
// is counted from the latest of its creation, its deletion, and the end of the migration that it took part in.
func Lingers(s *cluster.Snapshot, vmi *cluster.VMI, pod *corev1.Pod, grace time.Duration) bool {
	if !leftBehind(s, vmi, pod) {
		return false
	}
	times := []time.Time{pod.CreationTimestamp.Time}
	if pod.DeletionTimestamp != nil {
		times = append(times, pod.DeletionTimestamp.Time)
	}
	if state := vmi.Status.MigrationState; involvesNode(state, pod.Spec.NodeName) {
		if state.EndTimestamp == nil {
			return false
		}
		times = append(times, state.EndTimestamp.Time)
	}
	since := slices.MaxFunc(times, time.Time.Compare)
	return s.Now.Sub(since) > grace
}

// involvesNode reports whether a node is the source or the target of a migration. state may be nil.
func involvesNode(state *virtv1.VirtualMachineInstanceMigrationState, node string) bool {
	if state == nil || node == "" {
		return false
	}
	return node == state.SourceNode || node == state.TargetNode
}

// Exiting returns the launchers that a migration has left behind, and that are about to end by themselves: a source
// whose guest has moved, or the target of a copy that has failed. Each outlives its guest by some 8 s.
func Exiting(s *cluster.Snapshot) []*corev1.Pod {
	var pods []*corev1.Pod
	for _, vmi := range s.VMIs {
		pods = append(pods, ExitingOf(s, vmi)...)
	}
	return pods
}

// ExitingOf returns one VMI's launchers that a migration has left behind within the last SourceGrace.
func ExitingOf(s *cluster.Snapshot, vmi *cluster.VMI) []*corev1.Pod {
	pods := s.PodsOf(vmi.UID)
	if len(pods) < 2 {
		return nil
	}
	return cluster.Filter(pods, func(pod *corev1.Pod) bool {
		return leftBehind(s, vmi, pod) && !Lingers(s, vmi, pod, SourceGrace)
	})
}

// DescribeNotFinalized returns the message for a VMI that is on its target node, though its migration has yet
// to complete.
func DescribeNotFinalized(vmi *cluster.VMI) string {
	return "it has moved to " + vmi.Status.NodeName + "; waiting for the virt-handler there to complete the migration"
}

// NoGuestAtEitherEnd reports whether the source pod of a migration has ended, and no guest has been seen on its target.
func NoGuestAtEitherEnd(s *cluster.Snapshot, vmi *cluster.VMI) bool {
	if !vmi.IsRunning() || !cluster.MigrationInProgress(vmi) {
		return false
	}
	if arrived := vmi.Status.MigrationState.TargetNode == vmi.Status.NodeName; arrived {
		return false
	}
	source := s.Launcher(vmi)
	return source == nil || cluster.GuestContainerEnded(source)
}

// DescribeNoGuest returns the message for a migrating VMI whose source pod has ended before its guest has arrived.
func DescribeNoGuest(vmi *cluster.VMI) string {
	const format = "no guest is known to run at either end of its migration: " +
		"its pod on %s has ended, and it has not arrived on %s. " +
		"If it has died, KubeVirt takes about a minute to notice"
	return fmt.Sprintf(format, vmi.Status.NodeName, vmi.Status.MigrationState.TargetNode)
}

// WhyNotEnded explains a launcher that is still alive after its guest has migrated away. alarm is set if the
// guest may still run there after SourceGrace, or after the stall timeout if that is less.
func WhyNotEnded(
	s *cluster.Snapshot, vmi *cluster.VMI, pod *corev1.Pod, stallTimeout time.Duration,
) (why report.Why, alarm bool) {
	grace := SourceGrace
	if stallTimeout > 0 {
		grace = min(grace, stallTimeout)
	}
	why = report.Why{
		Reason:   report.ReasonLeaving,
		Message:  fmt.Sprintf("it runs on %s, but its pod %s has not ended", vmi.Status.NodeName, pod.Name),
		Remedies: remedy.List(remedy.KubectlDescribe("pod", pod.Namespace, pod.Name)),
	}
	sidecars, guestMayRun := runningContainers(pod)
	switch {
	case cluster.MigrationFinalizing(vmi):
		why.Message = DescribeNotFinalized(vmi)
	case !guestMayRun && len(sidecars) > 0:
		why.Message += ": only the sidecar " + strings.Join(sidecars, ", ") + " is left in it"
	case guestMayRun && Lingers(s, vmi, pod, grace):
		why.Reason = report.ReasonSecondLauncher
		alarm = true
		why.Message = fmt.Sprintf("it runs on %s, but its pod %s on %s has not ended either: "+
			"a second copy of the guest may be writing to its disks",
			vmi.Status.NodeName, pod.Name, pod.Spec.NodeName)
		readLogs := remedy.Advise("see whether the guest still runs there").
			Kubectl("logs", pod.Name, "-n", pod.Namespace, "-c", cluster.GuestContainer)
		why.Remedies = remedy.List(readLogs)
	}
	return why, alarm
}

// runningContainers names the sidecars that run in a launcher, and reports whether the guest's container
// may. If that has no status, it may unless the pod is Pending.
func runningContainers(pod *corev1.Pod) (sidecars []string, guestMayRun bool) {
	guestMayRun = pod.Status.Phase != corev1.PodPending
	for _, c := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if c.Name == cluster.GuestContainer {
			guestMayRun = c.State.Running != nil
		} else if c.State.Running != nil {
			sidecars = append(sidecars, c.Name)
		}
	}
	return sidecars, guestMayRun
}
