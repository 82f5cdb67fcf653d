package fit

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// podIndex finds the snapshot's pods that a rule concerns without visiting them all. It knows each by its id, which is
// its position in the snapshot's list. The lists that it returns are shared.
//
// A move changes no id and no label, so a model and its clone share one index. A pod that has moved is added
// again, and may then also be listed for a port or a term that it no longer has.
type podIndex struct {
	snapshot  *cluster.Snapshot    // read only for its pods' namespaces and labels
	matches   cache[string, []int] // by the signature of a podTerm
	withPorts sets.Set[int]        // those that have host ports
	// Every VM that has ever migrated has an anti-affinity term, so there are many.
	antiAffinity cluster.SelectorIndex
	// anyTermSpansNodes is set if one of those terms is for a zone, or for another domain that is larger than a node.
	anyTermSpansNodes bool
}

func newPodIndex(s *cluster.Snapshot) *podIndex {
	return &podIndex{
		snapshot:  s,
		matches:   cache[string, []int]{},
		withPorts: sets.New[int](),
	}
}

// add lists a pod for its host ports and its anti-affinity terms.
func (x *podIndex) add(placed *placedPod) {
	if len(hostPorts(placed.pod)) > 0 {
		x.withPorts.Insert(placed.id)
	}
	for i := range placed.antiAffinity {
		term := &placed.antiAffinity[i]
		x.antiAffinity.Add(placed.id, term.scope(), term.requirements)
		x.anyTermSpansNodes = x.anyTermSpansNodes || spansNodes(term.topologyKey)
	}
}

// mayExclude returns the ids of some pods that include all those whose anti-affinity selects a pod.
func (x *podIndex) mayExclude(pod *corev1.Pod) []int {
	return x.antiAffinity.Candidates(pod.Namespace, pod.Labels)
}

// selectedBy returns the ids of the pods that a term selects, whether or not they hold room on a node.
func (x *podIndex) selectedBy(t podTerm) []int {
	// Below this many candidates, matching is cheaper than making a signature.
	const worthCaching = 32

	candidates := x.snapshot.PodLabels(t.scope()).Candidates(t.requirements)
	filter := func() []int {
		return cluster.Filter(candidates, func(id int) bool { return t.selects(x.snapshot.Pods[id]) })
	}
	if len(candidates) < worthCaching {
		return filter()
	}
	return x.matches.get(t.signature(), filter)
}
