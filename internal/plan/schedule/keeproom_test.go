package schedule

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/plantest"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

// sized returns a node with so much memory.
func sized(name, memory string, options ...fixture.NodeOption) *corev1.Node {
	return fixture.Node(name, append(options, fixture.Allocatable(corev1.ResourceMemory, memory))...)
}

// large returns a VM of which a node of 24 GiB holds one.
func large(name, node string, options ...fixture.GuestOption) *fixture.Guest {
	return fixture.VM(name, node, fixture.Memory("16Gi")).With(options...)
}

func inPool(name string) fixture.NodeOption { return fixture.NodeLabels(name, "true") }

func needsPool(name string) fixture.GuestOption {
	return fixture.LikePod(fixture.Selects(name, "true"))
}

func avoidsZoneOf(role string) fixture.GuestOption {
	return fixture.LikePod(fixture.AwayFrom(fixture.Term(corev1.LabelTopologyZone, "role", role)))
}

// wantEveryVMPlaced forecasts a roll, and fails the test unless every VM finds another node.
func wantEveryVMPlaced(t *testing.T, r *Roll, s *cluster.Snapshot) *report.Report {
	t.Helper()
	forecast := forecastOf(t, r, s)
	for _, n := range forecast.Nodes {
		for _, vm := range n.VMs {
			if vm.Target == "" {
				t.Errorf("%s gets no node: %s", vm.Name, vm.Message)
			}
		}
	}
	return forecast
}

// In each case the VM on b can go only to spare, which has room for one. That on a is drawn to spare, since it is
// outside the roll, but could go to c.
func TestARollKeepsTheOnlyRoomOfALaterVM(t *testing.T) {
	const gpu = "example.com/gpu"
	withGPU := large("late", "b", plantest.OnDrain("restart"), fixture.Spec(func(s *virtv1.VirtualMachineInstanceSpec) {
		s.Domain.Devices.GPUs = []virtv1.GPU{{Name: "gpu", DeviceName: gpu}}
	}))
	withGPU.Launcher.Spec.Containers[0].Resources.Requests[gpu] = resource.MustParse("1")
	volume := fixture.Volume("disk", fixture.NodeTerm("fast", corev1.NodeSelectorOpExists))
	for name, test := range map[string]struct {
		// special is what b and spare have, and ordinary what a and c have.
		special, ordinary fixture.NodeOption
		late              cluster.Object
	}{
		"a node selector": {inPool("fast"), inPool("slow"), large("late", "b", needsPool("fast"))},
		"a TSC frequency": {
			fixture.TSC(2419200000, false), fixture.TSC(2592000000, false),
			large("late", "b", fixture.Reenlightened(2419200000)),
		},
		"a CPU model": {
			inPool(virtv1.CPUModelLabel + "Newest"), inPool("slow"), large("late", "b", fixture.CPUModel("Newest")),
		},
		"a volume": {
			inPool("fast"), inPool("slow"),
			fixture.All(large("late", "b", fixture.Disk("disk")), fixture.BoundVolume(volume)),
		},
		"a device": {fixture.Allocatable(gpu, "1"), inPool("slow"), withGPU},
		"an anti-affinity to a pod in the other zone": {
			fixture.Zone("z1"), fixture.Zone("z2"),
			fixture.All(
				large("late", "b", avoidsZoneOf("dc")),
				plantest.ManagedPod("dc", "c", isController, fixture.Selects(corev1.LabelHostname, "c")),
			),
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := snapshotOf(sized("a", "24Gi", test.ordinary), sized("b", "24Gi", test.special),
				sized("c", "24Gi", test.ordinary), sized("spare", "24Gi", test.special), large("early", "a"), test.late)
			r := NewRoll(s, []string{"a", "b", "c"}, inOrder(1), &plan.Options{StopUnmovable: true})
			wantEveryVMPlaced(t, r, s)
			early := r.TakeOutNext(s).TakenOut[0].VMs[0]
			if early.AddedNodeSelector[corev1.LabelHostname] != "c" {
				t.Errorf("it is planned for %s, and sent to %v", early.Target, early.AddedNodeSelector)
			}
		})
	}
}

func TestARollKeepsRoomOnlyWhereItIsNeeded(t *testing.T) {
	fast := inPool("fast")
	late := large("late", "b", needsPool("fast"))
	web := fixture.LikePod(fixture.Labels("role", "web"))
	type objects = []cluster.Object
	for name, test := range map[string]struct {
		objects objects
		// target is where the VM on a is sent.
		target string
	}{
		"the node that is emptied will do": {
			objects{sized("a", "24Gi", fast), sized("b", "24Gi", fast), sized("c", "24Gi"),
				sized("spare", "24Gi", fast), large("early", "a"), late},
			"spare",
		},
		"unless it is too small": {
			objects{sized("a", "24Gi"), sized("b", "40Gi"), sized("c", "24Gi"), sized("spare", "40Gi"),
				large("early", "a"), fixture.VM("late", "b", fixture.Memory("32Gi"))},
			"c",
		},
		"two nodes of one pool need room for one": {
			objects{sized("a", "24Gi"), sized("b", "24Gi", fast), sized("c", "24Gi", fast), sized("d", "24Gi"),
				sized("spare", "40Gi", fast), large("early", "a"), late, large("later", "c", needsPool("fast"))},
			"spare",
		},
		"but room on a node to come lasts only until its own drain": {
			objects{sized("a", "24Gi"), sized("b", "24Gi", fast), sized("c", "40Gi", fast), sized("d", "24Gi"),
				sized("spare", "24Gi", fast), large("early", "a"), late, large("later", "c", needsPool("fast"))},
			"d",
		},
		"two pools that share a node need room for both": {
			objects{sized("a", "24Gi"), sized("b", "24Gi", fast), sized("c", "24Gi", inPool("safe")),
				sized("d", "24Gi"), sized("spare", "40Gi", fast, inPool("safe")), large("early", "a"), late,
				large("later", "c", needsPool("safe"))},
			"d",
		},
		"a VM does not close the last zone to another": {
			objects{sized("a", "24Gi", fixture.Zone("z1")), sized("b", "24Gi", fixture.Zone("z2")),
				sized("c", "24Gi", fixture.Zone("z1")), sized("spare", "64Gi", fixture.Zone("z3")),
				large("early", "a", web), fixture.VM("other", "c", web), large("late", "b", avoidsZoneOf("web"))},
			"c",
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := snapshotOf(test.objects...)
			names := cluster.Filter([]string{"a", "b", "c", "d"}, func(name string) bool { return s.Node(name) != nil })
			r := NewRoll(s, names, inOrder(1), &plan.Options{})
			if got := wantEveryVMPlaced(t, r, s).Nodes[0].VMs[0].Target; got != test.target {
				t.Errorf("it goes to %s, want %s", got, test.target)
			}
		})
	}
}

func TestANodeThatCannotLeaveTheRoomGoesLater(t *testing.T) {
	for _, action := range []string{"migrate", "restart"} {
		s := snapshotOf(sized("a", "24Gi"), sized("b", "24Gi", inPool("fast")), sized("spare", "24Gi", inPool("fast")),
			large("early", "a", plantest.OnDrain(action)), large("late", "b", needsPool("fast")))
		for _, width := range []int{1, 2} {
			r := NewRoll(s, []string{"a", "b"}, wide(width), &plan.Options{})
			if got := namesIn(wantEveryVMPlaced(t, r, s)); !slices.Equal(got, []string{"b", "a"}) {
				t.Errorf("%s at width %d: the order is %v", action, width, got)
			}
		}
		first := NewRoll(s, []string{"a", "b"}, inOrder(1), &plan.Options{}).TakeOutNext(s).TakenOut[0]
		plantest.WantWords(t, first.Warnings[0], "takes room that VM default/late may need to leave b")
	}
}

func TestAMigrationIsSteeredEvenWhereAllItsTargetsAreAlike(t *testing.T) {
	s := snapshotOf(sized("a", "24Gi"), sized("b", "24Gi", inPool("fast")), sized("roomy", "64Gi"),
		sized("spare", "24Gi", inPool("fast")), large("early", "a"), large("late", "b", needsPool("fast")))
	early := NewRoll(s, []string{"a", "b"}, inOrder(1), &plan.Options{}).TakeOutNext(s).TakenOut[0].VMs[0]
	if early.AddedNodeSelector[corev1.LabelHostname] != "roomy" {
		t.Errorf("it is sent to %v", early.AddedNodeSelector)
	}
}

func TestNothingMovesAheadIntoTheRoomOfALaterVM(t *testing.T) {
	finished := at(rollID, undo.StageFinished)
	for other, want := range map[string][]string{"17Gi": {"other"}, "1Gi": nil} {
		s := snapshotOf(sized("spare", "24Gi", inPool("fast"), finished), sized("other", other, finished),
			sized("out", "24Gi", drained, at(rollID, undo.StageReturn)), sized("a", "24Gi"),
			sized("b", "24Gi", inPool("fast")), large("early", "a"), large("late", "b", needsPool("fast")))
		r := NewRoll(s, []string{"spare", "other", "out", "a", "b"}, inOrder(1), &plan.Options{})
		var got []string
		for _, next := range r.PlanAhead(s) {
			got = append(got, next.VMs[0].Target)
		}
		if !slices.Equal(got, want) {
			t.Errorf("with %s on the other node, it moves ahead to %v, want %v", other, got, want)
		}
	}
}
