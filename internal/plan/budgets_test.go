package plan

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/plantest"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

func TestBudgetsAreWalkedInTheOrderOfTheDrain(t *testing.T) {
	team := fixture.Labels("team", "x")
	critical := fixture.Priority(criticalPriority)
	tied := func(node string) fixture.PodOption { return fixture.Selects(corev1.LabelHostname, node) }
	for name, tc := range map[string]struct {
		objects []cluster.Object
		blocked bool
	}{
		"one wave": {
			[]cluster.Object{
				plantest.ManagedPod("tied", "n1", team, tied("n1")), plantest.ManagedPod("free", "n1", team),
			}, false,
		},
		"the tied pod goes last": {
			[]cluster.Object{
				plantest.ManagedPod("tied", "n1", team, tied("n1"), critical), plantest.ManagedPod("free", "n1", team),
			}, false,
		},
		"the tied pod goes first": {
			[]cluster.Object{
				plantest.ManagedPod("tied", "n1", team, tied("n1")), plantest.ManagedPod("free", "n1", team, critical),
			}, true,
		},
		"a stopped VM goes first": {
			[]cluster.Object{
				fixture.VM("tied", "n1", pinned(), fixture.LikePod(team)), plantest.ManagedPod("free", "n1", team),
			},
			true,
		},
		"a later node's goes first": {
			[]cluster.Object{
				plantest.ManagedPod("tied", "n2", team, tied("n2")), plantest.ManagedPod("free", "n1", team, critical),
			}, true,
		},
		"an earlier node's goes last": {
			[]cluster.Object{
				plantest.ManagedPod("tied", "n1", team, tied("n1"), critical), plantest.ManagedPod("free", "n2", team),
			}, false,
		},
	} {
		s := fixture.Snapshot(twoNodes(append(tc.objects, fixture.Node("n3"),
			fixture.Budget("team", fixture.Covers("team", "x")))...)...)
		r := New(s, &Options{StopUnmovable: true}, Hints{}).Plan("n1", "n2")
		if (r.Result == report.Blocked) != tc.blocked {
			t.Errorf("%s: got %+v", name, r.Nodes)
		}
	}
}

func TestWhatThePlanRespectsIsNeverOpened(t *testing.T) {
	hints := Hints{Respected: sets.New[types.NamespacedName]()}
	verdict := func(pods ...*corev1.Pod) []*Node {
		objects := append(fixture.DeploymentWith("web", pods...), fixture.Budget("web"))
		return New(fixture.Snapshot(twoNodes(objects...)...), &Options{}, hints).Drain("n1")
	}
	hints.KeepBudgetsClosed(verdict(fixture.Pod("a", "n1"), fixture.Pod("b", "n2")))
	if scaledDown := verdict(fixture.Pod("a", "n1"))[0].Budgets[0]; scaledDown.Action != report.BudgetBlocked {
		t.Errorf("got %+v", scaledDown.Budget)
	}
}
