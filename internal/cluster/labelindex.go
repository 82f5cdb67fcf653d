package cluster

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Requirements returns all that a selector demands: its matchLabels, sorted by key, and then its matchExpressions.
// The selector may be nil.
func Requirements(selector *metav1.LabelSelector) []metav1.LabelSelectorRequirement {
	if selector == nil {
		return nil
	}
	all := make([]metav1.LabelSelectorRequirement, 0, len(selector.MatchLabels)+len(selector.MatchExpressions))
	for key, value := range selector.MatchLabels {
		all = append(all, metav1.LabelSelectorRequirement{
			Key:      key,
			Operator: metav1.LabelSelectorOpIn,
			Values:   []string{value},
		})
	}
	slices.SortFunc(all, func(a, b metav1.LabelSelectorRequirement) int { return cmp.Compare(a.Key, b.Key) })
	return append(all, selector.MatchExpressions...)
}

// LabelIndex finds the few pods that a selector may match, without visiting the rest. It knows them by their positions
// in a snapshot's list, which Moves do not change. It fills itself as it is asked, so it is not for concurrent use.
type LabelIndex struct {
	pods       List[*corev1.Pod]
	namespaces map[string]*namespaceLabels
}

// namespaceLabels has the positions of the pods of one namespace, or of all.
type namespaceLabels struct {
	all     []int
	byKey   map[string][]int
	byValue map[string]map[string][]int // by key first
}

// NewLabelIndex returns an index of a snapshot's pods.
func NewLabelIndex(s *Snapshot) *LabelIndex {
	return &LabelIndex{pods: s.Pods, namespaces: map[string]*namespaceLabels{}}
}

// Candidates returns the sorted positions of some pods that include all those that meet the requirements: the pods
// that meet the most selective one. The namespace may be metav1.NamespaceAll. The caller must not change the result.
func (x *LabelIndex) Candidates(namespace string, requirements []metav1.LabelSelectorRequirement) []int {
	labels := x.labelsIn(namespace)
	best := [][]int{labels.all}
	for _, requirement := range requirements {
		var lists [][]int
		switch requirement.Operator {
		case metav1.LabelSelectorOpIn:
			byValue := x.groupByValue(labels, requirement.Key)
			for _, value := range requirement.Values {
				lists = append(lists, byValue[value])
			}
		case metav1.LabelSelectorOpExists:
			lists = append(lists, labels.byKey[requirement.Key])
		default:
			continue
		}
		if totalLength(lists) < totalLength(best) {
			best = lists
		}
	}
	if len(best) == 1 {
		return best[0]
	}
	return sortedUnion(best)
}

// labelsIn groups the pods of a namespace by the keys of their labels, once.
func (x *LabelIndex) labelsIn(namespace string) *namespaceLabels {
	if known := x.namespaces[namespace]; known != nil {
		return known
	}
	from, to := x.pods.bounds(namespace)
	if namespace == metav1.NamespaceAll {
		to = len(x.pods)
	}
	labels := &namespaceLabels{byKey: map[string][]int{}, byValue: map[string]map[string][]int{}}
	for i := from; i < to; i++ {
		labels.all = append(labels.all, i)
		for key := range x.pods[i].Labels {
			labels.byKey[key] = append(labels.byKey[key], i)
		}
	}
	x.namespaces[namespace] = labels
	return labels
}

// groupByValue groups the pods that have a key by its value, once.
func (x *LabelIndex) groupByValue(labels *namespaceLabels, key string) map[string][]int {
	if known := labels.byValue[key]; known != nil {
		return known
	}
	byValue := map[string][]int{}
	for _, i := range labels.byKey[key] {
		value := x.pods[i].Labels[key]
		byValue[value] = append(byValue[value], i)
	}
	labels.byValue[key] = byValue
	return byValue
}

func totalLength(lists [][]int) int {
	total := 0
	for _, list := range lists {
		total += len(list)
	}
	return total
}

// sortedUnion returns the numbers of some lists in a new one, in order and each once.
func sortedUnion(lists [][]int) []int {
	union := slices.Concat(lists...)
	slices.Sort(union)
	return slices.Compact(union)
}
