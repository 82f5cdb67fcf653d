package launcher

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// usualStartTime is how long a pod gets before its Events are worth a request.
const usualStartTime = 3 * time.Second

// Cause is why a pod has not started. The zero value means that nothing is known to be wrong.
type Cause struct {
	// Text completes "its pod ...".
	Text string
	// Stuck is set if waiting is unlikely to help, and not for a pod that is merely slow.
	Stuck bool
	// Unschedulable is set if no node will take it.
	Unschedulable bool
}

// WhyNotStarted says why a launcher has not started. If it is not stuck itself, the cause may be the pod that
// is to attach its hot-plugged volumes.
func WhyNotStarted(s *cluster.Snapshot, launcher *corev1.Pod, events EventSource) Cause {
	cause := diagnosePod(s, launcher, events)
	if cause.Stuck {
		return cause
	}
	for _, attachment := range s.PodsOf(launcher.UID) {
		if attachment.Status.Phase != corev1.PodPending {
			continue
		}
		if other := diagnosePod(s, attachment, events); other.Stuck {
			return Cause{Text: "waits for " + attachment.Name + ", which " + other.Text, Stuck: true}
		}
	}
	return cause
}

// diagnosePod says why one pod has not started: from its status or, once it has been slow to start on
// its node, from its Events.
func diagnosePod(s *cluster.Snapshot, pod *corev1.Pod, events EventSource) Cause {
	if message, unschedulable := cluster.Unschedulable(pod); unschedulable {
		preempting := pod.Status.NominatedNodeName != ""
		awaitsVolume := strings.Contains(message, "unbound immediate PersistentVolumeClaims")
		if preempting || awaitsVolume {
			return Cause{Text: "waits to be scheduled: " + message}
		}
		return Cause{Text: "cannot be scheduled: " + message, Stuck: true, Unschedulable: true}
	}
	if pod.Status.Phase == corev1.PodFailed && pod.Status.Reason != "" {
		return cannotStart(pod, pod.Status.Reason, pod.Status.Message)
	}
	if waiting := cluster.FailingContainer(pod); waiting != nil {
		return cannotStart(pod, waiting.Reason, waiting.Message)
	}
	startingOnNode := pod.Spec.NodeName != "" && pod.Status.Phase == corev1.PodPending
	if !startingOnNode || s.Now.Sub(pod.CreationTimestamp.Time) < usualStartTime {
		return Cause{}
	}
	return diagnoseFromEvents(pod, events(pod))
}

// diagnoseFromEvents goes by a starting pod's last warning, unless the kubelet has reported progress since.
func diagnoseFromEvents(pod *corev1.Pod, events []corev1.Event) Cause {
	last := latestEvent(events, func(e *corev1.Event) bool { return blocksStart(e) || showsProgress(e) })
	switch {
	case last == nil:
		return Cause{}
	case last.Type == corev1.EventTypeWarning:
		return cannotStart(pod, last.Reason, last.Message)
	case last.Reason == "Pulling":
		return Cause{Text: "is starting on " + pod.Spec.NodeName + ": " + last.Message}
	default:
		return Cause{}
	}
}

// blocksStart reports whether an Event is a warning that can keep a scheduled pod from starting.
func blocksStart(e *corev1.Event) bool {
	harmless := []string{"FailedScheduling", "DNSConfigForming", "FailedToRetrieveImagePullSecret"}
	return e.Type == corev1.EventTypeWarning && !slices.Contains(harmless, e.Reason)
}

// showsProgress reports whether an Event is a step in a pod's start. What the network plugin reports
// between one failed sandbox and the next is not.
func showsProgress(e *corev1.Event) bool {
	return slices.Contains([]string{"SuccessfulAttachVolume", "Pulling", "Pulled", "Created", "Started"}, e.Reason)
}

// cannotStart returns the cause for a pod that is stuck on its node.
func cannotStart(pod *corev1.Pod, reason, message string) Cause {
	return Cause{Text: "cannot start on " + pod.Spec.NodeName + ": " + joinWithColons(reason, message), Stuck: true}
}

// BootFails reports whether a VM that is to run shows a failure to boot: in its own status, in its VMI's or
// in its launcher's.
func BootFails(s *cluster.Snapshot, vm *cluster.VM) bool {
	if failures := vm.Status.StartFailure; failures != nil && failures.ConsecutiveFailCount > 0 {
		return true
	}
	vmi := s.VMIs.Get(vm.Namespace, vm.Name)
	if vmi == nil {
		return cluster.StartRefusal(vm) != ""
	}
	complaint := cluster.SyncFailure(vmi)
	syncFails := complaint != "" && !IsRoutineWarning(complaint)
	if vmi.IsFinal() || syncFails {
		return true
	}
	pod := s.Launcher(vmi)
	if pod == nil {
		return false
	}
	_, unschedulable := cluster.Unschedulable(pod)
	return unschedulable || cluster.FailingContainer(pod) != nil
}
