package plan

import (
	"testing"

	"github.com/vmdrain/kubectl-vmdrain/internal/plan/plantest"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

// approving returns a plan for n1 that has some VMs.
func approving(vms ...report.VM) *report.Report {
	r := NewReport(report.Drainable)
	for i := range vms {
		vms[i].Namespace = fixture.Namespace
	}
	r.DryRun = true
	r.Nodes = []report.Node{{Name: "n1", VMs: vms}}
	return r
}

func TestNoShutdownGoesBeyondTheApprovedPlan(t *testing.T) {
	restart := report.VM{Name: "a", Action: report.VMRestart}
	stop := report.VM{Name: "a", Action: report.VMStop}
	discard := stop
	byOwner := stop
	discard.Reason = report.ReasonNotRestartable
	byOwner.Reason = report.ReasonShuttingDown
	for name, test := range map[string]struct {
		guest    *fixture.Guest
		approved report.VM
		want     report.VMAction
	}{
		"as approved":              {fixture.VM("a", "n1", plantest.OnDrain("restart")), restart, report.VMRestart},
		"a stop covers a restart":  {fixture.VM("a", "n1", plantest.OnDrain("restart")), stop, report.VMRestart},
		"a restart covers no stop": {fixture.VM("a", "n1", plantest.OnDrain("stop")), restart, report.VMBlocked},
		"a migration covers none": {
			fixture.VM("a", "n1", plantest.OnDrain("restart")),
			report.VM{Name: "a", Action: report.VMMigrate},
			report.VMBlocked,
		},
		"nor does the owner's stop": {fixture.VM("a", "n1", plantest.OnDrain("stop")), byOwner, report.VMBlocked},
		"a stop covers no discard":  {fixture.VM("a", "n1", unmigratable).Bare(), stop, report.VMBlocked},
		"a discard as approved":     {fixture.VM("a", "n1", unmigratable).Bare(), discard, report.VMStop},
		"a newcomer":                {fixture.VM("b", "n1", plantest.OnDrain("restart")), restart, report.VMBlocked},
		"a newcomer that migrates":  {fixture.VM("b", "n1"), restart, report.VMMigrate},
	} {
		vm := planN1(Options{Approved: approving(test.approved), DiscardVMs: plantest.Names("a")},
			twoNodes(test.guest)...).VMs[0]
		if vm.Action != test.want || (vm.Reason == report.ReasonNotApproved) != (test.want == report.VMBlocked) {
			t.Errorf("%s: got %s: %+v", name, vm.Action, vm.Why)
		}
	}
	vm := planN1(Options{Approved: approving(stop)}, twoNodes(fixture.VM("a", "n1", unmigratable))...).VMs[0]
	if vm.Action != report.VMBlocked {
		t.Errorf("the approval has granted a %s", vm.Action)
	}
	vm = planN1(Options{Approved: approving()}, twoNodes(fixture.VM("a", "n1", unmigratable))...).VMs[0]
	if vm.Flag != "" {
		t.Errorf("%s is offered, and would not be enough", vm.Flag)
	}
}

func TestNoBudgetIsOpenedBeyondTheApprovedPlan(t *testing.T) {
	objects := twoNodes()
	for _, name := range []string{"known", "new"} {
		objects = append(objects, fixture.All(fixture.DeploymentWith(name, fixture.Pod(name, "n1"))...),
			fixture.Budget(name))
	}
	approved := approving()
	approved.Nodes[0].Budgets = []report.Budget{
		{Namespace: fixture.Namespace, Name: "known", Action: report.BudgetRelax},
		{Namespace: fixture.Namespace, Name: "new", Action: report.BudgetRespect},
	}
	b := planN1(Options{Approved: approved, RelaxBudgets: plantest.Names("new")}, objects...).Budgets
	if b[0].Action != report.BudgetRelax || b[1].Reason != report.ReasonNotApproved {
		t.Errorf("got %+v and %+v", b[0].Budget, b[1].Budget)
	}
}
