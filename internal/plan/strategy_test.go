package plan

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/lifecycle"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/plantest"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

func TestStrategyTable(t *testing.T) {
	type guest = []fixture.GuestOption
	var (
		none       = fixture.Eviction(virtv1.EvictionStrategyNone)
		ifPossible = fixture.Eviction(virtv1.EvictionStrategyLiveMigrateIfPossible)
		external   = fixture.Eviction(virtv1.EvictionStrategyExternal)
		restart    = Options{RestartUnmovable: true}
		stop       = Options{StopUnmovable: true}
		both       = Options{RestartUnmovable: true, StopUnmovable: true}
	)
	for name, tc := range map[string]struct {
		guest   guest
		options Options
		action  report.VMAction
		reason  report.Reason
		flag    string
	}{
		"LiveMigrate": {nil, both, report.VMMigrate, report.ReasonLiveMigratable, ""},
		"LiveMigrate, unmigratable": {
			guest{unmigratable}, Options{}, report.VMBlocked, report.ReasonNotMigratable, "--restart-vm=default/a",
		},
		"LiveMigrate, unmigratable, restart": {
			guest{unmigratable}, both, report.VMRestart, report.ReasonNotMigratable, "",
		},
		"LiveMigrate, unmigratable, stop": {
			guest{unmigratable}, stop, report.VMStop, report.ReasonNotMigratable, "",
		},
		"LiveMigrate, pinned": {
			guest{pinned()}, Options{}, report.VMBlocked, report.ReasonNoTargetNode, "--stop-vm=default/a",
		},
		"LiveMigrate, pinned, only restart": {
			guest{pinned()}, restart, report.VMBlocked, report.ReasonNoTargetNode, "--stop-vm=default/a",
		},
		"LiveMigrate, pinned, both": {guest{pinned()}, both, report.VMStop, report.ReasonNoTargetNode, ""},
		"LiveMigrate, pinned, best effort": {
			guest{pinned()}, Options{BestEffort: true}, report.VMMigrate, report.ReasonBestEffort, "",
		},
		"best effort overrides nothing else": {
			guest{unmigratable},
			Options{BestEffort: true},
			report.VMBlocked,
			report.ReasonNotMigratable,
			"--restart-vm=default/a",
		},
		"IfPossible": {
			guest{ifPossible}, Options{}, report.VMMigrate, report.ReasonLiveMigratable, "",
		},
		"IfPossible, unmigratable": {
			guest{ifPossible, unmigratable}, Options{}, report.VMRestart, report.ReasonNotMigratable, "",
		},
		"IfPossible, unmigratable and pinned": {
			guest{ifPossible, unmigratable, pinned()},
			Options{},
			report.VMBlocked,
			report.ReasonNotMigratable,
			"--stop-vm=default/a",
		},
		"IfPossible, pinned": {
			guest{ifPossible, pinned()}, Options{}, report.VMBlocked, report.ReasonNoTargetNode, "--stop-vm=default/a",
		},
		"None": {guest{none}, stop, report.VMRestart, report.ReasonStrategyNone, ""},
		"None, migrate all": {
			guest{none}, Options{MigrateAll: true}, report.VMMigrate, report.ReasonLiveMigratable, "",
		},
		"None, migrate all, unmigratable": {
			guest{none, unmigratable}, Options{MigrateAll: true}, report.VMRestart, report.ReasonNotMigratable, "",
		},
		"None, pinned": {
			guest{none, pinned()}, restart, report.VMBlocked, report.ReasonStrategyNone, "--stop-vm=default/a",
		},
		"None, pinned, stop": {
			guest{none, pinned()}, stop, report.VMStop, report.ReasonStrategyNone, "",
		},
		"None, could restart on the same node": {
			guest{none, fixture.LikePod(fixture.Tolerates(corev1.TaintNodeUnschedulable))},
			Options{},
			report.VMBlocked,
			report.ReasonStrategyNone,
			"--migrate-all",
		},
		"External": {guest{external}, both, report.VMHandover, report.ReasonExternal, ""},
		"External, unmigratable": {
			guest{external, unmigratable}, both, report.VMHandover, report.ReasonExternal, "",
		},
		"annotated migrate": {
			guest{none, plantest.OnDrain("migrate")}, Options{}, report.VMMigrate, report.ReasonLiveMigratable, "",
		},
		"annotated migrate, unmigratable": {
			guest{unmigratable, plantest.OnDrain("migrate")}, both, report.VMBlocked, report.ReasonNotMigratable, "",
		},
		"annotated restart": {
			guest{plantest.OnDrain("restart")}, Options{}, report.VMRestart, report.ReasonAnnotated, "",
		},
		"annotated restart, pinned": {
			guest{pinned(), plantest.OnDrain("restart")}, both, report.VMBlocked, report.ReasonAnnotated, "",
		},
		"annotated stop": {
			guest{plantest.OnDrain("stop")}, Options{}, report.VMStop, report.ReasonAnnotated, "",
		},
		"annotated block": {
			guest{plantest.OnDrain("block")}, both, report.VMBlocked, report.ReasonAnnotated, "",
		},
		"annotated with a typo": {
			guest{plantest.OnDrain("Stop")}, both, report.VMBlocked, report.ReasonInvalidAnnotation, "",
		},
	} {
		t.Run(name, func(t *testing.T) {
			vm := planN1(tc.options, twoNodes(fixture.VM("a", "n1", tc.guest...))...).VMs[0]
			if vm.Action != tc.action || vm.Reason != tc.reason || vm.Flag != tc.flag {
				t.Errorf("got %s %+v, want %s for reason %s with flag %q",
					vm.Action, vm.Why, tc.action, tc.reason, tc.flag)
			}
			if vm.Action == report.VMBlocked && vm.Remedies == "" {
				t.Errorf("the blocker has no remedy: %+v", vm.Why)
			}
		})
	}
}

func TestVMsThatCouldNotComeBack(t *testing.T) {
	for name, change := range map[string]func(*fixture.Guest){
		"bare": func(g *fixture.Guest) {
			g.VM = nil
			g.VMI.OwnerReferences = nil
		},
		"Once": func(g *fixture.Guest) { g.VM.Spec.RunStrategy = new(virtv1.RunStrategyOnce) },
	} {
		t.Run(name, func(t *testing.T) {
			stuck := fixture.VM("a", "n1", unmigratable)
			free := fixture.VM("b", "n1")
			change(stuck)
			change(free)
			vm := planN1(Options{RestartUnmovable: true, StopUnmovable: true}, twoNodes(stuck)...).VMs[0]
			if vm.Action != report.VMBlocked || vm.Flag != "--discard-vm=default/a" {
				t.Errorf("without consent: %s %+v", vm.Action, vm.Why)
			}
			discard := []types.NamespacedName{{Namespace: "default", Name: "a"}, {Namespace: "default", Name: "b"}}
			vms := planN1(Options{DiscardVMs: discard}, twoNodes(stuck, free)...).VMs
			if vms[0].Action != report.VMStop || !vms[0].StopsByPodDeletion() || vms[1].Action != report.VMMigrate {
				t.Errorf("with consent: got %s and %s, want the one that can still to migrate",
					vms[0].Action, vms[1].Action)
			}
		})
	}
}

func TestBlockOnTheVMBeatsTheVMI(t *testing.T) {
	g := fixture.VM("a", "n1", plantest.OnDrain("stop"))
	g.VM.Annotations = map[string]string{lifecycle.OnDrainAnnotation: "block"}
	vm := planN1(Options{}, twoNodes(g)...).VMs[0]
	if vm.Action != report.VMBlocked {
		t.Fatalf("got %s", vm.Action)
	}
	plantest.WantWords(t, remedyOf(vm.Why), "annotate vm a")
}

func TestAMigrationNeverBecomesAShutdown(t *testing.T) {
	g := fixture.VM("a", "n1", pinned())
	options := Options{RestartUnmovable: true, StopUnmovable: true}
	vm := New(fixture.Snapshot(twoNodes(g)...), &options, Hints{Migrating: sets.New(g.VMI.UID)}).Drain("n1")[0].VMs[0]
	if vm.Action != report.VMBlocked {
		t.Errorf("got %s for a VM that was to migrate and has lost its target", vm.Action)
	}
}

func TestAVMThatWouldNeverStartAgainIsBlocked(t *testing.T) {
	g := fixture.VM("a", "n1", unmigratable)
	g.VM.Spec.Template.Spec.NodeSelector = map[string]string{"rack": "gone"}
	vm := planN1(Options{RestartUnmovable: true, StopUnmovable: true}, twoNodes(g)...).VMs[0]
	if vm.Action != report.VMBlocked || vm.Reason != report.ReasonNoColdStart || len(vm.Rejected) == 0 {
		t.Errorf("got %+v", vm.VM)
	}
}

func TestARecordIsNeverOverwritten(t *testing.T) {
	g := fixture.VM("a", "n1", unmigratable)
	undo.Halt(g.VM, "n2", "an-earlier-vmi")
	g.VM.Spec.RunStrategy = new(virtv1.RunStrategyAlways)
	n2 := fixture.Node("n2", fixture.StoppedOnRecord("a"))
	vm := planN1(Options{StopUnmovable: true}, g, fixture.Node("n1"), n2).VMs[0]
	if vm.Reason != report.ReasonOtherMaintenance || remedyOf(vm.Why) != "kubectl vmdrain restore n2" {
		t.Errorf("got %s %+v", vm.Action, vm.Why)
	}
}

func TestSomeoneElsesMigrationIsOnlyBorrowed(t *testing.T) {
	migration := &cluster.Migration{ObjectMeta: fixture.Meta(cluster.KindMigration, fixture.Namespace, "theirs")}
	migration.Spec.VMIName = "a"
	for s, borrowed := range map[virtv1.EvictionStrategy]bool{
		virtv1.EvictionStrategyNone:        true,
		virtv1.EvictionStrategyLiveMigrate: false,
	} {
		vm := planN1(Options{}, twoNodes(migration, fixture.VM("a", "n1", fixture.Eviction(s)))...).VMs[0]
		if vm.Reason != report.ReasonAdopted || vm.AdoptedOnly != borrowed {
			t.Errorf("%s: got %+v, borrowed %t", s, vm.VM, vm.AdoptedOnly)
		}
	}
}

func TestACrossClusterMigrationIsAdopted(t *testing.T) {
	away := &cluster.Migration{ObjectMeta: fixture.Meta(cluster.KindMigration, fixture.Namespace, "away")}
	away.Spec.VMIName = "a"
	away.Spec.SendTo = &virtv1.VirtualMachineInstanceMigrationSource{MigrationID: "x"}
	vm := planN1(Options{}, twoNodes(fixture.VM("a", "n1", none(), unmigratable), away)...).VMs[0]
	if vm.Action != report.VMMigrate || vm.Reason != report.ReasonAdopted {
		t.Errorf("got %+v", vm.VM)
	}
}
