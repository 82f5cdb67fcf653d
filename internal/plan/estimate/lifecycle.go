package estimate

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

const (
	assumedBoot, assumedPodStart = 30.0, 10.0
	// podStop is for a program that heeds SIGTERM. One that does not takes its whole grace period.
	podStop = 1.0
	// podRate is how many pods a second kube-controller-manager's default rate limit lets it replace.
	podRate = 20.0
	// longestStart tells a start from a wait for a node, or from a later change of readiness.
	longestStart = 10 * time.Minute
)

// Overhead is the reading of the cluster, the cordon and the last check.
func Overhead() Range { return Range{0.5, 0.2, 5} }

func tookToStart(created, started time.Time, assumed float64) Range {
	if took := started.Sub(created); !created.IsZero() && took >= 0 && took <= longestStart {
		const unseen = 0.5
		return About(max(took.Seconds(), unseen))
	}
	return Guess(assumed)
}

// Boot is what a VMI, which may be nil, took until it ran. The guest's own start comes on top of that.
func Boot(vmi *cluster.VMI) Range {
	if vmi != nil {
		for _, t := range vmi.Status.PhaseTransitionTimestamps {
			if t.Phase == virtv1.Running {
				return tookToStart(vmi.CreationTimestamp.Time, t.PhaseTransitionTimestamp.Time, assumedBoot)
			}
		}
	}
	return Guess(assumedBoot)
}

// Shutdown leaves no trace to learn from. It is taken to be as quick as the boot, and at worst to use the
// whole grace period.
func Shutdown(vmi *cluster.VMI) Range {
	grace := cluster.GracePeriod(vmi).Seconds()
	boot := Boot(vmi)
	return Range{min(boot[likely], grace), min(boot[best], grace), grace}
}

// PodStart is what a pod took until it was Ready, and so what its replacement will take.
func PodStart(pod *corev1.Pod) Range {
	if cluster.Ready(pod) {
		return tookToStart(pod.CreationTimestamp.Time,
			cluster.PodCondition(pod, corev1.PodReady).LastTransitionTime.Time, assumedPodStart)
	}
	return Guess(assumedPodStart)
}

// PodStop is the time from a pod's eviction until it is gone. A grace period that is not nil overrides its own.
func PodStop(pod *corev1.Pod, grace *int64) Range {
	limit := float64(ptr.Deref(grace,
		ptr.Deref(pod.Spec.TerminationGracePeriodSeconds, corev1.DefaultTerminationGracePeriodSeconds)))
	return Range{min(podStop, limit), 0, limit}
}

// Evictions is the least time in which the control plane gets through a number of pods.
func Evictions(pods int) Range { return About(float64(pods) / podRate) }
