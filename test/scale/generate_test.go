package scale_test

import (
	"bytes"
	"testing"

	"github.com/vmdrain/kubectl-vmdrain/internal/source/files"
	"github.com/vmdrain/kubectl-vmdrain/test/scale"
)

func TestWrite(t *testing.T) {
	size := scale.Size{Nodes: 6, VMs: 23, Pods: 70}
	var first, second bytes.Buffer
	for _, out := range []*bytes.Buffer{&first, &second} {
		if err := scale.Write(out, size, 1); err != nil {
			t.Fatal(err)
		}
	}
	if !bytes.Equal(first.Bytes(), second.Bytes()) {
		t.Error("the same seed gave different clusters")
	}
	s, err := files.Load(t.Context(), []string{files.Stdin}, &first)
	if err != nil {
		t.Fatal(err)
	}
	if got := (scale.Size{Nodes: len(s.Nodes), VMs: len(s.VMs), Pods: len(s.Pods) - len(s.VMIs)}); got != size {
		t.Errorf("size = %+v, want %+v", got, size)
	}
	for _, vmi := range s.VMIs {
		if s.Launcher(vmi) == nil || s.VMOf(vmi) == nil {
			t.Errorf("VMI %s lacks its launcher or its VM", vmi.Name)
		}
	}
}

func TestEveryShapeGrowsTenfold(t *testing.T) {
	workloads := func(s scale.Size) int {
		return s.VMs + s.Pods + s.Singles + s.ApartVMs + s.ApartPods + s.ZoneVMs
	}
	for _, shape := range scale.Shapes() {
		if workloads(shape.Large) != 10*workloads(shape.Small) {
			t.Errorf("%s grows from %+v to %+v", shape.Name, shape.Small, shape.Large)
		}
	}
}

func TestSinglesAndApartGroups(t *testing.T) {
	var saved bytes.Buffer
	size := scale.Size{Nodes: 4, Singles: 5, ApartVMs: 6, ApartPods: 7, GroupSize: 3}
	if err := scale.Write(&saved, size, 1); err != nil {
		t.Fatal(err)
	}
	s, err := files.Load(t.Context(), []string{files.Stdin}, &saved)
	if err != nil {
		t.Fatal(err)
	}
	if len(s.Budgets) != size.Singles {
		t.Errorf("there are %d budgets", len(s.Budgets))
	}
	type groupOnNode struct{ group, node string }
	taken := map[groupOnNode]bool{}
	for _, pod := range s.Pods {
		if pod.Spec.Affinity != nil {
			taken[groupOnNode{pod.Labels["group"], pod.Spec.NodeName}] = true
		}
	}
	if len(taken) != size.ApartVMs+size.ApartPods {
		t.Errorf("the members of the groups have only %d places of their own", len(taken))
	}
}
