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
	snapshot          *cluster.Snapshot
	indexedNamespaces sets.Set[string]
	selectors         map[*PDB]labels.Selector
	podsByBudget      map[*PDB][]*corev1.Pod
	budgetsByPod      map[*corev1.Pod][]*PDB
}

// NewIndex returns an empty index. It fills itself a namespace at a time, as it is asked.
func NewIndex(s *cluster.Snapshot) *Index {
	return &Index{
		snapshot:          s,
		indexedNamespaces: sets.New[string](),
		selectors:         map[*PDB]labels.Selector{},
		podsByBudget:      map[*PDB][]*corev1.Pod{},
		budgetsByPod:      map[*corev1.Pod][]*PDB{},
	}
}

// selects reports whether a budget's selector matches some labels. An invalid selector matches none.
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

// budgetsOf returns the budgets that select an unfinished pod of the snapshot.
func (x *Index) budgetsOf(pod *corev1.Pod) []*PDB {
	x.indexNamespace(pod.Namespace)
	return slices.Clip(x.budgetsByPod[pod])
}

// podsOf returns the unfinished pods that a budget selects.
func (x *Index) podsOf(pdb *PDB) []*corev1.Pod {
	x.indexNamespace(pdb.Namespace)
	return x.podsByBudget[pdb]
}

// indexNamespace finds the pods of every budget in a namespace, once. To save time it matches each
// budget only against the pods that have the rarest label that it demands.
func (x *Index) indexNamespace(namespace string) {
	budgets := x.snapshot.Budgets.In(namespace)
	if len(budgets) == 0 || x.indexedNamespaces.Has(namespace) {
		return
	}
	x.indexedNamespaces.Insert(namespace)
	pods := x.snapshot.Pods.In(namespace)
	byLabel := indexByLabel(pods, selectorKeys(budgets))
	for _, pdb := range budgets {
		for _, i := range byLabel.candidates(pdb.Spec.Selector) {
			pod := pods[i]
			if !cluster.Finished(pod) && x.selects(pdb, pod.Labels) {
				x.podsByBudget[pdb] = append(x.podsByBudget[pdb], pod)
				x.budgetsByPod[pod] = append(x.budgetsByPod[pod], pdb)
			}
		}
	}
}

// selectorKeys returns the label keys that some budgets select by. No others are worth indexing.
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

// podsByLabel has the indexes of the pods with each label. The zero label stands for every pod.
type podsByLabel map[label][]int

type label struct{ key, value string }

// anyValue stands for every value of a key. It is no valid value itself.
const anyValue = "*"

// indexByLabel lists each pod under its labels that have one of some keys.
func indexByLabel(pods []*corev1.Pod, keys sets.Set[string]) podsByLabel {
	byLabel := podsByLabel{}
	add := func(l label, i int) { byLabel[l] = append(byLabel[l], i) }
	for i, pod := range pods {
		for key, value := range pod.Labels {
			if keys.Has(key) {
				add(label{key, value}, i)
				add(label{key, anyValue}, i)
			}
		}
		add(label{}, i)
	}
	return byLabel
}

// candidates returns the sorted indexes of some pods that include all those that a selector matches:
// the pods that meet its most selective requirement.
func (p podsByLabel) candidates(selector *metav1.LabelSelector) []int {
	if selector == nil {
		return nil
	}
	best := [][]int{p[label{}]}
	fewest := len(p[label{}])
	consider := func(key string, values ...string) {
		var lists [][]int
		count := 0
		for _, value := range values {
			lists = append(lists, p[label{key, value}])
			count += len(p[label{key, value}])
		}
		if count < fewest {
			best = lists
			fewest = count
		}
	}
	for key, value := range selector.MatchLabels {
		consider(key, value)
	}
	for _, e := range selector.MatchExpressions {
		switch e.Operator {
		case metav1.LabelSelectorOpIn:
			consider(e.Key, e.Values...)
		case metav1.LabelSelectorOpExists:
			consider(e.Key, anyValue)
		}
	}
	found := slices.Concat(best...)
	slices.Sort(found)
	return slices.Compact(found)
}
