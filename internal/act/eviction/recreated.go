package eviction

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// recreations spots the pods that are created again on a cordoned node as fast as they are evicted.
type recreations struct {
	seen map[types.UID]seenPod
	// evictions has, by workload, how many of its pods in a row have been evicted, each after the one before.
	evictions map[string]int
}

type seenPod struct {
	workload string
	// earlierEvictions is the workload's count of evictions when the pod was first seen.
	earlierEvictions int
}

func newRecreations() recreations {
	return recreations{seen: map[types.UID]seenPod{}, evictions: map[string]int{}}
}

// ForgetRecreatedPods makes TrackRecreatedPods start afresh. It is for a node that has been
// schedulable for a while: the pods that came then did not ignore a cordon.
func (e *Evictor) ForgetRecreatedPods() { e.recreations = newRecreations() }

// workloadOf returns a key that a pod shares with its replacements: its owner's UID, or else its name.
func workloadOf(pod *corev1.Pod) string {
	if len(pod.OwnerReferences) > 0 {
		return string(cmp.Or(cluster.ControllerUID(pod), pod.OwnerReferences[0].UID))
	}
	return pod.Namespace + "/" + cmp.Or(pod.GenerateName, pod.Name)
}

// TrackRecreatedPods returns the pods that have come to the cordoned node since the last call
// in place of evicted ones. It is no use evicting them, since the next would come too.
func (e *Evictor) TrackRecreatedPods(s *cluster.Snapshot) (returned []types.UID) {
	r := e.recreations
	for uid := range e.evicted {
		if pod, found := r.seen[uid]; found {
			r.evictions[pod.workload] = max(r.evictions[pod.workload], pod.earlierEvictions+1)
		}
	}
	for _, pod := range s.PodsOn(e.node) {
		if _, found := r.seen[pod.UID]; found || cluster.IsLauncher(pod) {
			continue
		}
		workload := workloadOf(pod)
		evictions := r.evictions[workload]
		r.seen[pod.UID] = seenPod{workload: workload, earlierEvictions: evictions}
		// Without the toleration it takes a second return to rule out chance.
		enough := 2
		if cluster.ToleratesCordon(pod) {
			enough = 1
		}
		if s.Node(e.node).Spec.Unschedulable && evictions >= enough {
			returned = append(returned, pod.UID)
		}
	}
	return returned
}
