package budget

import (
	"sync"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// PDB is a PodDisruptionBudget.
type PDB = policyv1.PodDisruptionBudget

// Index finds which budgets select which pods in one snapshot. It fills itself as it is asked, so it is not for
// concurrent use.
type Index struct {
	snapshot *cluster.Snapshot
	// The rest depends on no pod's node, so a clone shares it.
	knownLocks   func() []safetyLock
	selectors    map[*PDB]labels.Selector
	podsByBudget map[*PDB][]int // positions in the snapshot's pods
	// These have, by namespace, the selectors of three kinds of object. Each is numbered by its object's position in
	// that namespace.
	budgetSelectors, serviceSelectors, replicaSetSelectors map[string]*cluster.SelectorIndex
}

// NewIndex returns an empty index.
func NewIndex(s *cluster.Snapshot) *Index {
	return &Index{
		snapshot:            s,
		knownLocks:          sync.OnceValue(knownLocks),
		selectors:           map[*PDB]labels.Selector{},
		podsByBudget:        map[*PDB][]int{},
		budgetSelectors:     map[string]*cluster.SelectorIndex{},
		serviceSelectors:    map[string]*cluster.SelectorIndex{},
		replicaSetSelectors: map[string]*cluster.SelectorIndex{},
	}
}

// CloneFor returns a copy of the index for a Clone of its snapshot. It stays valid as moves are applied to that.
func (x *Index) CloneFor(s *cluster.Snapshot) *Index {
	clone := *x
	clone.snapshot = s
	return &clone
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

// BudgetsOf returns the budgets that select a pod, or none if it has finished.
func (x *Index) BudgetsOf(pod *corev1.Pod) []*PDB {
	if cluster.Finished(pod) {
		return nil
	}
	selectorOf := func(pdb *PDB) *metav1.LabelSelector { return pdb.Spec.Selector }
	candidates := maySelect(x.budgetSelectors, x.snapshot.Budgets, selectorOf, pod)
	return cluster.Filter(candidates, func(pdb *PDB) bool { return x.selects(pdb, pod.Labels) })
}

// servicesThatMaySelect returns some Services that include all those that select a pod.
func (x *Index) servicesThatMaySelect(pod *corev1.Pod) []*corev1.Service {
	selectorOf := func(service *corev1.Service) *metav1.LabelSelector {
		return &metav1.LabelSelector{MatchLabels: service.Spec.Selector}
	}
	return maySelect(x.serviceSelectors, x.snapshot.Services, selectorOf, pod)
}

// replicaSetsThatMaySelect returns some ReplicaSets that include all those that select a pod.
func (x *Index) replicaSetsThatMaySelect(pod *corev1.Pod) []*appsv1.ReplicaSet {
	selectorOf := func(set *appsv1.ReplicaSet) *metav1.LabelSelector { return set.Spec.Selector }
	return maySelect(x.replicaSetSelectors, x.snapshot.ReplicaSets, selectorOf, pod)
}

// maySelect returns, in order, some objects that include all those of a list that select a pod. It indexes the
// selectors of the pod's namespace, unless indexes has them already.
func maySelect[T cluster.Object](
	indexes map[string]*cluster.SelectorIndex,
	list cluster.List[T],
	selectorOf func(T) *metav1.LabelSelector,
	pod *corev1.Pod,
) []T {
	objects := list.In(pod.Namespace)
	index := indexes[pod.Namespace]
	if index == nil {
		index = &cluster.SelectorIndex{}
		for i, o := range objects {
			index.Add(i, pod.Namespace, cluster.Requirements(selectorOf(o)))
		}
		indexes[pod.Namespace] = index
	}
	return objects.At(index.Candidates(pod.Namespace, pod.Labels))
}

// podsOf returns the unfinished pods that a budget selects.
func (x *Index) podsOf(pdb *PDB) []*corev1.Pod {
	positions, known := x.podsByBudget[pdb]
	if !known {
		candidates := x.snapshot.PodLabels(pdb.Namespace).Candidates(cluster.Requirements(pdb.Spec.Selector))
		positions = cluster.Filter(candidates, func(i int) bool {
			pod := x.snapshot.Pods[i]
			return !cluster.Finished(pod) && x.selects(pdb, pod.Labels)
		})
		x.podsByBudget[pdb] = positions
	}
	return x.snapshot.Pods.At(positions)
}

// podsLabelled returns the unfinished pods of a namespace that have all of some labels.
func (x *Index) podsLabelled(namespace string, wanted labels.Set) []*corev1.Pod {
	requirements := cluster.Requirements(&metav1.LabelSelector{MatchLabels: wanted})
	candidates := x.snapshot.PodLabels(namespace).Candidates(requirements)
	selector := labels.SelectorFromValidatedSet(wanted)
	return cluster.Filter(x.snapshot.Pods.At(candidates), func(pod *corev1.Pod) bool {
		return !cluster.Finished(pod) && selector.Matches(labels.Set(pod.Labels))
	})
}
