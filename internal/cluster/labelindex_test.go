package cluster_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

// randomSelector returns a selector with up to three requirements, of any operator.
func randomSelector(random *rand.Rand) *metav1.LabelSelector {
	operators := []metav1.LabelSelectorOperator{
		metav1.LabelSelectorOpIn, metav1.LabelSelectorOpNotIn,
		metav1.LabelSelectorOpExists, metav1.LabelSelectorOpDoesNotExist,
	}
	selector := &metav1.LabelSelector{MatchLabels: randomLabels(random, 1)}
	for range random.IntN(3) {
		operator := random.IntN(len(operators))
		r := metav1.LabelSelectorRequirement{Key: fmt.Sprint("key", random.IntN(3)), Operator: operators[operator]}
		if takesValues := operator < 2; takesValues {
			r.Values = []string{fmt.Sprint(random.IntN(3)), fmt.Sprint(random.IntN(3))}
		}
		selector.MatchExpressions = append(selector.MatchExpressions, r)
	}
	return selector
}

func randomLabels(random *rand.Rand, most int) map[string]string {
	chosen := map[string]string{}
	for range random.IntN(most + 1) {
		chosen[fmt.Sprint("key", random.IntN(3))] = fmt.Sprint(random.IntN(3))
	}
	return chosen
}

func TestTheIndexesMissNoMatch(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	namespaces := []string{"a", "b", metav1.NamespaceAll}
	var pods []cluster.Object
	for i := range 50 {
		pod := fixture.Pod(fmt.Sprint("pod", i), "n1", fixture.InNamespace(namespaces[i%2]))
		pod.Labels = randomLabels(random, 4)
		pods = append(pods, pod)
	}
	s := fixture.Snapshot(pods...)
	var selectors cluster.SelectorIndex
	for number := range 200 {
		namespace := namespaces[number%3]
		selector := randomSelector(random)
		parsed, err := metav1.LabelSelectorAsSelector(selector)
		if err != nil {
			t.Fatal(err)
		}
		selectors.Add(number, namespace, cluster.Requirements(selector))
		candidates := s.PodLabels(namespace).Candidates(cluster.Requirements(selector))
		if !slices.Equal(candidates, sets.List(sets.New(candidates...))) {
			t.Fatalf("%s: %v is out of order, or has a pod twice", parsed, candidates)
		}
		for position, pod := range s.Pods {
			inScope := namespace == metav1.NamespaceAll || namespace == pod.Namespace
			matches := inScope && parsed.Matches(labels.Set(pod.Labels))
			found := slices.Contains(candidates, position) &&
				slices.Contains(selectors.Candidates(pod.Namespace, pod.Labels), number)
			if matches && !found {
				t.Fatalf("an index misses that %s matches %v", parsed, pod.Labels)
			}
		}
	}
}

func TestALabelThatAllShareDoesNotMakeAllCandidates(t *testing.T) {
	var pods []cluster.Object
	var selectors cluster.SelectorIndex
	requirementsOf := func(pod cluster.Object) []metav1.LabelSelectorRequirement {
		return cluster.Requirements(&metav1.LabelSelector{MatchLabels: pod.GetLabels()})
	}
	for i := range 100 {
		name := fmt.Sprint("pod", i)
		pods = append(pods, fixture.Pod(name, "n1", fixture.Labels("chart", "db", "release", name)))
		selectors.Add(i, fixture.Namespace, requirementsOf(pods[i]))
	}
	byLabel := fixture.Snapshot(pods...).PodLabels(fixture.Namespace)
	if got := byLabel.Candidates(requirementsOf(pods[7])); len(got) != 1 {
		t.Errorf("the pods are %v", got)
	}
	if got := selectors.Candidates(fixture.Namespace, pods[7].GetLabels()); len(got) > 2 {
		t.Errorf("the selectors are %v", got)
	}
}

func TestALabelIndexTakesNumbersInAnyOrderAndMoreThanOnce(t *testing.T) {
	var index cluster.LabelIndex
	web := map[string]string{"app": "web"}
	for _, number := range []int{3, 1, 3, 2} {
		index.Add(number, web)
	}
	index.Add(0, nil)
	got := index.Candidates(cluster.Requirements(&metav1.LabelSelector{MatchLabels: web}))
	if !slices.Equal(got, []int{1, 2, 3}) {
		t.Errorf("got %v", got)
	}
}
