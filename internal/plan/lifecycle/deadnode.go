package lifecycle

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// RunningWhenNodeDied returns the VMIs that were running on a node when it died, whether or not it has been
// deleted since.
func RunningWhenNodeDied(s *cluster.Snapshot, name string) []*cluster.VMI {
	// A node is called unreachable some 50 s after it has died, and someone may have deleted its pods in between.
	const unnoticed = time.Minute
	died := s.Now.Add(-lossWindow)
	if node := s.Node(name); node != nil && !cluster.UnreachableSince(node).IsZero() {
		died = cluster.UnreachableSince(node).Add(-unnoticed)
	}
	return cluster.Filter(s.VMIsOn(name), func(vmi *cluster.VMI) bool {
		if !vmi.IsFinal() {
			return true
		}
		// A kubelet that has seen a launcher end has outlived its guest.
		endedBefore := slices.ContainsFunc(s.PodsOf(vmi.UID), func(pod *corev1.Pod) bool {
			removed := cluster.Terminating(pod) || cluster.PodCondition(pod, corev1.DisruptionTarget) != nil
			return pod.Spec.NodeName == name && cluster.Finished(pod) && !removed
		})
		failedAt := endedAt(vmi)
		return vmi.Status.Phase == virtv1.Failed && !endedBefore && (failedAt.IsZero() || !failedAt.Before(died))
	})
}

// AfterPodLoss says what KubeVirt will try for a VM whose launcher is deleted from under it.
func AfterPodLoss(vm *cluster.VM, vmi *cluster.VMI) string {
	strategy := RunStrategy(vm)
	switch {
	case IsReplica(vmi):
		return "its replica set will replace it"
	case vm == nil:
		return "it has no VirtualMachine, and will be lost"
	case WhyNeverStartable(vm, vmi) == "" && HostDisk(vm, vmi) != "":
		return "its hostDisk is a file on this node: recover keeps it off until the node is back"
	case strategy == virtv1.RunStrategyAlways, strategy == virtv1.RunStrategyRerunOnFailure:
		return fmt.Sprintf("run strategy %s: it will come back by itself once its pod is gone", strategy)
	case strategy == virtv1.RunStrategyManual:
		return "run strategy Manual: it will stay off until someone starts it, as recover does"
	default:
		return fmt.Sprintf("run strategy %s: it will stay off", strategy)
	}
}
