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
	withPorts []*placedPod

	byLabel cache[scope, map[string][]*placedPod] // and then by value
	matches cache[string, []*placedPod]           // by the signature of a podTerm

	// Every VM that has ever migrated has an anti-affinity term, so terms are
	// filed under a label that they demand.
	antiAffinityTerms map[label][]antiAffinityTerm
	broadTerms        []antiAffinityTerm
}

type label struct{ key, value string }

// scope is a label's key in one namespace, or in metav1.NamespaceAll.
type scope struct{ namespace, key string }

// antiAffinityTerm is one required anti-affinity term of a placedPod.
type antiAffinityTerm struct {
	owner *placedPod
	term  *podTerm
}

func newPodIndex(s *cluster.Snapshot, placed []placedPod) *podIndex {
	x := &podIndex{
		snapshot:          s,
		placed:            make([]*placedPod, len(placed)),
		byPod:             make(map[*corev1.Pod]*placedPod, len(placed)),
		byLabel:           cache[scope, map[string][]*placedPod]{},
		matches:           cache[string, []*placedPod]{},
		antiAffinityTerms: map[label][]antiAffinityTerm{},
	}
	for i := range placed {
		r := &placed[i]
		x.placed[i] = r
		x.byPod[r.pod] = r
		if len(hostPorts(r.pod)) > 0 {
			x.withPorts = append(x.withPorts, r)
		}
		for _, term := range antiAffinityTerms(r.pod) {
			r.excludes = append(r.excludes, admittedTerm(s, r.pod, term))
		}
		for i := range r.excludes {
			x.addTerm(antiAffinityTerm{r, &r.excludes[i]})
		}
	}
	return x
}

func (x *podIndex) addTerm(r antiAffinityTerm) {
	for _, req := range r.term.requirements {
		if req.Operator == metav1.LabelSelectorOpIn {
			for _, value := range req.Values {
				l := label{req.Key, value}
				x.antiAffinityTerms[l] = append(x.antiAffinityTerms[l], r)
			}
			return
		}
	}
	x.broadTerms = append(x.broadTerms, r)
}

// find returns the placedPod for a pod of the snapshot, or for a copy of one.
func (x *podIndex) find(pod *corev1.Pod) *placedPod {
	if r, ok := x.byPod[pod]; ok {
		return r
	}
	if same := x.snapshot.Pods.Get(pod.Namespace, pod.Name); same != nil && same.UID == pod.UID {
		return x.byPod[same]
	}
	return nil
}

// excluding returns the anti-affinity terms of placed pods that select a pod.
func (x *podIndex) excluding(pod *corev1.Pod) []antiAffinityTerm {
	var found []antiAffinityTerm
	collect := func(candidates []antiAffinityTerm) {
		for _, r := range candidates {
			if r.term.selects(pod) {
				found = append(found, r)
			}
		}
	}
	collect(x.broadTerms)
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
	if len(t.namespaces) == 1 && t.namespaceSelector.none {
		namespace = t.namespaces[0]
	}
	candidates := x.placedIn(namespace)
	for _, req := range t.requirements {
		if req.Operator == metav1.LabelSelectorOpIn && len(req.Values) == 1 {
			if labelled := x.labelled(namespace, req.Key)[req.Values[0]]; len(labelled) < len(candidates) {
				candidates = labelled
			}
		}
	}
	filter := func() []*placedPod {
		return cluster.Filter(candidates, func(r *placedPod) bool { return t.selects(r.pod) })
	}
	if len(candidates) < worthCaching {
		return filter()
	}
	return x.matches.get(t.signature(), filter)
}

// placedIn relies on the snapshot's order.
func (x *podIndex) placedIn(namespace string) []*placedPod {
	if namespace == metav1.NamespaceAll {
		return x.placed
	}
	from := sort.Search(len(x.placed), func(i int) bool { return x.placed[i].pod.Namespace >= namespace })
	to := sort.Search(len(x.placed), func(i int) bool { return x.placed[i].pod.Namespace > namespace })
	return x.placed[from:to]
}

func (x *podIndex) labelled(namespace, key string) map[string][]*placedPod {
	return x.byLabel.get(scope{namespace, key}, func() map[string][]*placedPod {
		byValue := map[string][]*placedPod{}
		for _, r := range x.placedIn(namespace) {
			if value, ok := r.pod.Labels[key]; ok {
				byValue[value] = append(byValue[value], r)
			}
		}
		return byValue
	})
}
