package cluster

import (
	"math"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// SelectorIndex finds, among many selectors, the few that may match a pod. It knows each by a number that the caller
// gives it. The zero value is empty.
type SelectorIndex struct {
	namespaces map[string]selectorsByLabel
}

// selectorsByLabel lists each selector under labels of which a pod must have one to be matched. A selector that
// demands no label is under the zero label.
type selectorsByLabel map[label][]int

type label struct{ key, value string }

// Add adds a selector for the pods of a namespace, or of metav1.NamespaceAll. Several may share a number.
func (x *SelectorIndex) Add(number int, namespace string, requirements []metav1.LabelSelectorRequirement) {
	if x.namespaces == nil {
		x.namespaces = map[string]selectorsByLabel{}
	}
	if x.namespaces[namespace] == nil {
		x.namespaces[namespace] = selectorsByLabel{}
	}
	selectors := x.namespaces[namespace]
	for _, l := range selectors.leastUsedLabels(requirements) {
		selectors[l] = append(selectors[l], number)
	}
}

// leastUsedLabels returns the labels that meet one of some requirements. It picks the requirement under whose labels
// the fewest selectors are listed, so that a label that all of them demand does not collect them all.
func (s selectorsByLabel) leastUsedLabels(requirements []metav1.LabelSelectorRequirement) []label {
	best := []label{{}}
	fewest := math.MaxInt
	for _, requirement := range requirements {
		values := requirement.Values
		if requirement.Operator == metav1.LabelSelectorOpExists {
			values = []string{AnyLabelValue}
		} else if requirement.Operator != metav1.LabelSelectorOpIn {
			continue
		}
		var labels []label
		listed := 0
		for _, value := range values {
			labels = append(labels, label{requirement.Key, value})
			listed += len(s[label{requirement.Key, value}])
		}
		if listed < fewest {
			best = labels
			fewest = listed
		}
	}
	return best
}

// Candidates returns the sorted numbers of some selectors that include all those that match a pod.
func (x *SelectorIndex) Candidates(namespace string, podLabels map[string]string) []int {
	lists := make([][]int, 0, 32) // That is enough for most pods, and needs no allocation.
	for _, selectors := range []selectorsByLabel{x.namespaces[namespace], x.namespaces[metav1.NamespaceAll]} {
		if selectors == nil {
			continue
		}
		lists = append(lists, selectors[label{}])
		for key, value := range podLabels {
			lists = append(lists, selectors[label{key, value}], selectors[label{key, AnyLabelValue}])
		}
	}
	return SortedUnion(lists...)
}
