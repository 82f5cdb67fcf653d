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

// EventSource returns the Events of an object. Each call may be a request to the API server.
type EventSource func(cluster.Object) []corev1.Event

// NoEvents is the EventSource for a diagnosis from status alone.
func NoEvents(cluster.Object) []corev1.Event { return nil }

// LatestFailure returns the latest failure that KubeVirt has reported of some objects
// since a time, or "". That is all there is to go by when no pod is at fault.
func LatestFailure(since metav1.Time, events EventSource, objects ...cluster.Object) string {
	return lastWarning(since, events, objects, func(e *corev1.Event) bool {
		return strings.HasPrefix(e.Reason, "Failed") || e.Reason == virtv1.SyncFailed.String()
	})
}

// LatestWarning returns the latest warning of any kind about some objects since a time, or "". It may have
// nothing to do with what has gone wrong.
func LatestWarning(since metav1.Time, events EventSource, objects ...cluster.Object) string {
	return lastWarning(since, events, objects, func(*corev1.Event) bool { return true })
}

// FailureIfOverdue returns the latest failure that KubeVirt has reported of some objects since the first was
// created, or "". It reads no Events while that object is only a few seconds old.
func FailureIfOverdue(s *cluster.Snapshot, events EventSource, objects ...cluster.Object) string {
	created := objects[0].GetCreationTimestamp()
	if s.Now.Sub(created.Time) < usualStartTime {
		return ""
	}
	return LatestFailure(created, events, objects...)
}

// lastWarning returns the reason and message of the latest wanted warning about some objects since a
// time, or "". It ignores those that healthy guests cause too.
func lastWarning(
	since metav1.Time, events EventSource, objects []cluster.Object, wanted func(*corev1.Event) bool,
) string {
	var all []corev1.Event
	for _, o := range objects {
		all = append(all, events(o)...)
	}
	last := latestEvent(all, func(e *corev1.Event) bool {
		if e.Type != corev1.EventTypeWarning || lastSeen(e).Before(since.Time) {
			return false
		}
		return wanted(e) && !IsRoutineWarning(e.Message)
	})
	if last == nil {
		return ""
	}
	return joinWithColons(last.Reason, last.Message)
}

// IsRoutineWarning reports whether a warning of virt-handler's is one that healthy migrations and boots cause too:
// a launcher has yet to open its socket, or has just closed it.
func IsRoutineWarning(message string) bool {
	return strings.Contains(message, "No command socket found") ||
		strings.Contains(message, "the client connection is closing")
}

// joinWithColons joins the parts that are not empty.
func joinWithColons(parts ...string) string {
	parts = slices.DeleteFunc(parts, func(part string) bool { return part == "" })
	return strings.Join(parts, ": ")
}

// latestEvent returns the most recent of the wanted Events, or nil.
func latestEvent(events []corev1.Event, wanted func(*corev1.Event) bool) *corev1.Event {
	var latest *corev1.Event
	for i := range events {
		e := &events[i]
		if !wanted(e) {
			continue
		}
		if latest == nil || compareEvents(e, latest) >= 0 {
			latest = e
		}
	}
	return latest
}

// compareEvents sorts Events from the oldest. Their times have no fractions, so within one second it goes
// by the order of writing.
func compareEvents(a, b *corev1.Event) int {
	// Without versions it is a tie.
	byVersion, _ := resourceversion.CompareResourceVersion(a.ResourceVersion, b.ResourceVersion)
	return cmp.Or(lastSeen(a).Compare(lastSeen(b)), byVersion)
}

// lastSeen returns when an Event last happened, from whichever field its source has set.
func lastSeen(e *corev1.Event) time.Time {
	if e.Series != nil {
		return e.Series.LastObservedTime.Time
	}
	return cmp.Or(e.LastTimestamp.Time, e.EventTime.Time, e.CreationTimestamp.Time)
}
