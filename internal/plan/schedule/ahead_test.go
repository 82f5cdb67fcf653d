package schedule

import (
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/lifecycle"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

func TestPlanAhead(t *testing.T) {
	node := fixture.Node
	vm := fixture.VM
	finished := at(rollID, undo.StageFinished)
	rebooting := func(name string, options ...fixture.NodeOption) cluster.Object {
		return node(name, append(options, drained, at(rollID, undo.StageReturn))...)
	}
	memory := func(size string) fixture.NodeOption { return fixture.Allocatable(corev1.ResourceMemory, size) }
	blocked := fixture.Annotated(lifecycle.OnDrainAnnotation, "block")
	unscheduled := fixture.Migration("y-ahead", "y")
	unscheduled.Spec.AddedNodeSelector = map[string]string{corev1.LabelHostname: "a"}
	// Node a has finished, b is out, and c and d are to come.
	midway := fixture.All(node("a", finished), rebooting("b"), node("c"), node("d"))
	for _, test := range []struct {
		name    string
		rules   Rules
		objects []cluster.Object
		want    []string
	}{
		{"the next node only", wide(1), []cluster.Object{midway, vm("x", "c"), vm("y", "d")}, []string{"x c>a"}},
		{
			"another node's migration has yet to take its room", inOrder(1),
			[]cluster.Object{midway, vm("x", "c"), vm("y", "d"), unscheduled}, nil,
		},
		{
			"as many nodes as are out", wide(2),
			[]cluster.Object{node("a", finished), rebooting("b"), rebooting("e"), node("c"), node("d"),
				vm("x", "c"), vm("y", "d")},
			[]string{"x c>a", "y d>a"},
		},
		{
			"no node has finished", wide(1),
			[]cluster.Object{node("outside"), rebooting("b"), node("c"), vm("x", "c")}, nil,
		},
		{
			"a node outside the roll", wide(1),
			[]cluster.Object{node("a", finished, memory("1Mi")), node("outside"), rebooting("b"), node("c"),
				vm("x", "c")},
			[]string{"x c>outside"},
		},
		{
			"room only on a node to come", inOrder(1),
			[]cluster.Object{node("a", finished, memory("1Mi")), rebooting("b"), node("c"), node("d"), vm("x", "c")},
			nil,
		},
		{
			"a VM that is restarted stays", wide(1),
			[]cluster.Object{midway, vm("x", "c"), vm("y", "c", fixture.Eviction(virtv1.EvictionStrategyNone)),
				vm("p", "d"), vm("q", "d"), vm("r", "d")},
			[]string{"x c>a"},
		},
		{
			"a blocked node is passed over", inOrder(1).skipping(),
			[]cluster.Object{midway, vm("x", "c"), vm("y", "c", blocked), vm("z", "d")}, []string{"z d>a"},
		},
		{
			"a blocked node ends a roll that keeps its order", inOrder(1),
			[]cluster.Object{midway, vm("x", "c"), vm("y", "c", blocked), vm("z", "d")}, nil,
		},
		{
			"the window has time for it after the node that is out", wide(1).within(25 * time.Minute),
			[]cluster.Object{midway, vm("x", "c"), vm("y", "d")}, []string{"x c>a"},
		},
		{
			"the window would have time for it only now", wide(1).within(15 * time.Minute),
			[]cluster.Object{midway, vm("x", "c"), vm("y", "d")}, nil,
		},
		{
			"room is short until the other node is back", wide(1),
			[]cluster.Object{node("a", finished, memory("12Gi")), rebooting("b"), node("c"),
				vm("x", "c", fixture.Memory("8Gi")), vm("y", "c", fixture.Memory("8Gi"))},
			nil,
		},
		{
			"two nodes do not count on the same room", inOrder(2),
			[]cluster.Object{node("a", finished, memory("12Gi")), rebooting("b"), rebooting("e"), node("c"), node("d"),
				vm("x", "c", fixture.Memory("8Gi")), vm("y", "d", fixture.Memory("8Gi"))},
			[]string{"x c>a"},
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			s := snapshotOf(test.objects...)
			var names, got []string
			for _, node := range s.Nodes {
				if node.Name != "outside" {
					names = append(names, node.Name)
				}
			}
			for _, next := range NewRoll(s, names, test.rules, &plan.Options{}).PlanAhead(s) {
				for _, vm := range next.VMs {
					got = append(got, fmt.Sprintf("%s %s>%s", vm.Name, next.Node, vm.Target))
				}
			}
			if !slices.Equal(got, test.want) {
				t.Errorf("got %q, want %q", got, test.want)
			}
		})
	}
}

func TestAForecastHasTheMovesAhead(t *testing.T) {
	names := []string{"a", "b", "c", "d"}
	for release, want := range map[string][]string{
		"v1.9.0": {"x>a", "y>a", "z>b"},
		"v1.5.0": nil, // It cannot be kept from sending them to a node that is still to come.
	} {
		s := fixture.Snapshot(fixture.KubeVirt(release), fixture.Nodes(names...),
			fixture.VM("w", "b"), fixture.VM("x", "c"), fixture.VM("y", "c"), fixture.VM("z", "d"))
		forecast := forecastOf(t, NewRoll(s, names, inOrder(1), &plan.Options{}), s)
		var got []string
		for _, n := range forecast.Nodes {
			for _, vm := range n.VMs {
				if vm.Ahead {
					got = append(got, vm.Name+">"+vm.Target)
				}
			}
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s: %q move ahead, want %q", release, got, want)
		}
		// Only a node whose VMs have left already takes no longer than an empty one.
		asQuickAsEmpty := forecast.Nodes[2].Estimate.Seconds == forecast.Nodes[0].Estimate.Seconds
		if asQuickAsEmpty != (want != nil) {
			t.Errorf("%s: c takes %+v, and a %+v", release, forecast.Nodes[2].Estimate, forecast.Nodes[0].Estimate)
		}
	}
}
