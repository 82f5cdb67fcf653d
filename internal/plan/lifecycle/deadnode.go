package lifecycle

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// RunningWhenNodeDied returns the VMIs that were running on a node when it died. The node may have been deleted since.
func RunningWhenNodeDied(s *cluster.Snapshot, node string) []*cluster.VMI {
	died := earliestTimeOfDeath(s, node)
	return cluster.Filter(s.VMIsOn(node), func(vmi *cluster.VMI) bool {
		if !vmi.IsFinal() {
			return true
		}
		if vmi.Status.Phase != virtv1.Failed || kubeletSawItEnd(s, vmi, node) {
			return false
		}
		failedAt := endedAt(vmi)
		return failedAt.IsZero() || !failedAt.Before(died)
	})
}

// earliestTimeOfDeath returns the moment from which a guest's failure is blamed on the death of its node.
func earliestTimeOfDeath(s *cluster.Snapshot, name string) time.Time {
	// A node is called unreachable some 50 s after it has died, and someone may have deleted its pods in between.
	const unnoticed = time.Minute
	if node := s.Node(name); node != nil && !cluster.UnreachableSince(node).IsZero() {
		return cluster.UnreachableSince(node).Add(-unnoticed)
	}
	return s.Now.Add(-lossWindow)
}

// kubeletSawItEnd reports whether a VMI's launcher on a node ended with nobody removing it. Only the kubelet reports
// that, so the node has outlived the guest.
func kubeletSawItEnd(s *cluster.Snapshot, vmi *cluster.VMI, node string) bool {
	return slices.ContainsFunc(s.PodsOf(vmi.UID), func(pod *corev1.Pod) bool {
		removed := cluster.Terminating(pod) || cluster.PodCondition(pod, corev1.DisruptionTarget) != nil
		return pod.Spec.NodeName == node && cluster.Finished(pod) && !removed
	})
}

// AfterPodLoss says what will become of a guest whose launcher is deleted from under it. Either the VM or the VMI may
// be nil.
func AfterPodLoss(vm *cluster.VM, vmi *cluster.VMI) string {
	strategy := RunStrategy(vm)
	switch {
	case IsReplica(vmi):
		return "its replica set will replace it"
	case vm == nil:
		return "it has no VirtualMachine, and will be lost"
	case WhyNeverStartable(vm, vmi) == "" && HostDisk(vm, vmi) != "":
		return "its hostDisk is a file on this node: recover keeps it off until the node is back"
	case strategy == virtv1.RunStrategyAlways || strategy == virtv1.RunStrategyRerunOnFailure:
		return fmt.Sprintf("run strategy %s: it will come back by itself once its pod is gone", strategy)
	case strategy == virtv1.RunStrategyManual:
		return "run strategy Manual: it will stay off until someone starts it, as recover does"
	}
	return fmt.Sprintf("run strategy %s: it will stay off", strategy)
}
