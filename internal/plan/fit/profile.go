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

// profile holds the verdicts that depend only on a node's labels and taints. All
// pods with the same selector, node affinity and tolerations share one.
type profile struct {
	pod             *corev1.Pod // the first of those pods
	vendor          string
	toleratesCordon bool
	nodes           []verdict
	mismatches      cache[int, objection] // by node; filled when a failure is explained
}

type verdict struct {
	taintVerdict
	selected    bool // the node matches the selector and the node affinity
	awaitsLabel bool // it will, once virt-controller has given it a TSC label
	otherVendor bool // its CPU is not the source's, though nothing tells the scheduler
}

func (m *Model) profileOf(predicted Prediction) *profile {
	pod := predicted.Pod
	vendor := predicted.Vendor
	key := m.keyOf(pod)
	for _, p := range m.profiles[key] {
		if p.vendor == vendor && p.describes(pod) {
			return p
		}
	}

	p := &profile{
		pod:             pod,
		vendor:          vendor,
		toleratesCordon: cluster.ToleratesCordon(pod),
		nodes:           make([]verdict, len(m.nodes)),
		mismatches:      cache[int, objection]{},
	}
	required := nodeaffinity.GetRequiredNodeAffinity(pod)
	hertz, otherwise := withoutTSC(pod)
	for n, node := range m.nodes {
		v := verdict{taintVerdict: judgeTaints(pod, node), selected: selects(required, node)}
		v.awaitsLabel = !v.selected && hertz > 0 && cluster.TSCOf(node).Serves(hertz) && selects(otherwise, node)
		if vendor != "" {
			own := cluster.CPUVendor(node.Labels)
			v.otherVendor = own != "" && own != vendor
		}
		p.nodes[n] = v
	}
	m.profiles[key] = append(m.profiles[key], p)
	return p
}

// keyOf hashes what a profile depends on. It adds up the hashes of the parts, which
// spares sorting a selector of fifty CPU features.
func (m *Model) keyOf(pod *corev1.Pod) uint64 {
	var sum uint64
	add := func(key, value string) { sum += maphash.Comparable(m.seed, label{key, value}) }
	for key, value := range pod.Spec.NodeSelector {
		add(key, value)
	}
	for i := range pod.Spec.Tolerations {
		add(pod.Spec.Tolerations[i].Key, pod.Spec.Tolerations[i].Value)
	}
	if required := requiredNodes(pod.Spec.Affinity); required != nil {
		for _, term := range required.NodeSelectorTerms {
			for _, r := range slices.Concat(term.MatchExpressions, term.MatchFields) {
				add(r.Key, strings.Join(r.Values, ","))
			}
		}
	}
	return sum
}

func (p *profile) describes(pod *corev1.Pod) bool {
	a := &p.pod.Spec
	b := &pod.Spec
	return maps.Equal(a.NodeSelector, b.NodeSelector) &&
		slices.EqualFunc(a.Tolerations, b.Tolerations, func(x, y corev1.Toleration) bool {
			return x.MatchToleration(&y)
		}) &&
		reflect.DeepEqual(requiredNodes(a.Affinity), requiredNodes(b.Affinity))
}

// mismatch explains why a node is not selected.
func (p *profile) mismatch(n int, node *corev1.Node) objection {
	return p.mismatches.get(n, func() objection {
		if o, ok := selectorMismatch(p.pod.Spec.NodeSelector, node); ok {
			return o
		}
		return nodeAffinityMismatch(requiredNodes(p.pod.Spec.Affinity), node)
	})
}
