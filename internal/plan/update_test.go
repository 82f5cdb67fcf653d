package plan

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/plantest"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

func planInUpdate(options Options, update UpdateHints, objects ...cluster.Object) (*cluster.Snapshot, *Node) {
	s := fixture.Snapshot(append(objects, fixture.KubeVirt("v1.9.0"))...)
	return s, New(s, &options, Hints{}.WithUpdate(update)).Drain("n1")[0]
}

func TestWhichVMsAnUpdaterMayEvict(t *testing.T) {
	none := func(options ...fixture.GuestOption) *fixture.Guest {
		return fixture.VM("a", "n1", fixture.Eviction(virtv1.EvictionStrategyNone)).With(options...)
	}
	unset := none().Edit(func(vm *cluster.VM) { vm.Spec.Template.Spec.EvictionStrategy = nil })
	stop := Options{StopUnmovable: true}
	for name, test := range map[string]struct {
		guest   *fixture.Guest
		options Options
		want    bool
	}{
		"it is to restart":             {none(), Options{}, true},
		"it is to stop":                {none(pinned()), stop, true},
		"it can wait for its node":     {none(pinned()), Options{}, true},
		"it is given up":               {none().Bare(), Options{DiscardVMs: plantest.Names("a")}, true},
		"it is to migrate":             {none(), Options{MigrateAll: true}, false},
		"it has no strategy":           {unset, Options{}, false},
		"its owner blocks it":          {none(plantest.OnDrain("block")), Options{}, false},
		"nothing would start it":       {none().Bare(), Options{}, false},
		"it would leave its hostDisk":  {none(withHostDisk(false)), stop, false},
		"it waits beside its hostDisk": {none(withHostDisk(false)).RunStrategy(virtv1.RunStrategyManual), stop, true},
		"it would boot though it is to stay off": {none(plantest.OnDrain("stop")).Edit(func(vm *cluster.VM) {
			vm.Annotations = map[string]string{"vmdrain.io/on-drain": "stop"}
		}), Options{}, false},
		"no shutdown is allowed": {none(), Options{MaxShutdowns: new(0)}, false},
		"nor one by the updater": {none(pinned()), Options{MaxShutdowns: new(0)}, false},
	} {
		update := UpdateHints{}
		s, n := planInUpdate(test.options, update, twoNodes(test.guest)...)
		if got := update.MayBeEvicted(s, n, test.options.MaxShutdowns).Has(test.guest.VMI.UID); got != test.want {
			t.Errorf("%s: got %v, for %+v", name, got, n.VMs[0].VM)
		}
	}

	for name, test := range map[string]struct {
		guest  *fixture.Guest
		n1     fixture.NodeOption
		update UpdateHints
		want   bool
	}{
		"medik8s will take its taint off": {
			none(pinned()), fixture.Taint("medik8s.io/drain", "", corev1.TaintEffectNoSchedule), UpdateHints{}, true,
		},
		"the node is blocked": {
			none(), plantest.NodeAnnotation("vmdrain.io/on-drain", "block"), UpdateHints{}, false,
		},
		"the node will not be back": {none(pinned()), fixture.NodeLabels(), UpdateHints{RemovesNode: true}, false},
	} {
		s, n := planInUpdate(Options{}, test.update, test.guest, fixture.Node("n1", test.n1), fixture.Node("n2"))
		if got := len(test.update.MayBeEvicted(s, n, nil)) > 0; got != test.want {
			t.Errorf("%s: got %v, for %+v", name, got, n.VMs[0].VM)
		}
	}
}

func TestAVMIsNotStoppedWhereItsHostDiskIsAboutToBeRemoved(t *testing.T) {
	guest := fixture.VM("a", "n1", unmigratable, withHostDisk(false))
	_, n := planInUpdate(Options{StopUnmovable: true}, UpdateHints{RemovesNode: true}, twoNodes(guest)...)
	if vm := n.VMs[0]; vm.Action != report.VMBlocked || vm.Flag != "" {
		t.Errorf("got %+v", vm.VM)
	}
}

func TestAVMThatCannotBeHeldMigratesFirst(t *testing.T) {
	none := fixture.Eviction(virtv1.EvictionStrategyNone)
	held := fixture.VM("b-held", "n1", none)
	objects := twoNodes(fixture.VM("a-protected", "n1"), held, fixture.Hold("n1", held.VMI),
		fixture.VM("c", "n1", none))
	if _, n := planInUpdate(Options{MigrateAll: true}, UpdateHints{}, objects...); n.VMs[0].Name != "c" {
		t.Errorf("%s goes first", n.VMs[0].Name)
	}
}

func TestAVMWaitsForATargetThatIsAboutToComeBack(t *testing.T) {
	noHandler := fixture.NodeLabels(virtv1.NodeSchedulable, "false")
	tooSmall := fixture.Allocatable(corev1.ResourceMemory, "1Gi")
	returning := UpdateHints{Returning: []ReturningNode{{Name: "n2", State: "is being updated"}}}
	for name, test := range map[string]struct {
		n2     *corev1.Node
		update UpdateHints
		waits  bool
	}{
		"rebooting":            {fixture.Node("n2", fixture.Cordoned(), fixture.Unreachable()), returning, true},
		"without its handler":  {fixture.Node("n2", noHandler), returning, true},
		"not expected back":    {fixture.Node("n2", noHandler), UpdateHints{}, false},
		"of no use to this VM": {fixture.Node("n2", noHandler, tooSmall), returning, false},
	} {
		options := Options{StopUnmovable: true}
		_, n := planInUpdate(options, test.update, fixture.VM("a", "n1"), fixture.Node("n1"), test.n2)
		vm := n.VMs[0]
		if waits := vm.Underway && vm.Migrates(); waits != test.waits || vm.ShutsDown() == test.waits {
			t.Errorf("%s: got %+v", name, vm.VM)
		}
	}
}

func TestOnlyPodsUnderABudgetThatCannotBeMetAreTouchedInAnUpdate(t *testing.T) {
	app := func(name, node string) *corev1.Pod {
		return fixture.Pod(name+"-"+node, node, fixture.Labels(fixture.AppLabel, name))
	}
	objects := twoNodes(fixture.Pod("unmanaged", "n1"), fixture.Budget("solo"), fixture.Budget("pair"))
	objects = slices.Concat(objects, fixture.DeploymentWith("solo", app("solo", "n1")),
		fixture.DeploymentWith("pair", app("pair", "n1"), app("pair", "n2")))
	_, n := planInUpdate(Options{}, UpdateHints{}, objects...)
	for _, pod := range n.Pods {
		if evicted := pod.Action == report.PodEvict; evicted != (pod.Name == "solo-n1") {
			t.Errorf("got %+v", pod.Pod)
		}
	}
	if n.Blocked() || len(n.Budgets) != 1 || n.Budgets[0].Action != report.BudgetRelax {
		t.Errorf("got %+v", n.Report())
	}
}

func TestAVMCountsEachTimeThatItGoesDownInAnUpdate(t *testing.T) {
	guest := fixture.VM("a", "n1", unmigratable)
	options := Options{StopUnmovable: true, MaxShutdowns: new(1)}
	thisTime := UpdateHints{Shutdowns: []undo.Shutdown{{VM: "default/a", VMI: guest.VMI.UID}}}
	if _, n := planInUpdate(options, thisTime, twoNodes(guest)...); n.Blocked() {
		t.Errorf("one shutdown counts twice: %+v", n.Blockers)
	}
	earlier := UpdateHints{Shutdowns: []undo.Shutdown{{VM: "default/a", VMI: "its last VMI"}}}
	_, n := planInUpdate(options, earlier, twoNodes(guest)...)
	if len(n.Blockers) != 1 {
		t.Fatalf("got %+v", n.Blockers)
	}
	plantest.WantWords(t, n.Blockers[0].Message, "default/a, default/a (shutdown 2)")
}

func TestAHoldMeansNothingToAPlan(t *testing.T) {
	guest := fixture.VM("a", "n1", fixture.Eviction(virtv1.EvictionStrategyNone))
	hold := fixture.Hold("n1", guest.VMI)
	if n := planN1(Options{}, twoNodes(guest, hold)...); n.Blocked() || len(n.Budgets) > 0 {
		t.Errorf("got %+v", n.Report())
	}
	copied := hold.DeepCopy()
	copied.Name = "mine"
	copied.Annotations = nil
	if n := planN1(Options{}, twoNodes(guest, copied)...); !n.Blocked() {
		t.Error("an owner's copy of a hold is overlooked")
	}
}
