package fit

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// selector is a label selector. Unlike labels.Selector it is made without
// validation, which the API server has done and which would dominate a forecast.
type selector struct {
	requirements []metav1.LabelSelectorRequirement
	none         bool // a nil selector selects nothing, and an empty one everything
}

func newSelector(s *metav1.LabelSelector) selector {
	if s == nil {
		return selector{none: true}
	}
	requirements := make([]metav1.LabelSelectorRequirement, 0, len(s.MatchLabels)+len(s.MatchExpressions))
	for key, value := range s.MatchLabels {
		requirements = append(requirements, metav1.LabelSelectorRequirement{
			Key:      key,
			Operator: metav1.LabelSelectorOpIn,
			Values:   []string{value},
		})
	}
	slices.SortFunc(requirements, func(a, b metav1.LabelSelectorRequirement) int { return cmp.Compare(a.Key, b.Key) })
	return selector{requirements: append(requirements, s.MatchExpressions...)}
}

// narrow applies matchLabelKeys or mismatchLabelKeys with a pod's own labels.
func (s *selector) narrow(keys []string, op metav1.LabelSelectorOperator, own map[string]string) {
	for _, key := range keys {
		if value, ok := own[key]; ok {
			s.requirements = append(s.requirements, metav1.LabelSelectorRequirement{
				Key:      key,
				Operator: op,
				Values:   []string{value},
			})
		}
	}
}

func (s selector) matches(labels map[string]string) bool {
	for _, req := range s.requirements {
		value, has := labels[req.Key]
		var ok bool
		switch req.Operator {
		case metav1.LabelSelectorOpIn:
			ok = has && slices.Contains(req.Values, value)
		case metav1.LabelSelectorOpNotIn:
			ok = !has || !slices.Contains(req.Values, value)
		case metav1.LabelSelectorOpExists:
			ok = has
		case metav1.LabelSelectorOpDoesNotExist:
			ok = !has
		}
		if !ok {
			return false
		}
	}
	return !s.none
}

func (s selector) String() string {
	if s.none {
		return "<none>"
	}
	var parts []string
	for _, req := range s.requirements {
		if part := formatRequirement(req.Key, string(req.Operator), req.Values); !slices.Contains(parts, part) {
			parts = append(parts, part)
		}
	}
	return strings.Join(parts, ",")
}

// formatRequirement writes a requirement as kubectl's -l flag takes it.
func formatRequirement(key, operator string, values []string) string {
	switch {
	case operator == string(metav1.LabelSelectorOpExists):
		return key
	case operator == string(metav1.LabelSelectorOpDoesNotExist):
		return "!" + key
	case operator == string(metav1.LabelSelectorOpIn) && len(values) == 1:
		return key + "=" + values[0]
	}
	return fmt.Sprintf("%s %s (%s)", key, strings.ToLower(operator), strings.Join(values, ","))
}

// podTerm selects pods by their labels and their namespace.
type podTerm struct {
	selector
	topologyKey       string
	namespaces        []string
	namespaceSelector selector
	snapshot          *cluster.Snapshot
}

// admittedTerm reads the term of a pod that exists. The API server has already
// merged its label keys into the selector.
func admittedTerm(s *cluster.Snapshot, owner *corev1.Pod, term corev1.PodAffinityTerm) podTerm {
	t := podTerm{
		selector:          newSelector(term.LabelSelector),
		topologyKey:       term.TopologyKey,
		namespaces:        term.Namespaces,
		namespaceSelector: newSelector(term.NamespaceSelector),
		snapshot:          s,
	}
	if len(term.Namespaces) == 0 && term.NamespaceSelector == nil {
		t.namespaces = []string{owner.Namespace}
	}
	return t
}

// predictedTerms reads the terms of a pod that is yet to be created.
func predictedTerms(s *cluster.Snapshot, owner *corev1.Pod, terms []corev1.PodAffinityTerm) []podTerm {
	var read []podTerm
	for _, term := range terms {
		t := admittedTerm(s, owner, term)
		t.narrow(term.MatchLabelKeys, metav1.LabelSelectorOpIn, owner.Labels)
		t.narrow(term.MismatchLabelKeys, metav1.LabelSelectorOpNotIn, owner.Labels)
		read = append(read, t)
	}
	return read
}

func (t *podTerm) selects(pod *corev1.Pod) bool {
	if slices.Contains(t.namespaces, pod.Namespace) {
		return t.matches(pod.Labels)
	}
	return !t.namespaceSelector.none && t.matches(pod.Labels) &&
		t.namespaceSelector.matches(t.namespaceLabels(pod.Namespace))
}

func (t *podTerm) namespaceLabels(name string) map[string]string {
	if namespace := t.snapshot.Namespaces.Get("", name); namespace != nil {
		return namespace.Labels
	}
	return map[string]string{corev1.LabelMetadataName: name}
}

// signature is equal for terms that select the same pods in the same way.
func (t *podTerm) signature() string {
	return t.String() + "|" + strings.Join(t.namespaces, ",") + "|" + t.namespaceSelector.String()
}

// pods names what the term selects.
func (t *podTerm) pods() string {
	if len(t.requirements) == 0 && !t.none {
		return "any pod"
	}
	return "pods that match " + t.String()
}
