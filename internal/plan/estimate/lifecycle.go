package estimate

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

const (
	// assumedBoot and assumedPodStart are the seconds to expect where nothing has been measured.
	assumedBoot     = 30.0
	assumedPodStart = 10.0
	// usualPodStop is for a program that heeds SIGTERM. One that does not takes its whole grace period.
	usualPodStop = 1.0
	// podsPerSecond is how many pods a second kube-controller-manager's default rate limit lets it replace.
	podsPerSecond = 20.0
	// longestStart tells a start from a wait for a node, or from a later change of readiness.
	longestStart = 10 * time.Minute
)

// Overhead is the time that every drain takes for reading the cluster, the cordon and the last check.
func Overhead() Range { return Range{likely: 0.5, best: 0.2, worst: 5} }

// startDuration returns the time from an object's creation until it started. If that is unknown or
// implausible, it returns a guess of some seconds.
func startDuration(created, started time.Time, assumedSeconds float64) Range {
	took := started.Sub(created)
	plausible := took >= 0 && took <= longestStart
	if created.IsZero() || !plausible {
		return Guess(assumedSeconds)
	}
	return About(max(took.Seconds(), underOneSecond))
}

// Boot is what a VMI, which may be nil, took until it ran. The guest's own start comes on top of that.
func Boot(vmi *cluster.VMI) Range {
	if vmi == nil {
		return Guess(assumedBoot)
	}
	for _, t := range vmi.Status.PhaseTransitionTimestamps {
		if t.Phase == virtv1.Running {
			return startDuration(vmi.CreationTimestamp.Time, t.PhaseTransitionTimestamp.Time, assumedBoot)
		}
	}
	return Guess(assumedBoot)
}

// Shutdown is how long a guest takes to shut down. That leaves no trace to learn from, so it is taken to be
// as quick as the boot, and at worst to use the whole grace period.
func Shutdown(vmi *cluster.VMI) Range {
	grace := cluster.GracePeriod(vmi).Seconds()
	boot := Boot(vmi)
	return Range{likely: min(boot[likely], grace), best: min(boot[best], grace), worst: grace}
}

// PodStart is what a pod took until it was Ready, and so what its replacement will take.
func PodStart(pod *corev1.Pod) Range {
	if !cluster.Ready(pod) {
		return Guess(assumedPodStart)
	}
	readyAt := cluster.PodCondition(pod, corev1.PodReady).LastTransitionTime.Time
	return startDuration(pod.CreationTimestamp.Time, readyAt, assumedPodStart)
}

// PodStop is the time from a pod's eviction until it is gone. A grace period that is not nil overrides its own.
func PodStop(pod *corev1.Pod, grace *int64) Range {
	ownGrace := ptr.Deref(pod.Spec.TerminationGracePeriodSeconds, corev1.DefaultTerminationGracePeriodSeconds)
	limit := float64(ptr.Deref(grace, ownGrace))
	return Range{likely: min(usualPodStop, limit), best: 0, worst: limit}
}

// Evictions is the least time in which the control plane gets through a number of pods.
func Evictions(pods int) Range { return About(float64(pods) / podsPerSecond) }
