// Package budget judges PodDisruptionBudgets: which will let a drain through by
// themselves, which are safety locks, and which can never be satisfied. It is pure.
package budget

import (
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// PDB is a PodDisruptionBudget.
type PDB = policyv1.PodDisruptionBudget

// Index remembers which budgets select which pods in one snapshot.
type Index struct {
	snapshot  *cluster.Snapshot
	selectors map[*PDB]labels.Selector
	members   map[*PDB][]*corev1.Pod
}

// NewIndex does no work until it is asked.
func NewIndex(s *cluster.Snapshot) *Index {
	return &Index{snapshot: s, selectors: map[*PDB]labels.Selector{}, members: map[*PDB][]*corev1.Pod{}}
}

func (x *Index) selects(pdb *PDB, podLabels labels.Set) bool {
	selector, found := x.selectors[pdb]
	if !found {
		var err error
		if selector, err = metav1.LabelSelectorAsSelector(pdb.Spec.Selector); err != nil {
			selector = labels.Nothing() // As the eviction API has it.
		}
		x.selectors[pdb] = selector
	}
	return selector.Matches(podLabels)
}

// over returns the budgets that select a pod.
func (x *Index) over(pod *corev1.Pod) []*PDB {
	var budgets []*PDB
	for _, pdb := range x.snapshot.Budgets.In(pod.Namespace) {
		if x.selects(pdb, pod.Labels) {
			budgets = append(budgets, pdb)
		}
	}
	return budgets
}

// under returns the unfinished pods that a budget selects.
func (x *Index) under(pdb *PDB) []*corev1.Pod {
	pods, found := x.members[pdb]
	if !found {
		for _, pod := range x.snapshot.Pods.In(pdb.Namespace) {
			if !cluster.Finished(pod) && x.selects(pdb, pod.Labels) {
				pods = append(pods, pod)
			}
		}
		x.members[pdb] = pods
	}
	return pods
}
