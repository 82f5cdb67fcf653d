package launcher

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// SourceGrace is how long a launcher may outlive its part in a migration.
const SourceGrace = 30 * time.Second

// leftBehind reports whether a launcher of a running VMI is alive, although it neither runs the guest nor is
// receiving it.
func leftBehind(s *cluster.Snapshot, vmi *cluster.VMI, pod *corev1.Pod) bool {
	if cluster.Finished(pod) || !vmi.IsRunning() || pod == s.Launcher(vmi) {
		return false
	}
	m := s.ActiveMigration(vmi)
	return m == nil || s.TargetPod(vmi, m) != pod
}

// Lingers reports whether a launcher has been left behind for longer than a grace.
func Lingers(s *cluster.Snapshot, vmi *cluster.VMI, pod *corev1.Pod, grace time.Duration) bool {
	if !leftBehind(s, vmi, pod) {
		return false
	}
	since := []time.Time{pod.CreationTimestamp.Time, ptr.Deref(pod.DeletionTimestamp, metav1.Time{}).Time}
	state := vmi.Status.MigrationState
	node := pod.Spec.NodeName
	if state != nil && node != "" && (node == state.SourceNode || node == state.TargetNode) {
		if state.EndTimestamp == nil {
			return false
		}
		since = append(since, state.EndTimestamp.Time)
	}
	return s.Now.Sub(slices.MaxFunc(since, time.Time.Compare)) > grace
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

// ExitingOf is Exiting for one VMI.
func ExitingOf(s *cluster.Snapshot, vmi *cluster.VMI) []*corev1.Pod {
	pods := s.PodsOf(vmi.UID)
	if len(pods) < 2 {
		return nil
	}
	return cluster.Filter(pods, func(pod *corev1.Pod) bool {
		return leftBehind(s, vmi, pod) && !Lingers(s, vmi, pod, SourceGrace)
	})
}

// NotFinalized describes a VMI that names the target of a migration which has yet to complete.
func NotFinalized(vmi *cluster.VMI) string {
	return "it has moved to " + vmi.Status.NodeName + "; waiting for the virt-handler there to complete the migration"
}

// NoGuestAtEitherEnd reports whether the source pod of a migration has ended, and no guest has been seen on its target.
func NoGuestAtEitherEnd(s *cluster.Snapshot, vmi *cluster.VMI) bool {
	if !vmi.IsRunning() || !cluster.InTransit(vmi) || vmi.Status.MigrationState.TargetNode == vmi.Status.NodeName {
		return false
	}
	source := s.Launcher(vmi)
	return source == nil || cluster.GuestContainerEnded(source)
}

// DescribeNoGuest words that.
func DescribeNoGuest(vmi *cluster.VMI) string {
	return fmt.Sprintf("no guest is known to run at either end of its migration: "+
		"its pod on %s has ended, and it has not "+
		"arrived on %s. If it has died, KubeVirt takes about a minute to notice", vmi.Status.NodeName,
		vmi.Status.MigrationState.TargetNode)
}

// NotEnded explains a launcher that its guest has left. It raises the alarm if the
// guest may still run there after SourceGrace, or after the stall timeout if that is less.
func NotEnded(
	s *cluster.Snapshot, vmi *cluster.VMI, pod *corev1.Pod, stallTimeout time.Duration,
) (why report.Why, alarm bool) {
	grace := SourceGrace
	if stallTimeout > 0 {
		grace = min(grace, stallTimeout)
	}
	why = report.Why{
		Reason:   report.ReasonLeaving,
		Message:  fmt.Sprintf("it runs on %s, but its pod %s has not ended", vmi.Status.NodeName, pod.Name),
		Remedies: remedy.Of(remedy.Describe("pod", pod.Namespace, pod.Name)),
	}
	sidecars, guest := running(pod)
	switch {
	case cluster.Finalizing(vmi):
		why.Message = NotFinalized(vmi)
	case !guest && len(sidecars) > 0:
		why.Message += ": only the sidecar " + strings.Join(sidecars, ", ") + " is left in it"
	case guest && Lingers(s, vmi, pod, grace):
		why.Reason = report.ReasonSecondLauncher
		alarm = true
		why.Message = fmt.Sprintf("it runs on %s, but its pod %s on %s has not ended either: "+
			"a second copy of the guest may be writing to its disks",
			vmi.Status.NodeName, pod.Name, pod.Spec.NodeName)
		why.Remedies = remedy.Of(remedy.Say("see whether the guest still runs there").
			Kubectl("logs", pod.Name, "-n", pod.Namespace, "-c", cluster.GuestContainer))
	}
	return why, alarm
}

// running names the sidecars that run, and reports whether the guest's container may.
func running(pod *corev1.Pod) (sidecars []string, guest bool) {
	guest = pod.Status.Phase != corev1.PodPending
	for _, c := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if c.Name == cluster.GuestContainer {
			guest = c.State.Running != nil
		} else if c.State.Running != nil {
			sidecars = append(sidecars, c.Name)
		}
	}
	return sidecars, guest
}
