package launcher

import (
	"cmp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// EventSource returns the Events of an object, which takes a request.
type EventSource func(cluster.Object) []corev1.Event

// NoEvents is the EventSource for a diagnosis from status alone.
func NoEvents(cluster.Object) []corev1.Event { return nil }

// usualStart is how long a pod gets before its Events are worth a request.
const usualStart = 3 * time.Second

// Cause is why a pod has not started. The zero value means that nothing is known to be wrong.
type Cause struct {
	// Text completes "its pod ...".
	Text string
	// Stuck is set if waiting is unlikely to help, and not for a pod that is merely slow.
	Stuck bool
	// Unschedulable is set if no node will take it.
	Unschedulable bool
}

// NotStarted diagnoses a launcher, and then the pod that is to attach its hotplugged volumes.
func NotStarted(s *cluster.Snapshot, launcher *corev1.Pod, events EventSource) Cause {
	cause := notStarted(s, launcher, events)
	for _, attachment := range s.PodsOf(launcher.UID) {
		if !cause.Stuck && attachment.Status.Phase == corev1.PodPending {
			if other := notStarted(s, attachment, events); other.Stuck {
				cause = Cause{Text: "waits for " + attachment.Name + ", which " + other.Text, Stuck: true}
			}
		}
	}
	return cause
}

func notStarted(s *cluster.Snapshot, pod *corev1.Pod, events EventSource) Cause {
	cannotStart := func(parts ...string) Cause {
		return Cause{Text: "cannot start on " + pod.Spec.NodeName + ": " + sentence(parts...), Stuck: true}
	}
	if message, refused := cluster.Unschedulable(pod); refused {
		if pod.Status.NominatedNodeName != "" || strings.Contains(message, "unbound immediate PersistentVolumeClaims") {
			return Cause{Text: "waits to be scheduled: " + message}
		}
		return Cause{Text: "cannot be scheduled: " + message, Stuck: true, Unschedulable: true}
	}
	if status := &pod.Status; status.Phase == corev1.PodFailed && status.Reason != "" {
		return cannotStart(status.Reason, status.Message)
	}
	if waiting := cluster.Failing(pod); waiting != nil {
		return cannotStart(waiting.Reason, waiting.Message)
	}
	if pod.Spec.NodeName == "" || pod.Status.Phase != corev1.PodPending ||
		s.Now.Sub(pod.CreationTimestamp.Time) < usualStart {
		return Cause{}
	}
	// A warning stands until the kubelet reports a later step. What the network
	// plugin reports between one failed sandbox and the next is none.
	last := latest(events(pod), func(e *corev1.Event) bool {
		return e.Type == corev1.EventTypeWarning &&
			!slices.Contains([]string{"FailedScheduling", "DNSConfigForming", "FailedToRetrieveImagePullSecret"},
				e.Reason) ||
			slices.Contains([]string{"SuccessfulAttachVolume", "Pulling", "Pulled", "Created", "Started"}, e.Reason)
	})
	switch {
	case last == nil:
	case last.Type == corev1.EventTypeWarning:
		return cannotStart(last.Reason, last.Message)
	case last.Reason == "Pulling":
		return Cause{Text: "is starting on " + pod.Spec.NodeName + ": " + last.Message}
	}
	return Cause{}
}

// Failure returns the latest failure that KubeVirt has reported of some objects
// since a time, or "". That is all there is to go by when no pod is at fault.
func Failure(since metav1.Time, events EventSource, objects ...cluster.Object) string {
	return lastWarning(since, events, objects, func(e *corev1.Event) bool {
		return strings.HasPrefix(e.Reason, "Failed") || e.Reason == virtv1.SyncFailed.String()
	})
}

// AnyWarning is Failure for a warning of any kind, which may have nothing to do with the matter.
func AnyWarning(since metav1.Time, events EventSource, objects ...cluster.Object) string {
	return lastWarning(since, events, objects, func(*corev1.Event) bool { return true })
}

func lastWarning(
	since metav1.Time, events EventSource, objects []cluster.Object, wanted func(*corev1.Event) bool,
) string {
	var all []corev1.Event
	for _, o := range objects {
		all = append(all, events(o)...)
	}
	last := latest(all, func(e *corev1.Event) bool {
		return e.Type == corev1.EventTypeWarning && wanted(e) && !Routine(e.Message) && !lastSeen(e).Before(since.Time)
	})
	if last == nil {
		return ""
	}
	return sentence(last.Reason, last.Message)
}

// Routine reports whether a virt-handler's complaint is one that healthy migrations and boots draw too:
// a launcher has yet to open its socket, or has just closed it.
func Routine(complaint string) bool {
	return strings.Contains(complaint, "No command socket found") ||
		strings.Contains(complaint, "the client connection is closing")
}

// Overdue is Failure since the first of some objects was created, once that is longer ago than usual.
func Overdue(s *cluster.Snapshot, events EventSource, objects ...cluster.Object) string {
	since := objects[0].GetCreationTimestamp()
	if s.Now.Sub(since.Time) < usualStart {
		return ""
	}
	return Failure(since, events, objects...)
}

func sentence(parts ...string) string {
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), ": ")
}

func latest(events []corev1.Event, wanted func(*corev1.Event) bool) (last *corev1.Event) {
	for i := range events {
		if e := &events[i]; wanted(e) && (last == nil || later(e, last)) {
			last = e
		}
	}
	return last
}

// later goes by the order of writing within one second, since the times have no fractions.
func later(a, b *corev1.Event) bool {
	// Without versions it is a tie.
	written, _ := resourceversion.CompareResourceVersion(a.ResourceVersion, b.ResourceVersion)
	return cmp.Or(lastSeen(a).Compare(lastSeen(b)), written) >= 0
}

func lastSeen(e *corev1.Event) time.Time {
	if e.Series != nil {
		return e.Series.LastObservedTime.Time
	}
	return cmp.Or(e.LastTimestamp.Time, e.EventTime.Time, e.CreationTimestamp.Time)
}

// BootFails reports whether the objects of a VM that is to run show that its boot has met trouble.
func BootFails(s *cluster.Snapshot, vm *cluster.VM) bool {
	if failures := vm.Status.StartFailure; failures != nil && failures.ConsecutiveFailCount > 0 {
		return true
	}
	vmi := s.VMIs.Get(vm.Namespace, vm.Name)
	if vmi == nil {
		return cluster.StartRefusal(vm) != ""
	}
	complaint := cluster.SyncFailure(vmi)
	if vmi.IsFinal() || complaint != "" && !Routine(complaint) {
		return true
	}
	pod := s.Launcher(vmi)
	if pod == nil {
		return false
	}
	_, unschedulable := cluster.Unschedulable(pod)
	return unschedulable || cluster.Failing(pod) != nil
}
