package budget

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

func TestIndexAgreesWithMatchingEveryPair(t *testing.T) {
	operators := []metav1.LabelSelectorOperator{
		metav1.LabelSelectorOpIn,
		metav1.LabelSelectorOpNotIn,
		metav1.LabelSelectorOpExists,
		metav1.LabelSelectorOpDoesNotExist,
	}
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		key := func() string { return "abc"[random.IntN(3):][:1] }
		value := func() string { return []string{"", "x", "y"}[random.IntN(3)] }
		var objects []cluster.Object
		for i := range 8 {
			pod := fixture.Pod(fmt.Sprint("pod", i), "n1")
			pdb := fixture.Budget(fmt.Sprint("pdb", i), fixture.Covers())
			for range random.IntN(4) {
				fixture.Labels(key(), value())(pod)
			}
			for range random.IntN(2) {
				pdb.Spec.Selector.MatchLabels[key()] = value()
			}
			for range random.IntN(3) {
				e := metav1.LabelSelectorRequirement{Key: key(), Operator: operators[random.IntN(4)]}
				if slices.Index(operators, e.Operator) < 2 {
					e.Values = []string{value(), value()}
				}
				pdb.Spec.Selector.MatchExpressions = append(pdb.Spec.Selector.MatchExpressions, e)
			}
			if random.IntN(10) == 0 {
				pdb.Spec.Selector = nil
			}
			objects = append(objects, pod, pdb)
		}
		s := fixture.Snapshot(objects...)
		index := NewIndex(s)
		for _, pdb := range s.Budgets {
			selector, err := metav1.LabelSelectorAsSelector(pdb.Spec.Selector)
			if err != nil {
				t.Fatal(err)
			}
			var want []*corev1.Pod
			for _, pod := range s.Pods {
				selected := selector.Matches(labels.Set(pod.Labels))
				if selected {
					want = append(want, pod)
				}
				if slices.Contains(index.BudgetsOf(pod), pdb) != selected {
					t.Fatalf("seed %d: %q over %v should be %v", seed, selector, pod.Labels, selected)
				}
			}
			if got := index.podsOf(pdb); !slices.Equal(got, want) {
				t.Fatalf("seed %d: %q has %d pods, want %d", seed, selector, len(got), len(want))
			}
		}
	}
}
