// Package budget judges PodDisruptionBudgets: which will let a drain through by
// themselves, which are safety locks, and which can never be satisfied. It is pure.
package budget

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// PDB is a PodDisruptionBudget.
type PDB = policyv1.PodDisruptionBudget

// Index remembers which budgets select which pods in one snapshot.
type Index struct {
	snapshot  *cluster.Snapshot
	indexed   sets.Set[string] // namespaces
	selectors map[*PDB]labels.Selector
	members   map[*PDB][]*corev1.Pod
	budgets   map[*corev1.Pod][]*PDB
}

// NewIndex does no work until it is asked.
func NewIndex(s *cluster.Snapshot) *Index {
	return &Index{
		snapshot: s, indexed: sets.New[string](),
		selectors: map[*PDB]labels.Selector{}, members: map[*PDB][]*corev1.Pod{}, budgets: map[*corev1.Pod][]*PDB{},
	}
}

func (x *Index) selects(pdb *PDB, podLabels labels.Set) bool {
	selector, found := x.selectors[pdb]
	if !found {
		var err error
		selector, err = metav1.LabelSelectorAsSelector(pdb.Spec.Selector)
		if err != nil {
			selector = labels.Nothing() // As the eviction API has it.
		}
		x.selectors[pdb] = selector
	}
	return selector.Matches(podLabels)
}

// over returns the budgets that select an unfinished pod of the snapshot.
func (x *Index) over(pod *corev1.Pod) []*PDB {
	x.index(pod.Namespace)
	return slices.Clip(x.budgets[pod])
}

// under returns the unfinished pods that a budget selects.
func (x *Index) under(pdb *PDB) []*corev1.Pod {
	x.index(pdb.Namespace)
	return x.members[pdb]
}

// index matches each budget of a namespace only against the pods that have the rarest label that it demands.
func (x *Index) index(namespace string) {
	budgets := x.snapshot.Budgets.In(namespace)
	pods := x.snapshot.Pods.In(namespace)
	if len(budgets) == 0 || x.indexed.Has(namespace) {
		return
	}
	x.indexed.Insert(namespace)
	labelled := podsByLabel{}
	keys := selectorKeys(budgets)
	for i, pod := range pods {
		for key, value := range pod.Labels {
			if keys.Has(key) {
				labelled[label{key, value}], labelled[label{key, anyValue}] = append(labelled[label{key, value}], i), append(labelled[label{
					key, anyValue,
				}], i)
			}
		}
		labelled[label{}] = append(labelled[label{}], i)
	}
	for _, pdb := range budgets {
		for _, i := range labelled.candidates(pdb.Spec.Selector) {
			if pod := pods[i]; !cluster.Finished(pod) && x.selects(pdb, pod.Labels) {
				x.members[pdb] = append(x.members[pdb], pod)
				x.budgets[pod] = append(x.budgets[pod], pdb)
			}
		}
	}
}

// selectorKeys returns the keys of the only labels that are worth indexing.
func selectorKeys(budgets []*PDB) sets.Set[string] {
	keys := sets.New[string]()
	for _, pdb := range budgets {
		selector := ptr.Deref(pdb.Spec.Selector, metav1.LabelSelector{})
		for key := range selector.MatchLabels {
			keys.Insert(key)
		}
		for _, e := range selector.MatchExpressions {
			keys.Insert(e.Key)
		}
	}
	return keys
}

// podsByLabel has the positions of the pods with each label. The zero label stands for every pod.
type podsByLabel map[label][]int

type label struct{ key, value string }

// anyValue is no valid value of a label.
const anyValue = "*"

// candidates returns, in order, the fewest pods that certainly include those that a selector matches.
func (p podsByLabel) candidates(selector *metav1.LabelSelector) []int {
	if selector == nil {
		return nil
	}
	best := [][]int{p[label{}]}
	fewest := len(p[label{}])
	demand := func(key string, values ...string) {
		var lists [][]int
		count := 0
		for _, value := range values {
			lists = append(lists, p[label{key, value}])
			count = count + len(p[label{key, value}])
		}
		if count < fewest {
			best = lists
			fewest = count
		}
	}
	for key, value := range selector.MatchLabels {
		demand(key, value)
	}
	for _, e := range selector.MatchExpressions {
		switch e.Operator {
		case metav1.LabelSelectorOpIn:
			demand(e.Key, e.Values...)
		case metav1.LabelSelectorOpExists:
			demand(e.Key, anyValue)
		}
	}
	found := slices.Concat(best...)
	slices.Sort(found)
	return slices.Compact(found)
}
