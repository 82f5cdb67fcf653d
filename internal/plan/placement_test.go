package plan

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/plantest"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

func TestNoVMIsPreemptedForAnythingThatLeaves(t *testing.T) {
	const large = "200Gi"
	important := func(g *fixture.Guest) *fixture.Guest {
		fixture.Priority(1000)(g.Launcher)
		return g
	}
	takesRoom := fixture.Requests(corev1.ResourceMemory, large)
	for name, leaving := range map[string]cluster.Object{
		"a migration": important(fixture.VM("erp", "n1", fixture.Memory(large))),
		"a restart":   important(fixture.VM("erp", "n1", fixture.Memory(large), none())),
		"a pod":       plantest.ManagedPod("erp", "n1", takesRoom, fixture.Priority(1000)),
	} {
		t.Run(name, func(t *testing.T) {
			blockers := planN1(Options{BestEffort: true},
				twoNodes(leaving, fixture.VM("lab", "n2", fixture.Memory(large)))...).Report().AllBlockers()
			if len(blockers) != 1 || blockers[0].Reason != report.ReasonPreemption {
				t.Fatalf("got %+v", blockers)
			}
			plantest.WantWords(t, blockers[0].Message, "VM default/lab on n2")

			for name, others := range map[string][]cluster.Object{
				"an ordinary pod makes way": {plantest.ManagedPod("batch", "n2", takesRoom), fixture.VM("lab", "n2")},
				"a third node has room":     {fixture.VM("lab", "n2", fixture.Memory(large)), fixture.Node("n3")},
			} {
				if n := planN1(Options{}, twoNodes(append(others, leaving)...)...); isBlocked(n) {
					t.Errorf("%s: got %+v", name, n.Report().AllBlockers())
				}
			}
		})
	}
}
