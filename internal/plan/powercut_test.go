package plan

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/plantest"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

// powerCut plans the shutdown of all the nodes among some objects.
func powerCut(options Options, objects ...cluster.Object) []*Node {
	s := fixture.Snapshot(append(objects, fixture.KubeVirt("v1.9.0"))...)
	var names []string
	for _, node := range s.Nodes {
		names = append(names, node.Name)
	}
	return New(s, &options, Hints{}).PowerCut(names, nil)
}

func stopAll() Options { return Options{StopUnmovable: true} }

func rankedVM(name, node, order string, grace int64) *fixture.Guest {
	return fixture.VM(name, node, fixture.Annotated(OrderAnnotation, order), fixture.GracePeriod(grace))
}

func TestWhatAPowerCutDoesWithAVM(t *testing.T) {
	vm := func(options ...fixture.GuestOption) *fixture.Guest { return fixture.VM("a", "n1", options...) }
	booting := func(vmi *cluster.VMI) { vmi.Status.Phase = virtv1.Scheduled }
	startedElsewhere := func(vm *cluster.VM) { undo.MarkStart(vm, "n2", "old") }
	startedByHand := func(vm *cluster.VM) {
		vm.Spec.RunStrategy = new(virtv1.RunStrategyManual)
		undo.Halt(vm, "n2", "old")
		vm.Spec.RunStrategy = new(virtv1.RunStrategyAlways)
	}
	for name, test := range map[string]struct {
		guest   *fixture.Guest
		options Options
		action  report.VMAction
		reason  report.Reason
		flag    string
	}{
		"with no flag":     {vm(), Options{}, report.VMBlocked, report.ReasonPowerCut, "--unmovable=stop"},
		"with consent":     {vm(), stopAll(), report.VMStop, report.ReasonPowerCut, ""},
		"a pattern has it": {vm(), Options{StopVMs: plantest.Names("*")}, report.VMStop, report.ReasonPowerCut, ""},
		"a pattern lacks it": {
			vm(), Options{StopVMs: plantest.Names("b")}, report.VMBlocked, report.ReasonPowerCut, "--stop-vm=default/a",
		},
		"its annotation is no consent": {
			vm(plantest.OnDrain("stop")), Options{}, report.VMBlocked, report.ReasonPowerCut, "--unmovable=stop",
		},
		"nor is its strategy": {
			vm(fixture.Eviction(virtv1.EvictionStrategyNone)), Options{}, report.VMBlocked, report.ReasonPowerCut,
			"--unmovable=stop",
		},
		"annotated migrate": {vm(plantest.OnDrain("migrate")), stopAll(), report.VMStop, report.ReasonPowerCut, ""},
		"annotated block":   {vm(plantest.OnDrain("block")), stopAll(), report.VMBlocked, report.ReasonAnnotated, ""},
		"annotated with a typing error": {
			vm(plantest.OnDrain("blok")), stopAll(), report.VMBlocked, report.ReasonInvalidAnnotation, "",
		},
		"its order is no number": {
			vm(fixture.Annotated(OrderAnnotation, "last")), stopAll(), report.VMStop, report.ReasonPowerCut, "",
		},
		"External": {
			vm(fixture.Eviction(virtv1.EvictionStrategyExternal)), stopAll(), report.VMStop, report.ReasonPowerCut, "",
		},
		"it runs once": {
			vm().RunStrategy(virtv1.RunStrategyOnce), stopAll(), report.VMBlocked, report.ReasonNotRestartable,
			"--discard-vm=default/a",
		},
		"it is bare, and there is no flag": {
			vm().Bare(), Options{}, report.VMBlocked, report.ReasonNotRestartable, "--discard-vm=default/a",
		},
		"it is given up": {
			vm().Bare(), Options{StopUnmovable: true, DiscardVMs: plantest.Names("a")}, report.VMStop,
			report.ReasonNotRestartable, "",
		},
		"its template fits no node": {
			vm(fixture.LikePod(fixture.Selects("rack", "gone"))), stopAll(), report.VMBlocked,
			report.ReasonNoColdStart, "",
		},
		"it is still booting": {vm(booting), stopAll(), report.VMStop, report.ReasonPowerCut, ""},
		"its owner has halted it": {
			vm().RunStrategy(virtv1.RunStrategyHalted), stopAll(), report.VMStop, report.ReasonShuttingDown, "",
		},
		"an interrupted restore has started it": {
			vm().Edit(startedElsewhere), stopAll(), report.VMStop, report.ReasonPowerCut, "",
		},
		"only its record knows its run strategy": {
			vm().Edit(startedByHand), stopAll(), report.VMBlocked, report.ReasonOtherMaintenance, "",
		},
	} {
		t.Run(name, func(t *testing.T) {
			nodes := powerCut(test.options, test.guest, fixture.Node("n1"),
				fixture.Node("n2", fixture.StoppedOnRecord("a")))
			got := nodes[0].VMs[0]
			if got.Action != test.action || got.Reason != test.reason || got.Flag != test.flag {
				t.Errorf("got %+v", got.VM)
			}
			if len(nodes[1].VMs) > 0 {
				t.Errorf("it is also listed where only its record is: %+v", nodes[1].VMs[0].VM)
			}
		})
	}
}

func TestWhatBlocksANodeInAPowerCut(t *testing.T) {
	vm := fixture.VM("a", "n1")
	type objects = []cluster.Object
	for name, test := range map[string]struct {
		objects objects
		want    report.Reason
	}{
		"the last of a quorum": {objects{fixture.Node("n1", fixture.ControlPlane()), vm}, ""},
		"a budget over its launcher": {
			objects{
				fixture.Node("n1"), fixture.VM("a", "n1", fixture.LikePod(fixture.Labels("app", "a"))),
				fixture.Budget("a"),
			},
			"",
		},
		"a pod with no controller": {objects{fixture.Node("n1"), fixture.Pod("p", "n1", fixture.EmptyDir())}, ""},
		"dead, with no VM":         {objects{fixture.Node("n1", fixture.Unreachable())}, ""},
		"dead, with a VM": {
			objects{fixture.Node("n1", fixture.Unreachable()), vm}, report.ReasonNodeUnreachable,
		},
		"its handler is dead": {
			objects{fixture.Node("n1", fixture.NodeLabels(virtv1.NodeSchedulable, "false")), vm},
			report.ReasonHandlerDown,
		},
		"annotated block": {
			objects{fixture.Node("n1", plantest.NodeAnnotation("vmdrain.io/on-drain", "block")), vm},
			report.ReasonAnnotated,
		},
		"its record is damaged": {
			objects{fixture.Node("n1", plantest.NodeAnnotation(undo.Annotation, "{")), vm},
			report.ReasonUnreadableRecord,
		},
	} {
		t.Run(name, func(t *testing.T) {
			n := powerCut(stopAll(), test.objects...)[0]
			blockers := n.Report().AllBlockers()
			if test.want == "" && len(blockers) > 0 || test.want != "" && len(blockers) != 2 {
				t.Fatalf("got the blockers %+v", blockers)
			}
			for _, blocker := range blockers {
				if blocker.Reason != test.want {
					t.Errorf("got %+v", blocker)
				}
			}
			if len(n.Pods)+len(n.Budgets) > 0 {
				t.Errorf("there are verdicts on %v and %v", n.Pods, n.Budgets)
			}
		})
	}
}

func TestALockedNodeIsBlockedWithItsVMs(t *testing.T) {
	s := fixture.Snapshot(fixture.Nodes("n1", "n2"), fixture.VM("a", "n1"), fixture.VM("b", "n2"))
	locked := map[string]report.Why{"n1": LockedBlocker("n1", errors.New("a roll has it"))}
	nodes := New(s, new(stopAll()), Hints{}).PowerCut([]string{"n1", "n2"}, locked)
	if nodes[0].VMs[0].Reason != report.ReasonLocked || nodes[1].Blocked() {
		t.Errorf("got %+v and %+v", nodes[0].Report(), nodes[1].Report())
	}
}

func TestEvenNodesWithNoVMNeedConsent(t *testing.T) {
	if n := powerCut(Options{}, fixture.Node("n1"))[0]; !n.Blocked() || n.Blockers[0].Flag != "--unmovable=stop" {
		t.Errorf("got %+v", n.Report())
	}
}

func TestAPowerCutTakesTheSumOfItsRanksLongestGracePeriods(t *testing.T) {
	objects := twoNodes(
		rankedVM("web", "n1", "2", 30), rankedVM("windows", "n2", "2", 600),
		rankedVM("db", "n1", "1", 120), rankedVM("dns", "n2", "-1", 5),
		rankedVM("blocked", "n1", "7", 1000).Bare())
	for _, options := range []Options{stopAll(), {}} {
		nodes := powerCut(options, objects...)
		total := EstimatePowerCut(nodes)
		if total.Seconds != 725 || total.High != 725 || total.Low > total.Seconds {
			t.Errorf("got %+v", total)
		}
		want := []report.Span{{Stage: report.StageShutDown, Start: 0, End: 720}}
		if diff := cmp.Diff(want, nodes[0].Timing.Spans); diff != "" {
			t.Error(diff)
		}
	}
}

func TestWhatAPlanSaysOfTheTimeLeft(t *testing.T) {
	nodes := powerCut(stopAll(), twoNodes(rankedVM("web", "n1", "2", 30), rankedVM("db", "n2", "1", 120))...)
	total := EstimatePowerCut(nodes)
	for left, want := range map[time.Duration][]string{
		150 * time.Second: nil,
		140 * time.Second: {"the order is kept only if"},
		time.Minute:       {"the order is kept only if", "after the power has gone: default/db"},
		-time.Minute:      {"has passed"},
	} {
		got := DeadlineWarnings(nodes, total, left)
		if !slices.EqualFunc(got, want, strings.Contains) {
			t.Errorf("with %s left: got %q, want %q", left, got, want)
		}
	}
}

func TestWhichVMTheLowerRanksWaitFor(t *testing.T) {
	deleted := func(ago time.Duration) *fixture.Guest {
		g := rankedVM("web", "n1", "2", 60)
		g.VMI.DeletionTimestamp = new(metav1.NewTime(fixture.Now().Add(-ago)))
		return g
	}
	ended := rankedVM("web", "n1", "2", 60)
	ended.VMI.Status.Phase = virtv1.Succeeded
	for name, test := range map[string]struct {
		web  *fixture.Guest
		want string
	}{
		"it runs":                        {rankedVM("web", "n1", "2", 60), "web"},
		"it is within its grace period":  {deleted(time.Minute), "web"},
		"it should long have been ended": {deleted(2 * time.Minute), "db"},
		"only its pod is left":           {ended, "db"},
		"it is blocked":                  {rankedVM("web", "n1", "2", 60).Bare(), "db"},
	} {
		t.Run(name, func(t *testing.T) {
			nodes := powerCut(stopAll(), twoNodes(test.web, rankedVM("db", "n2", "1", 60))...)
			if got := FirstToStop(VMsInOrder(nodes), fixture.Now()); got.Name != test.want {
				t.Errorf("got %s", got.Name)
			}
		})
	}
}

func TestAVMIsAskedSoonerIfManyWaitToBe(t *testing.T) {
	vm := powerCut(stopAll(), fixture.Node("n1"), rankedVM("db", "n1", "0", 60))[0].VMs[0]
	if vm.CannotWait(70*time.Second, 1) || !vm.CannotWait(61*time.Second, 1) || !vm.CannotWait(70*time.Second, 500) {
		t.Error("the lead does not allow for one step and for the other requests")
	}
}

func TestWhichVolumesAPowerCutWaitsFor(t *testing.T) {
	stoppedEarlier := func(node *corev1.Node) {
		record := &undo.Node{Header: undo.For("n1"), PowerCut: &undo.PowerCut{Volumes: []string{"earlier"}}}
		record.Write(node)
	}
	guest := fixture.VM("a", "n1", fixture.Disk("root"), fixture.HotpluggedDisk("plugged"), fixture.Disk("shared"))
	objects := []cluster.Object{
		fixture.Node("n1", stoppedEarlier), fixture.KubeVirt("v1.9.0"),
		guest, fixture.AttachmentPod(guest, "plugged"),
		fixture.VM("blocked", "n1", fixture.Disk("kept")).Bare(),
		fixture.Pod("backup", "n1", fixture.Mounts("shared")), fixture.Pod("metrics", "n1", fixture.Mounts("tsdb")),
		fixture.Attachment("root", "n2"),
	}
	for _, name := range []string{"earlier", "kept", "orphan", "plugged", "root", "shared", "tsdb"} {
		objects = append(objects, fixture.BoundVolume(fixture.Volume(name)), fixture.Attachment(name, "n1"))
	}
	s := fixture.Snapshot(objects...)
	awaited, others := New(s, new(stopAll()), Hints{}).PowerCut([]string{"n1"}, nil)[0].Attachments(s)

	var got []string
	for _, attachment := range awaited {
		got = append(got, attachment.Name)
	}
	for _, finding := range others {
		got = append(got, finding.String())
	}
	want := []string{
		"earlier-on-n1", "plugged-on-n1", "root-on-n1",
		"kept: used by VM default/blocked", "orphan: no pod here uses it", "shared: used by pod default/backup",
		"tsdb: used by pod default/metrics",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}
