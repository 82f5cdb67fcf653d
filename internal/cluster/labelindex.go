package cluster

import (
	"cmp"
	"slices"
	"sync"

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

// AnyLabelValue stands for every value of a label. It is no valid value itself.
const AnyLabelValue = "*"

// LabelIndex finds, among many pods, the few that a selector may match. It knows each by a number that the caller gives
// it. The zero value is empty. The lists that it returns are sorted, and the caller must not change them.
type LabelIndex struct {
	all   []int
	byKey map[string]*podsWithKey
}

// podsWithKey has the numbers of the pods that have a label, with whichever value.
type podsWithKey struct {
	all     []int
	byValue map[string][]int
}

// Add adds a pod. Several may share a number.
func (x *LabelIndex) Add(number int, podLabels map[string]string) {
	if x.byKey == nil {
		x.byKey = map[string]*podsWithKey{}
	}
	x.all = insertSorted(x.all, number)
	for key, value := range podLabels {
		pods := x.byKey[key]
		if pods == nil {
			pods = &podsWithKey{byValue: map[string][]int{}}
			x.byKey[key] = pods
		}
		pods.all = insertSorted(pods.all, number)
		pods.byValue[value] = insertSorted(pods.byValue[value], number)
	}
}

// Candidates returns the numbers of some pods that include all those that meet the requirements: the pods that meet
// the most selective one.
func (x *LabelIndex) Candidates(requirements []metav1.LabelSelectorRequirement) []int {
	best := [][]int{x.all}
	for _, requirement := range requirements {
		pods := cmp.Or(x.byKey[requirement.Key], &podsWithKey{})
		var lists [][]int
		switch requirement.Operator {
		case metav1.LabelSelectorOpIn:
			for _, value := range requirement.Values {
				lists = append(lists, pods.byValue[value])
			}
		case metav1.LabelSelectorOpExists:
			lists = append(lists, pods.all)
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
	return SortedUnion(best...)
}

// podLabels has an index of a snapshot's pods for each namespace that has been asked about. No move changes it.
type podLabels struct {
	mu          sync.Mutex
	byNamespace map[string]*LabelIndex
}

// PodLabels returns an index of the pods of a namespace, or of metav1.NamespaceAll, by their positions in Pods. The
// caller must not add to it.
func (s *Snapshot) PodLabels(namespace string) *LabelIndex {
	s.podLabels.mu.Lock()
	defer s.podLabels.mu.Unlock()
	if known := s.podLabels.byNamespace[namespace]; known != nil {
		return known
	}
	from, to := s.Pods.bounds(namespace)
	if namespace == metav1.NamespaceAll {
		to = len(s.Pods)
	}
	index := &LabelIndex{}
	for i := from; i < to; i++ {
		index.Add(i, s.Pods[i].Labels)
	}
	s.podLabels.byNamespace[namespace] = index
	return index
}

// insertSorted adds a number to a sorted list, unless that has it.
func insertSorted(list []int, number int) []int {
	if len(list) == 0 || list[len(list)-1] < number {
		return append(list, number)
	}
	at, found := slices.BinarySearch(list, number)
	if found {
		return list
	}
	return slices.Insert(list, at, number)
}

func totalLength(lists [][]int) int {
	total := 0
	for _, list := range lists {
		total += len(list)
	}
	return total
}

// SortedUnion returns the numbers of some lists in a new one, in order and each once.
func SortedUnion(lists ...[]int) []int {
	union := slices.Concat(lists...)
	slices.Sort(union)
	return slices.Compact(union)
}
