package schedule

import (
	"slices"
	"testing"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

func TestOrder(t *testing.T) {
	node := fixture.Node
	vm := fixture.VM
	for _, test := range []struct {
		name    string
		objects []cluster.Object
		want    []string
	}{
		{"by name among equals", []cluster.Object{node("a"), node("b")}, []string{"a", "b"}},
		{
			"fewest VMs",
			[]cluster.Object{node("a"), node("b"), vm("x", "a"), vm("y", "a"), vm("z", "b", fixture.Memory("64Gi"))},
			[]string{"b", "a"},
		},
		{
			"least memory",
			[]cluster.Object{node("a"), node("b"), vm("x", "a", fixture.Memory("8Gi")), vm("y", "b")},
			[]string{"b", "a"},
		},
		{"a node that is out", []cluster.Object{node("a"), node("b", drained), vm("x", "b")}, []string{"b", "a"}},
		{
			"a rebooting node before another that is out",
			[]cluster.Object{node("a", drained), node("b", drained, at(rollID, undo.StageReturn))},
			[]string{"b", "a"},
		},
		{"a finished node", []cluster.Object{node("a", at(rollID, undo.StageFinished)), node("b")}, []string{"b"}},
		{
			"another roll's marks",
			[]cluster.Object{node("a", at("april", undo.StageFinished)), node("b", at("april", undo.StageSettle))},
			[]string{"a", "b"},
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			s := snapshotOf(test.objects...)
			got := namesIn(forecastOf(t, NewRoll(s, []string{"b", "a"}, wide(1), &plan.Options{}), s))
			if !slices.Equal(got, test.want) {
				t.Errorf("got %v, want %v", got, test.want)
			}
		})
	}
}
