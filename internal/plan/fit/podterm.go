package fit

import (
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
	requirements   []metav1.LabelSelectorRequirement
	matchesNothing bool // a nil selector selects nothing, and an empty one everything
}

// newSelector reads a selector, which may be nil.
func newSelector(s *metav1.LabelSelector) selector {
	if s == nil {
		return selector{matchesNothing: true}
	}
	return selector{requirements: cluster.Requirements(s)}
}

// addLabelKeys applies matchLabelKeys or mismatchLabelKeys: for each key that a pod has, it adds a
// requirement on the pod's own value.
func (s *selector) addLabelKeys(keys []string, op metav1.LabelSelectorOperator, podLabels map[string]string) {
	for _, key := range keys {
		if value, ok := podLabels[key]; ok {
			requirement := metav1.LabelSelectorRequirement{Key: key, Operator: op, Values: []string{value}}
			s.requirements = append(s.requirements, requirement)
		}
	}
}

// matches reports whether some labels meet every requirement.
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
	return !s.matchesNothing
}

// String writes the selector as kubectl's -l flag takes it.
func (s selector) String() string {
	if s.matchesNothing {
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
	allNamespaces     cluster.List[*corev1.Namespace]
}

// admittedTerm reads the term of a pod that exists. The API server has already
// merged its label keys into the selector.
func admittedTerm(s *cluster.Snapshot, owner *corev1.Pod, term corev1.PodAffinityTerm) podTerm {
	t := podTerm{
		selector:          newSelector(term.LabelSelector),
		topologyKey:       term.TopologyKey,
		namespaces:        term.Namespaces,
		namespaceSelector: newSelector(term.NamespaceSelector),
		allNamespaces:     s.Namespaces,
	}
	if len(term.Namespaces) == 0 && term.NamespaceSelector == nil {
		t.namespaces = []string{owner.Namespace}
	}
	return t
}

// predictedTerms reads the terms of a pod that is yet to be created, and merges their label keys
// into the selectors as the API server will.
func predictedTerms(s *cluster.Snapshot, owner *corev1.Pod, terms []corev1.PodAffinityTerm) []podTerm {
	var merged []podTerm
	for _, term := range terms {
		t := admittedTerm(s, owner, term)
		t.addLabelKeys(term.MatchLabelKeys, metav1.LabelSelectorOpIn, owner.Labels)
		t.addLabelKeys(term.MismatchLabelKeys, metav1.LabelSelectorOpNotIn, owner.Labels)
		merged = append(merged, t)
	}
	return merged
}

// selects reports whether a pod has the term's labels, and is in a namespace that the term lists or selects.
func (t *podTerm) selects(pod *corev1.Pod) bool {
	if slices.Contains(t.namespaces, pod.Namespace) {
		return t.matches(pod.Labels)
	}
	if t.namespaceSelector.matchesNothing {
		return false
	}
	return t.matches(pod.Labels) && t.namespaceSelector.matches(t.namespaceLabels(pod.Namespace))
}

// scope returns the only namespace in which the term selects pods, or else metav1.NamespaceAll.
func (t *podTerm) scope() string {
	if len(t.namespaces) == 1 && t.namespaceSelector.matchesNothing {
		return t.namespaces[0]
	}
	return metav1.NamespaceAll
}

// namespaceLabels returns a namespace's labels. If the snapshot lacks it, that is only the label with its name.
func (t *podTerm) namespaceLabels(name string) map[string]string {
	if namespace := t.allNamespaces.Get("", name); namespace != nil {
		return namespace.Labels
	}
	return map[string]string{corev1.LabelMetadataName: name}
}

// signature is equal for terms that select the same pods in the same way.
func (t *podTerm) signature() string {
	return t.String() + "|" + strings.Join(t.namespaces, ",") + "|" + t.namespaceSelector.String()
}

// describePods says, for a message, which pods the term selects.
func (t *podTerm) describePods() string {
	if len(t.requirements) == 0 && !t.matchesNothing {
		return "any pod"
	}
	return "pods that match " + t.String()
}
