package fit

import (
	"hash/maphash"
	"maps"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// nodeFilter holds how each node's labels and taints suit a pod. All pods with the same node selector,
// node affinity, tolerations and CPU vendor share one.
type nodeFilter struct {
	pod             *corev1.Pod // the first of those pods
	vendor          string
	toleratesCordon bool
	nodes           []nodeMatch
	mismatches      cache[int, rejection] // by node; filled when a failure is explained
}

// nodeMatch is how one node's labels and taints suit a pod.
type nodeMatch struct {
	untoleratedTaints
	selected       bool // the node matches the selector and the node affinity
	awaitsTSCLabel bool // it will, once virt-controller has given it a TSC label
	otherVendor    bool // its CPU is not of the source's vendor, though nothing tells the scheduler
}

// selectedUnder reports whether the node matches the selector and affinity, or is assumed to once it has its TSC label.
func (match *nodeMatch) selectedUnder(level assumptionLevel) bool {
	labelIsAssumed := match.awaitsTSCLabel && level >= assumeWaiting
	return match.selected || labelIsAssumed
}

// filterFor returns the node filter of a predicted pod, and makes it if no like pod has had one.
func (m *Model) filterFor(predicted Prediction) *nodeFilter {
	hash := m.filterHash(predicted.Pod)
	for _, filter := range m.filters[hash] {
		if filter.vendor == predicted.Vendor && filter.appliesTo(predicted.Pod) {
			return filter
		}
	}
	filter := newNodeFilter(m.nodes, predicted.Pod, predicted.Vendor)
	m.filters[hash] = append(m.filters[hash], filter)
	return filter
}

// newNodeFilter matches a pod against every node. vendor is the CPU vendor that the pod needs, or "".
func newNodeFilter(nodes []*corev1.Node, pod *corev1.Pod, vendor string) *nodeFilter {
	filter := &nodeFilter{
		pod:             pod,
		vendor:          vendor,
		toleratesCordon: cluster.ToleratesCordon(pod),
		nodes:           make([]nodeMatch, len(nodes)),
		mismatches:      cache[int, rejection]{},
	}
	required := nodeaffinity.GetRequiredNodeAffinity(pod)
	hertz, requiredButTSC := splitTSC(pod)
	for n, node := range nodes {
		match := nodeMatch{untoleratedTaints: findUntoleratedTaints(pod, node), selected: matchesNode(required, node)}
		if !match.selected && hertz > 0 {
			match.awaitsTSCLabel = cluster.TSCOf(node).Supports(hertz) && matchesNode(requiredButTSC, node)
		}
		if vendor != "" {
			nodeVendor := cluster.CPUVendor(node.Labels)
			match.otherVendor = nodeVendor != "" && nodeVendor != vendor
		}
		filter.nodes[n] = match
	}
	return filter
}

// filterHash hashes a pod's node selector, tolerations and node affinity. It adds up the hashes of the
// parts, which spares sorting a selector of fifty CPU features.
func (m *Model) filterHash(pod *corev1.Pod) uint64 {
	var sum uint64
	add := func(key, value string) { sum += maphash.Comparable(m.seed, [2]string{key, value}) }
	for key, value := range pod.Spec.NodeSelector {
		add(key, value)
	}
	for i := range pod.Spec.Tolerations {
		add(pod.Spec.Tolerations[i].Key, pod.Spec.Tolerations[i].Value)
	}
	if required := requiredNodeSelector(pod.Spec.Affinity); required != nil {
		for _, term := range required.NodeSelectorTerms {
			for _, r := range slices.Concat(term.MatchExpressions, term.MatchFields) {
				add(r.Key, strings.Join(r.Values, ","))
			}
		}
	}
	return sum
}

// appliesTo reports whether a pod has the node selector, tolerations and node affinity that the filter was made for.
func (f *nodeFilter) appliesTo(pod *corev1.Pod) bool {
	a := &f.pod.Spec
	b := &pod.Spec
	if !maps.Equal(a.NodeSelector, b.NodeSelector) {
		return false
	}
	sameToleration := func(x, y corev1.Toleration) bool { return x.MatchToleration(&y) }
	if !slices.EqualFunc(a.Tolerations, b.Tolerations, sameToleration) {
		return false
	}
	return reflect.DeepEqual(requiredNodeSelector(a.Affinity), requiredNodeSelector(b.Affinity))
}

// explainMismatch says why node n fails the node selector, or else the node affinity.
func (f *nodeFilter) explainMismatch(n int, node *corev1.Node) rejection {
	return f.mismatches.get(n, func() rejection {
		if r, found := selectorMismatch(f.pod.Spec.NodeSelector, node); found {
			return r
		}
		return nodeAffinityMismatch(requiredNodeSelector(f.pod.Spec.Affinity), node)
	})
}
