package fit

import (
	"sort"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// podIndex finds the snapshot's placed pods that a rule concerns without visiting
// them all. The lists that it returns are shared, and in no promised order.
type podIndex struct {
	snapshot  *cluster.Snapshot
	placed    []*placedPod
	byPod     map[*corev1.Pod]*placedPod
	withPorts []*placedPod // those that have host ports

	byLabel cache[namespacedKey, map[string][]*placedPod] // and then by value
	matches cache[string, []*placedPod]                   // by the signature of a podTerm

	// Every VM that has ever migrated has an anti-affinity term, so terms are indexed
	// by a label that they demand. unindexedTerms demand none.
	antiAffinityTerms map[label][]antiAffinityTerm
	unindexedTerms    []antiAffinityTerm
}

type label struct{ key, value string }

// namespacedKey is a label's key in one namespace, or in metav1.NamespaceAll.
type namespacedKey struct{ namespace, key string }

// antiAffinityTerm is one required anti-affinity term of a placedPod.
type antiAffinityTerm struct {
	owner *placedPod
	term  *podTerm
}

// newPodIndex indexes the pods that are on nodes, and fills in their anti-affinity terms.
func newPodIndex(s *cluster.Snapshot, pods []placedPod) *podIndex {
	x := &podIndex{
		snapshot:          s,
		placed:            make([]*placedPod, len(pods)),
		byPod:             make(map[*corev1.Pod]*placedPod, len(pods)),
		byLabel:           cache[namespacedKey, map[string][]*placedPod]{},
		matches:           cache[string, []*placedPod]{},
		antiAffinityTerms: map[label][]antiAffinityTerm{},
	}
	for i := range pods {
		placed := &pods[i]
		x.placed[i] = placed
		x.byPod[placed.pod] = placed
		if len(hostPorts(placed.pod)) > 0 {
			x.withPorts = append(x.withPorts, placed)
		}
		for _, term := range requiredAntiAffinityTerms(placed.pod) {
			placed.antiAffinity = append(placed.antiAffinity, admittedTerm(s, placed.pod, term))
		}
		for i := range placed.antiAffinity {
			x.addTerm(antiAffinityTerm{owner: placed, term: &placed.antiAffinity[i]})
		}
	}
	return x
}

// addTerm indexes a term under each value of its first In requirement, if it has one.
func (x *podIndex) addTerm(t antiAffinityTerm) {
	for _, req := range t.term.requirements {
		if req.Operator != metav1.LabelSelectorOpIn {
			continue
		}
		for _, value := range req.Values {
			demanded := label{req.Key, value}
			x.antiAffinityTerms[demanded] = append(x.antiAffinityTerms[demanded], t)
		}
		return
	}
	x.unindexedTerms = append(x.unindexedTerms, t)
}

// find returns the placedPod for a pod of the snapshot, or for a copy of one. It returns nil if there is none.
func (x *podIndex) find(pod *corev1.Pod) *placedPod {
	if placed, ok := x.byPod[pod]; ok {
		return placed
	}
	if same := x.snapshot.Pods.Get(pod.Namespace, pod.Name); same != nil && same.UID == pod.UID {
		return x.byPod[same]
	}
	return nil
}

// termsSelecting returns the anti-affinity terms of placed pods that select a pod.
func (x *podIndex) termsSelecting(pod *corev1.Pod) []antiAffinityTerm {
	var found []antiAffinityTerm
	collect := func(candidates []antiAffinityTerm) {
		for _, t := range candidates {
			if t.term.selects(pod) {
				found = append(found, t)
			}
		}
	}
	collect(x.unindexedTerms)
	for key, value := range pod.Labels {
		collect(x.antiAffinityTerms[label{key, value}])
	}
	return found
}

// selectedBy returns the placed pods that a term selects.
func (x *podIndex) selectedBy(t podTerm) []*placedPod {
	// Below this many candidates, matching is cheaper than making a signature.
	const worthCaching = 32

	// Most terms stay in one namespace, and a roll's forecast would index all the others anew for each node.
	namespace := metav1.NamespaceAll
	if len(t.namespaces) == 1 && t.namespaceSelector.matchesNothing {
		namespace = t.namespaces[0]
	}
	candidates := x.placedIn(namespace)
	for _, req := range t.requirements {
		if req.Operator != metav1.LabelSelectorOpIn || len(req.Values) != 1 {
			continue
		}
		labelled := x.byValueOf(namespace, req.Key)[req.Values[0]]
		if len(labelled) < len(candidates) {
			candidates = labelled
		}
	}
	filter := func() []*placedPod {
		return cluster.Filter(candidates, func(placed *placedPod) bool { return t.selects(placed.pod) })
	}
	if len(candidates) < worthCaching {
		return filter()
	}
	return x.matches.get(t.signature(), filter)
}

// placedIn returns the placed pods of one namespace, or of all. It relies on the snapshot being sorted by namespace.
func (x *podIndex) placedIn(namespace string) []*placedPod {
	if namespace == metav1.NamespaceAll {
		return x.placed
	}
	from := sort.Search(len(x.placed), func(i int) bool { return x.placed[i].pod.Namespace >= namespace })
	to := sort.Search(len(x.placed), func(i int) bool { return x.placed[i].pod.Namespace > namespace })
	return x.placed[from:to]
}

// byValueOf groups the placed pods of a namespace, or of all, by their value of one label.
func (x *podIndex) byValueOf(namespace, key string) map[string][]*placedPod {
	return x.byLabel.get(namespacedKey{namespace, key}, func() map[string][]*placedPod {
		byValue := map[string][]*placedPod{}
		for _, placed := range x.placedIn(namespace) {
			if value, ok := placed.pod.Labels[key]; ok {
				byValue[value] = append(byValue[value], placed)
			}
		}
		return byValue
	})
}
