package cluster_test

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

func TestWithReplacesObjectsInACopy(t *testing.T) {
	a := fixture.Pod("a", "n1")
	b := fixture.Pod("b", "n2")
	moved := fixture.Pod("a", "n2")
	before := fixture.Snapshot(b, a, fixture.Nodes("n2", "n1"))
	before.Warnings = []string{"no budgets were saved"}
	after := before.With(map[cluster.Object]cluster.Object{a: moved})

	both := []*corev1.Pod{moved, b}
	onlyOnN2 := slices.Equal(after.PodsOn("n2"), both) && len(after.PodsOn("n1")) == 0
	if !slices.Equal(after.Pods, both) || !onlyOnN2 {
		t.Errorf("the copy has %v, with %v on n2", after.Pods, after.PodsOn("n2"))
	}
	sameLists := slices.Equal(after.Nodes, before.Nodes) && slices.Equal(after.Warnings, before.Warnings)
	if !sameLists || after.Now != before.Now {
		t.Errorf("the rest has changed: %+v", after)
	}
	if !slices.Equal(before.PodsOn("n1"), []*corev1.Pod{a}) || !slices.Contains(before.Objects(), cluster.Object(a)) {
		t.Errorf("the original has changed: %+v", before)
	}
}
