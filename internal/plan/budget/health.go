package budget

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// unreadyTimeout is how long a pod may be unready before it is no longer expected to become Ready.
const unreadyTimeout = 5 * time.Minute

// podHealth is what can be expected of a pod.
type podHealth int

const (
	podReady podHealth = iota
	// podStarting may yet become Ready.
	podStarting
	// podStandby runs, but stays unready while another pod is the leader.
	podStandby
	// podBroken crashes, fits no node, or has been unready for long.
	podBroken
	// podGone is terminating, will have left with an earlier node for good, or is about to lose its guest.
	podGone
)

// healthOf classifies a pod. It never returns podStandby, which takes all the budget's pods to tell.
func (e *evaluation) healthOf(pod *corev1.Pod) podHealth {
	if e.isGone(pod) {
		return podGone
	}
	if cluster.Ready(pod) {
		if _, justEvicted := e.pdb.Status.DisruptedPods[pod.Name]; justEvicted {
			return podStarting // It stands for its replacement.
		}
		return podReady
	}
	if e.isBroken(pod) {
		return podBroken
	}
	return podStarting
}

// isGone reports whether a pod is terminating, is lost with an earlier node, or is a launcher that
// is about to lose its guest.
func (e *evaluation) isGone(pod *corev1.Pod) bool {
	if cluster.Terminating(pod) || e.lostWithEarlierNode(pod) {
		return true
	}
	return cluster.IsLauncher(pod) && e.snapshot.IsLosingGuest(pod)
}

// isBroken reports whether an unready pod crashes, fits no node, or has been unready for too long.
func (e *evaluation) isBroken(pod *corev1.Pod) bool {
	if e.isCrashing(pod) {
		return true
	}
	if pod.Spec.NodeName == "" && !e.drain.Fits(pod) {
		return true
	}
	unreadyTooLong := e.snapshot.Now.Sub(readinessChangedAt(pod)) > unreadyTimeout
	return unreadyTooLong && !e.isReplacement(pod)
}

// lostWithEarlierNode reports whether a pod leaves another node of the run, with no replacement,
// no later than the first of this node's pods under the budget.
func (e *evaluation) lostWithEarlierNode(pod *corev1.Pod) bool {
	order, lost := e.drain.lostAt(pod)
	if !lost {
		return false
	}
	leavesEarlier := func(d Departure) bool { return d.Order < order }
	return !slices.ContainsFunc(e.leaving, leavesEarlier)
}

// isCrashing reports whether a container of a pod cannot start, or is in a crash loop. It recognises
// the loop even in the moments when the container runs.
func (e *evaluation) isCrashing(pod *corev1.Pod) bool {
	const crashLoopRestarts = 3
	if cluster.FailingContainer(pod) != nil {
		return true
	}
	return slices.ContainsFunc(pod.Status.ContainerStatuses, func(status corev1.ContainerStatus) bool {
		if status.Ready || status.RestartCount < crashLoopRestarts {
			return false
		}
		lastCrash := status.LastTerminationState.Terminated
		return lastCrash != nil && e.snapshot.Now.Sub(lastCrash.FinishedAt.Time) < 2*unreadyTimeout
	})
}

// readinessChangedAt returns when a pod's Ready condition last changed, or else when the pod was created.
func readinessChangedAt(pod *corev1.Pod) time.Time {
	condition := cluster.PodCondition(pod, corev1.PodReady)
	if condition == nil || condition.LastTransitionTime.IsZero() {
		return pod.CreationTimestamp.Time
	}
	return condition.LastTransitionTime.Time
}

// isReplacement reports whether a pod on another node was created during this maintenance. Such
// a pod is waited for however slowly it starts.
func (e *evaluation) isReplacement(pod *corev1.Pod) bool {
	if e.drain.Since.IsZero() || pod.Spec.NodeName == e.drain.Node {
		return false
	}
	// Timestamps have whole seconds, and the first eviction follows the cordon at once.
	began := e.drain.Since.Truncate(time.Second)
	if pod.CreationTimestamp.Time.Equal(began) {
		return !readinessChangedAt(pod).Before(began)
	}
	return pod.CreationTimestamp.After(began)
}

// podsThatAre returns the budget's pods of one health.
func (e *evaluation) podsThatAre(health podHealth) []*corev1.Pod {
	return cluster.Filter(e.pods, func(pod *corev1.Pod) bool { return e.health[pod] == health })
}

func (e *evaluation) isReadyOrStarting(pod *corev1.Pod) bool {
	return e.health[pod] == podReady || e.health[pod] == podStarting
}
