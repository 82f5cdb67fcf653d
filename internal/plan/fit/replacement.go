package fit

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// PredictReplacement predicts the pod that a controller would create for an evicted one.
// It starts from the pod and not from a template, to keep what admission added.
func PredictReplacement(s *cluster.Snapshot, pod *corev1.Pod) Prediction {
	next := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace:       pod.Namespace,
			Name:            pod.Name,
			Labels:          pod.Labels,
			OwnerReferences: pod.OwnerReferences,
		},
		Spec: pod.Spec,
	}
	next.Spec.NodeName = ""
	// A template that names a node ties every replacement to it.
	if w := s.WorkloadOf(pod); w != nil && w.Template.Spec.NodeName != "" {
		next.Spec.Affinity = affinityToNode(w.Template.Spec.NodeName)
	}
	return Prediction{Pod: next, From: pod.Spec.NodeName}
}

// affinityToNode returns an affinity that only the named node satisfies.
func affinityToNode(name string) *corev1.Affinity {
	hasName := corev1.NodeSelectorRequirement{
		Key:      metav1.ObjectNameField,
		Operator: corev1.NodeSelectorOpIn,
		Values:   []string{name},
	}
	required := &corev1.NodeSelector{
		NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchFields: []corev1.NodeSelectorRequirement{hasName}}},
	}
	return &corev1.Affinity{
		NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: required},
	}
}
