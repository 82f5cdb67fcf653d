package fit

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// AntiAffinity is a pod with its required anti-affinity, ready to be compared with many others.
type AntiAffinity struct {
	pod   *corev1.Pod
	terms []podTerm
}

// AntiAffinityOf reads the terms of a pod, which may exist or be predicted.
func AntiAffinityOf(s *cluster.Snapshot, pod *corev1.Pod) AntiAffinity {
	return AntiAffinity{pod: pod, terms: predictedTerms(s, pod, requiredAntiAffinityTerms(pod))}
}

// KeepsApart reports whether a term of either pod selects the other, in whichever topology.
func (a AntiAffinity) KeepsApart(other AntiAffinity) bool {
	return a.selects(other.pod) || other.selects(a.pod)
}

func (a AntiAffinity) selects(pod *corev1.Pod) bool {
	return slices.ContainsFunc(a.terms, func(term podTerm) bool { return term.selects(pod) })
}
