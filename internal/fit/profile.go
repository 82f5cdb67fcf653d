package fit

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
)

// profile holds the verdicts that depend only on a node's labels and taints. All
// pods with the same selector, node affinity and tolerations share one.
type profile struct {
	pod             *corev1.Pod // the first of those pods
	toleratesCordon bool
	nodes           []verdict
	mismatches      map[int]objection // by node; filled when a failure is explained
}

type verdict struct {
	taintVerdict
	selected    bool // the node matches the selector and the node affinity
	awaitsLabel bool // it will, once virt-controller has given it a TSC label
	otherVendor bool // its CPU is not the source's, though nothing tells the scheduler
}

func (m *Model) profileOf(pod *corev1.Pod) *profile {
	signature, ok := profileSignature(pod)
	if p := m.profiles[signature]; ok && p != nil {
		return p
	}

	p := &profile{
		pod:             pod,
		toleratesCordon: tolerates(pod, &corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule}),
		nodes:           make([]verdict, len(m.nodes)),
		mismatches:      map[int]objection{},
	}
	required := nodeaffinity.GetRequiredNodeAffinity(pod)
	hertz, otherwise := withoutTSC(pod)
	vendor := pod.Annotations[annotationVendor]
	for n, node := range m.nodes {
		v := verdict{taintVerdict: judgeTaints(pod, node), selected: selects(required, node)}
		v.awaitsLabel = !v.selected && hertz > 0 && clockOf(node).serves(hertz) && selects(otherwise, node)
		if vendor != "" {
			own := firstSuffix(node.Labels, prefixVendor)
			v.otherVendor = own != "" && own != vendor
		}
		p.nodes[n] = v
	}
	if ok {
		m.profiles[signature] = p
	}
	return p
}

// profileSignature relies on the protobuf encoding, which sorts map keys.
func profileSignature(pod *corev1.Pod) (string, bool) {
	spec := corev1.PodSpec{NodeSelector: pod.Spec.NodeSelector, Tolerations: pod.Spec.Tolerations}
	if required := requiredNodes(pod.Spec.Affinity); required != nil {
		spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: required}}
	}
	encoded, err := spec.Marshal()
	return pod.Annotations[annotationVendor] + "|" + string(encoded), err == nil
}

// mismatch explains why a node is not selected.
func (p *profile) mismatch(n int, node *corev1.Node) objection {
	o, ok := p.mismatches[n]
	if !ok {
		if o, ok = selectorMismatch(p.pod.Spec.NodeSelector, node); !ok {
			o = nodeAffinityMismatch(requiredNodes(p.pod.Spec.Affinity), node)
		}
		p.mismatches[n] = o
	}
	return o
}
