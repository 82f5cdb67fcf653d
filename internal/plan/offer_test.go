package plan

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	policyv1 "k8s.io/api/policy/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/budget"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/plantest"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

func TestASuggestedFlagIsEnough(t *testing.T) {
	db := fixture.LikePod(fixture.Labels("app", "db"))
	for name, tc := range map[string]struct {
		objects []cluster.Object
		flags   []string
	}{
		"room for one restart of two": {[]cluster.Object{
			fixture.VM("a", "n1", unmigratable, fixture.Memory("200Gi")),
			fixture.VM("b", "n1", unmigratable, fixture.Memory("200Gi")),
		}, []string{"--restart-vm=default/a", "--stop-vm=default/b"}},
		"room for a migration or a restart": {[]cluster.Object{
			fixture.VM("a", "n1", none(), withHostDisk(false), fixture.Memory("200Gi")),
			fixture.VM("b", "n1", unmigratable, fixture.Memory("200Gi")),
		}, []string{"--migrate-all", "--stop-vm=default/b"}},
		"a budget over the VM": {
			[]cluster.Object{fixture.VM("a", "n1", unmigratable, db), fixture.Budget("db")},
			[]string{"--restart-vm=default/a --relax-pdb=default/db"},
		},
		"a budget that no flag opens": {[]cluster.Object{fixture.VM("a", "n1", unmigratable, db),
			fixture.Budget("db", func(b *policyv1.PodDisruptionBudget) {
				b.Annotations = map[string]string{budget.RelaxAnnotation: "never"}
			})}, []string{""}},
	} {
		var flags []string
		for _, vm := range planN1(Options{}, twoNodes(tc.objects...)...).VMs {
			flags = append(flags, vm.Flag)
		}
		slices.Sort(flags)
		if !slices.Equal(flags, tc.flags) {
			t.Errorf("%s: got %q, want %q", name, flags, tc.flags)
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
		offered := strings.Contains(remedyOf(vm.Why), "--migrate-all")
		if vm.Action != report.VMRestart || offered != (vm.Name == "a") || vm.Flag != "" {
			t.Errorf("got %+v", vm.VM)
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
		options.Approved = &report.Report{Nodes: []report.Node{n.Report()}}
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
	vm := planN1(Options{MaxShutdowns: new(0)}, twoNodes(fixture.VM("a", "n1", unmigratable))...).VMs[0]
	if vm.Flag != "" {
		t.Errorf("%s is offered, and would not be enough", vm.Flag)
	}
}
