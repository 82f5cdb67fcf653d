package plan

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/types"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/plantest"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

func inNamespace(name string) fixture.GuestOption { return fixture.LikePod(fixture.InNamespace(name)) }

func patterns(texts ...string) (all []types.NamespacedName) {
	for _, text := range texts {
		namespace, name, _ := strings.Cut(text, "/")
		all = append(all, types.NamespacedName{Namespace: namespace, Name: name})
	}
	return all
}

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

func TestConsentByName(t *testing.T) {
	objects := twoNodes(
		fixture.VM("db", "n1", unmigratable, inNamespace("prod")),
		fixture.VM("db2", "n1", unmigratable, inNamespace("prod-eu")),
		fixture.VM("toy", "n1", unmigratable, inNamespace("dev")), fixture.VM("mobile", "n1", inNamespace("dev")),
		fixture.VM("guarded", "n1", plantest.OnDrain("block"), inNamespace("dev")),
	)
	for _, test := range []struct{ restart, stop, want string }{
		{"prod/db", "none/none", "db2:blocked db:restart guarded:blocked toy:blocked"},
		{"prod*/db*", "dev/*", "db2:restart db:restart guarded:blocked toy:stop"},
		{"*/db?", "*/*", "db2:restart db:stop guarded:blocked toy:stop"},
	} {
		if got := notMigrating(planN1(Options{RestartVMs: patterns(test.restart), StopVMs: patterns(test.stop)},
			objects...)); got != test.want {
			t.Errorf("%+v: got %q", test, got)
		}
	}
}

func TestTheFlagForOneVMIsOfferedBeforeTheBlanketOne(t *testing.T) {
	plantest.WantWords(t, remedyOf(planN1(Options{}, twoNodes(fixture.VM("a", "n1", unmigratable))...).VMs[0].Why),
		"another node: --restart-vm=default/a\nto reboot any VM that cannot migrate: --unmovable=restart")
}

func TestMigrateAllIsOfferedOnlyWhereItSparesARestart(t *testing.T) {
	none := fixture.Eviction(virtv1.EvictionStrategyNone)
	n := planN1(Options{},
		twoNodes(fixture.VM("a", "n1", none), fixture.VM("b", "n1", none, unmigratable),
			fixture.VM("c", "n1", plantest.OnDrain("restart")))...)
	for _, vm := range n.VMs {
		if offered := strings.Contains(remedyOf(vm.Why), "--migrate-all"); vm.Action != report.VMRestart ||
			offered != (vm.Name == "a") || vm.Flag != "" {
			t.Errorf("got %+v", vm.VM)
		}
	}
}

func TestExpendableNamespaces(t *testing.T) {
	var objects []cluster.Object
	for _, namespace := range []string{"openshift-dns", "shop"} {
		objects = append(objects, fixture.Pod("bare", "n1", fixture.InNamespace(namespace)),
			plantest.ManagedPod("scratch", "n1", fixture.InNamespace(namespace), fixture.EmptyDir()))
	}
	for _, pod := range planN1(Options{ExpendableNamespaces: []string{"openshift-*", "sho"}}, twoNodes(objects...)...).Pods {
		if blocked := pod.Action == report.PodBlocked; blocked != (pod.Namespace == "shop") ||
			blocked != strings.Contains(remedyOf(pod.Why), "--expendable-namespaces=shop") {
			t.Errorf("got %+v", pod.Pod)
		}
	}
}

func TestOptionsThatNameWhatIsNotThere(t *testing.T) {
	node := fixture.Node("n1")
	record := undo.Node{Header: undo.For("n1"), VMs: []undo.Resident{{Namespace: "default", Name: "replica-x"}}}
	record.Write(node)
	s := fixture.Snapshot(node, fixture.VM("elsewhere", "n2"), fixture.VM("bare", "n2").Bare())
	ran := approving()
	ran.DryRun = false
	respectful := approving()
	respectful.Nodes[0].Pods = []report.Pod{{Name: "p"}}
	respectful.Nodes[0].Budgets = []report.Budget{{Name: "web", Action: report.BudgetRespect, Pods: []string{"p"}}}
	for _, test := range []struct {
		options Options
		want    string
	}{
		{Options{StopVMs: plantest.Names("else*", "bare", "replica-x"), Approved: approving()}, ""},
		{Options{StopVMs: plantest.Names("bare", "typo")}, "--stop-vm=default/typo matches no VM"},
		{Options{RestartVMs: patterns("dev/*")}, "--restart-vm=dev/* matches no VM"},
		{Options{RestartVMs: plantest.Names("a[")}, `"a[": syntax error in pattern`},
		{Options{ExpendableNamespaces: []string{"["}}, "syntax error in pattern"},
		{Options{MaxShutdowns: new(-1)}, "negative"},
		{Options{Approved: approving(), DisableEviction: true}, ""},
		{Options{Approved: respectful, DisableEviction: true}, "past PDB web"},
		{Options{Approved: ran}, "report of a run"},
		{Options{Approved: NewReport(report.Error)}, "report of an error"},
		{
			Options{Approved: &report.Report{DryRun: true, Command: report.CommandRestore, Nodes: ran.Nodes}},
			"about a restore",
		},
		{
			Options{Approved: &report.Report{DryRun: true, Nodes: []report.Node{{Name: "n7"}}}},
			"is for n7, and not for n1",
		},
	} {
		options, err := test.options.Complete()
		if err == nil {
			err = options.CheckAgainst(s, []string{"n1"})
		}
		if (err == nil) != (test.want == "") || !strings.Contains(fmt.Sprint(err), test.want) {
			t.Errorf("got %v, want %q", err, test.want)
		}
	}
}

func TestAnApprovedPlanIsACeiling(t *testing.T) {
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
	if vm := planN1(Options{Approved: approving(stop)}, twoNodes(fixture.VM("a", "n1", unmigratable))...).VMs[0]; vm.Action != report.VMBlocked {
		t.Errorf("the approval has granted a %s", vm.Action)
	}
	if vm := planN1(Options{Approved: approving()}, twoNodes(fixture.VM("a", "n1", unmigratable))...).VMs[0]; vm.Flag != "" {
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
		{Namespace: fixture.Namespace, Name: "known", Action: report.BudgetRelax}, {
			Namespace: fixture.Namespace,
			Name:      "new",
			Action:    report.BudgetRespect,
		},
	}
	if b := planN1(Options{Approved: approved, RelaxBudgets: plantest.Names("new")}, objects...).Budgets; b[0].Action != report.BudgetRelax || b[1].Reason != report.ReasonNotApproved {
		t.Errorf("got %+v and %+v", b[0].Budget, b[1].Budget)
	}
}

func TestAnOrderMustBeAWholeNumber(t *testing.T) {
	for value, want := range map[string]int{"3": 3, "-2\n": -2, "+1": 1, "": 0} {
		for _, guest := range []*fixture.Guest{
			fixture.VM("a", "n1", fixture.Annotated(OrderAnnotation, value)).Bare(),
			fixture.VM("a", "n1").Edit(func(vm *cluster.VM) {
				vm.Annotations = map[string]string{OrderAnnotation: value}
			}),
		} {
			if vm := planN1(Options{}, twoNodes(guest)...).VMs[0]; vm.Order != want || vm.Action != report.VMMigrate {
				t.Errorf("%q: got %+v", value, vm.VM)
			}
		}
	}
	for _, value := range []string{"first", "1.5", "99999999999999999999"} {
		vm := planN1(Options{}, twoNodes(fixture.VM("a", "n1", fixture.Annotated(OrderAnnotation, value)))...).VMs[0]
		plantest.WantWords(t, vm.Message, OrderAnnotation+"="+value)
		if vm.Action != report.VMBlocked || vm.Reason != report.ReasonInvalidAnnotation {
			t.Errorf("%q: got %+v", value, vm.VM)
		}
	}
}

func TestTheSuggestedFlagsGiveAPlanThatCanBeApproved(t *testing.T) {
	suggested := 0
	for seed := range uint64(500) {
		random := rand.New(rand.NewPCG(seed, 0))
		objects := []cluster.Object{
			fixture.Node("n1"), roomFor("n2", 4+random.IntN(12)), roomFor("n3", 2+random.IntN(8)),
		}
		options := Options{}
		for i := range 2 + random.IntN(5) {
			kind := [][]fixture.GuestOption{
				nil, nil, {unmigratable}, {fixture.Eviction(virtv1.EvictionStrategyNone)}, {pinned()},
			}[random.IntN(5)]
			objects = append(objects, sized(fmt.Sprint(i), 1+random.IntN(8), random.Int32N(3), kind...))
			if random.IntN(6) == 0 {
				options.StopVMs = append(options.StopVMs, plantest.Names(fmt.Sprint(i))...)
			}
		}
		blockers := planN1(options, objects...).Report().AllBlockers()
		for _, blocker := range blockers {
			flag, value, _ := strings.Cut(blocker.Flag, "=")
			switch flag {
			case "--migrate-all":
				options.MigrateAll = true
			case "--restart-vm":
				options.RestartVMs = append(options.RestartVMs, patterns(value)...)
			case "--stop-vm":
				options.StopVMs = append(options.StopVMs, patterns(value)...)
			case "--unmovable":
				options.RestartUnmovable = options.RestartUnmovable || value == "restart"
				options.StopUnmovable = options.StopUnmovable || value == "stop"
			default:
				t.Errorf("seed %d: no flag is offered for %v, and a stop would do", seed, blocker)
			}
		}
		n := planN1(options, objects...)
		options.Approved = (&report.Report{Nodes: []report.Node{n.Report()}})
		if isBlocked(n) {
			t.Errorf("seed %d: %+v leaves %v", seed, options, n.Report().AllBlockers())
		} else if again := notMigrating(planN1(options, objects...)); again != notMigrating(n) {
			t.Errorf("seed %d: %s is approved, and becomes %s", seed, notMigrating(n), again)
		}
		suggested += min(len(blockers), 1)
	}
	if suggested < 250 {
		t.Errorf("only %d plans were blocked", suggested)
	}
}

func TestAnOfferNamesWhoElseWouldGoDown(t *testing.T) {
	n := planN1(Options{StopVMs: plantest.Names("db")}, fixture.Node("n1"), roomFor("n2", 8), sized("db", 8, 9),
		sized("gpu", 4, 0, unmigratable))
	plantest.WantWords(t, remedyOf(n.VMs[1].Why), "which would also take down default/db: --restart-vm=default/gpu")
}

func TestNoFlagIsOfferedThatWouldGoBeyondMaxShutdowns(t *testing.T) {
	if vm := planN1(Options{MaxShutdowns: new(0)}, twoNodes(fixture.VM("a", "n1", unmigratable))...).VMs[0]; vm.Flag != "" {
		t.Errorf("%s is offered, and would not be enough", vm.Flag)
	}
}
