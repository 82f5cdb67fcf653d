package budget_test

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/budget"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

func TestAPodOnADeadNodeIsNobodysReplacement(t *testing.T) {
	unready := fixture.UnreadyFor(time.Minute)
	for name, test := range map[string]struct {
		node  *corev1.Node
		waits bool
	}{
		"dead":      {fixture.Node("n3", fixture.Unreachable()), false},
		"Ready":     {fixture.Node("n3"), true},
		"rebooting": {fixture.Node("n3", fixture.Unreachable(), fixture.Cordoned(), fixture.OnRecord()), true},
	} {
		pod := leaving()
		objects := fixture.DeploymentWith("web", pod, fixture.Pod("b", there), fixture.Pod("c", "n3", unready))
		s := scenario{
			objects: append(objects, test.node),
			pdb:     fixture.Budget("web", fixture.MaxUnavailable("0")),
			options: naming("web"),
		}
		if awaits := s.want(t, "relax Named").AwaitedBeforeOpening(pod); (awaits != "") != test.waits {
			t.Errorf("%s: it waits for %q", name, awaits)
		}
	}
}

func TestAStatefulSetCannotReplaceAPodOnADeadNode(t *testing.T) {
	for node, want := range map[*corev1.Node]string{
		fixture.Node("n3"):                        "respect Satisfiable",
		fixture.Node("n3", fixture.Unreachable()): "blocked Unsatisfiable",
	} {
		objects := fixture.StatefulSetWith("web", leaving(), fixture.Pod("b", there),
			fixture.Pod("c", "n3", fixture.Terminating()))
		s := scenario{objects: append(objects, node), pdb: fixture.Budget("web", fixture.MinAvailable("2"))}
		v := s.want(t, want)
		if strings.Contains(v.Message, "not Ready (n3)") == cluster.NodeReady(node) {
			t.Errorf("got %s", v.Message)
		}
	}
}

func TestWhetherAWorkloadHasBeenScaledBelowItsBudget(t *testing.T) {
	labelled := fixture.LikePod(fixture.Labels(fixture.AppLabel, "web"))
	for name, test := range map[string]struct {
		objects []cluster.Object
		healthy int32
		want    bool
	}{
		"scaled to zero":         {[]cluster.Object{fixture.Deployment("web", 0)}, 0, true},
		"scaled to one":          {fixture.StatefulSetWith("web", fixture.Pod("a", there)), 1, true},
		"its pod is yet to come": {[]cluster.Object{fixture.Deployment("web", 1)}, 0, false},
		"its VM has been halted": {
			[]cluster.Object{fixture.VM("a", there, labelled).RunStrategy(virtv1.RunStrategyHalted).VM}, 0, true,
		},
		"its VM is yet to boot":  {[]cluster.Object{fixture.VM("a", there, labelled).VM}, 0, false},
		"an operator's, unknown": {nil, 0, false},
		"an operator's beside it": {
			[]cluster.Object{
				fixture.Deployment("web", 0), fixture.Pod("a", there, fixture.Labels(fixture.AppLabel, "web")),
			},
			0,
			false,
		},
	} {
		pdb := fixture.Budget("web", fixture.MinAvailable("2"))
		pdb.Status = policyv1.PodDisruptionBudgetStatus{CurrentHealthy: test.healthy, DesiredHealthy: 2}
		index := budget.NewIndex(fixture.Snapshot(append(test.objects, pdb)...))
		if got := index.HasAllWantedPods(pdb); got != test.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}
