package eviction

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// returns spots the pods that come back to a cordoned node as fast as they are evicted.
type returns struct {
	seen map[types.UID]arrival
	// evicted is, for each lineage, one more than the generation of its last evicted pod.
	evicted map[string]int
}

type arrival struct {
	lineage string
	// generation is how many evictions came before the pod in its lineage.
	generation int
}

// ForgetReturns is for a node that has been open for a while: pods that came then did not defy a cordon.
func (e *Evictor) ForgetReturns() {
	e.returns = returns{seen: map[types.UID]arrival{}, evicted: map[string]int{}}
}

// lineage is what a pod shares with its successors.
func lineage(pod *corev1.Pod) string {
	if len(pod.OwnerReferences) > 0 {
		return string(cmp.Or(cluster.ControllerUID(pod), pod.OwnerReferences[0].UID))
	}
	return pod.Namespace + "/" + cmp.Or(pod.GenerateName, pod.Name)
}

// Returned returns the new pods on the node that it is no use evicting.
func (e *Evictor) Returned(s *cluster.Snapshot) (returned []types.UID) {
	r := e.returns
	for uid := range e.evicted {
		if a, found := r.seen[uid]; found {
			r.evicted[a.lineage] = max(r.evicted[a.lineage], a.generation+1)
		}
	}
	for _, pod := range s.PodsOn(e.node) {
		if _, found := r.seen[pod.UID]; found || cluster.IsLauncher(pod) {
			continue
		}
		a := arrival{lineage: lineage(pod), generation: r.evicted[lineage(pod)]}
		r.seen[pod.UID] = a
		// Without the toleration it takes a second return to rule out chance.
		if s.Node(e.node).Spec.Unschedulable &&
			(a.generation >= 2 || a.generation == 1 && cluster.ToleratesCordon(pod)) {
			returned = append(returned, pod.UID)
		}
	}
	return returned
}
