package lifecycle

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

func TestTheStateOfANotedVM(t *testing.T) {
	type guest = *fixture.Guest
	ended := func(phase virtv1.VirtualMachineInstancePhase) func(guest) {
		return func(g guest) {
			g.VMI.Status.Phase = phase
			g.Launcher = nil
		}
	}
	poweredOff := []fixture.EndingStep{fixture.GuestEnds, fixture.PodEnds}
	gone := func(g guest) {
		g.VMI.Name = "another"
		g.Launcher = nil
	}
	asks := func(actions ...virtv1.StateChangeRequestAction) func(guest) {
		return func(g guest) {
			for _, action := range actions {
				g.VM.Status.StateChangeRequests = append(g.VM.Status.StateChangeRequests,
					virtv1.VirtualMachineStateChangeRequest{Action: action})
			}
		}
	}
	for name, test := range map[string]struct {
		edit          func(guest)
		seen          []fixture.EndingStep
		manual, rerun NotedState
	}{
		"untouched":     {func(guest) {}, nil, NotedRunning, NotedRunning},
		"migrated":      {func(g guest) { g.VMI.Status.NodeName = "n2" }, nil, NotedSettled, NotedSettled},
		"being evicted": {func(g guest) { fixture.Terminating()(g.Launcher) }, nil, NotedEnding, NotedEnding},
		"evicted":       {ended(virtv1.Succeeded), nil, NotedLost, NotedLost},
		"ended ahead of its pod": {
			func(g guest) { g.VMI.Status.Phase = virtv1.Succeeded }, nil, NotedEnding, NotedEnding,
		},
		"shut down from inside": {ended(virtv1.Succeeded), poweredOff, NotedSettled, NotedSettled},
		"shut down, and then evicted": {
			ended(virtv1.Succeeded), []fixture.EndingStep{fixture.GuestEnds, fixture.PodEvicted}, NotedSettled,
			NotedSettled,
		},
		"its pod was deleted": {
			ended(virtv1.Succeeded), []fixture.EndingStep{fixture.PodDeleted, fixture.GuestEnds}, NotedLost, NotedLost,
		},
		"killed": {
			ended(virtv1.Failed), []fixture.EndingStep{fixture.GuestFails, fixture.PodEnds}, NotedLost, NotedLost,
		},
		"gone, with nobody watching": {gone, nil, NotedSettled, NotedLost},
		"gone by its owner's wish":   {gone, []fixture.EndingStep{fixture.VMIDeleted}, NotedSettled, NotedSettled},
		"asked to stop":              {asks(virtv1.StopRequest), nil, NotedSettled, NotedSettled},
		"asked to restart":           {asks(virtv1.StopRequest, virtv1.StartRequest), nil, NotedRunning, NotedRunning},
		"halted": {
			func(g guest) {
				ended(virtv1.Failed)(g)
				g.RunStrategy(virtv1.RunStrategyHalted)
			}, nil, NotedSettled,
			NotedSettled,
		},
		"deleted": {
			func(g guest) { g.VM.DeletionTimestamp = &metav1.Time{} }, nil, NotedSettled, NotedSettled,
		},
		"replaced by one of its name": {
			func(g guest) {
				ended(virtv1.Failed)(g)
				g.VM.UID = "copy"
			}, nil, NotedSettled, NotedSettled,
		},
		"shut down after a restart": {func(g guest) {
			ended(virtv1.Succeeded)(g)
			g.VMI.UID = "next"
			g.VMI.Status.Conditions = nil
		}, nil, NotedSettled, NotedSettled},
		"running anew": {func(g guest) { g.VMI.UID = "next" }, nil, NotedSettled, NotedSettled},
		"recorded": {
			func(g guest) {
				ended(virtv1.Failed)(g)
				undo.MarkStart(g.VM, "n1", g.VMI.UID)
			}, nil, NotedSettled,
			NotedSettled,
		},
		"our restart was overtaken": {
			func(g guest) {
				ended(virtv1.Succeeded)(g)
				undo.MarkRestart(g.VM, "n1", g.VMI.UID, false)
			},
			nil,
			NotedLost,
			NotedLost,
		},
	} {
		for runStrategy, want := range map[virtv1.VirtualMachineRunStrategy]NotedState{
			virtv1.RunStrategyManual:         test.manual,
			virtv1.RunStrategyRerunOnFailure: test.rerun,
		} {
			g := fixture.VM("a", "n1", fixture.Eviction(virtv1.EvictionStrategyNone)).RunStrategy(runStrategy)
			noted := VMsToNote(fixture.Snapshot(g), "n1")[0]
			var seen cluster.EndHistory
			if test.seen != nil {
				seen = fixture.WatchedEndings(g, test.seen...)
			}
			test.edit(g)
			s := fixture.Snapshot(g, fixture.Node("n1"))
			s.EndHistory = seen
			if got := StateOfNoted(s, "n1", noted); got != want {
				t.Errorf("%s, %s: got %d, want %d", name, runStrategy, got, want)
			}
		}
	}
}

func TestWhatWaitsForTheNodeToStartAgain(t *testing.T) {
	tolerant := fixture.VM("a", "n1", fixture.LikePod(fixture.Tolerates(corev1.TaintNodeUnschedulable))).VM
	toStop := fixture.VM("a", "n1").Edit(func(vm *cluster.VM) {
		vm.Annotations = map[string]string{OnDrainAnnotation: "stop"}
	}).VM
	s := fixture.Snapshot(fixture.Nodes("n1", "n2"))
	if !MayStartWhileCordoned(s, fixture.VM("a", "n1").VM) || MayStartWhileCordoned(s, tolerant) ||
		MayStartWhileCordoned(s, toStop) {
		t.Error("only a VM that is neither to be stopped nor tolerates the cordon starts at once")
	}
}

func TestAnEndWithNoTraceIsALossOnlyForANotedVM(t *testing.T) {
	g := fixture.VM("a", "n1").RunStrategy(virtv1.RunStrategyManual)
	noted := VMsToNote(fixture.Snapshot(g), "n1")[0]
	g.VMI.Status.Phase = virtv1.Succeeded
	g.Launcher = nil
	s := fixture.Snapshot(g, fixture.Node("n1"))

	if got := JudgeEnd(s, nil, g.VMI); got.Verdict != VerdictOpen {
		t.Errorf("at first: got %+v, want an open verdict", got)
	}
	if got := JudgeUnseenEnd(s, g.VMI); got.Verdict != VerdictStopped {
		t.Errorf("in the end: got %+v, want it stopped", got)
	}
	if got := StateOfNoted(s, "n1", noted); got != NotedLost {
		t.Errorf("on a note: got %d, want it lost", got)
	}
}
