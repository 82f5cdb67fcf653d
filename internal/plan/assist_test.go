package plan

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

func TestWhatAssistDoesForANode(t *testing.T) {
	type node = []fixture.NodeOption
	mco := func(name, value string) fixture.NodeOption {
		return annotation("machineconfiguration.openshift.io/"+name, value)
	}
	record := func(r undo.Node) fixture.NodeOption {
		return func(n *corev1.Node) { r.Header = undo.For(n.Name); r.Write(n) }
	}
	fenced := func(boot string) fixture.NodeOption {
		return func(n *corev1.Node) {
			r := &undo.Node{Header: undo.For(n.Name)}
			r.SetFence(n)
			r.Write(n)
			n.Status.NodeInfo.BootID = boot
		}
	}
	noted := func(n *corev1.Node) { undo.WriteNote(n, nil) }
	cordoned := fixture.Cordoned()
	kured := annotation("weave.works/kured-reboot-in-progress", "now")
	ours := &undo.Change[bool]{Ours: true}
	for name, test := range map[string]struct {
		node           node
		want, onCordon AssistAction
	}{
		"in service": {
			node{mco("desiredDrain", "uncordon-a"), mco("desiredConfig", "a"), mco("currentConfig", "a")},
			AssistNothing,
			AssistNothing,
		},
		"cordoned by hand": {node{cordoned}, AssistNothing, AssistDrain},
		"picked by the operator": {
			node{mco("desiredConfig", "b"), mco("currentConfig", "a")}, AssistWatch, AssistWatch,
		},
		"being drained by it": {node{mco("desiredDrain", "drain-b"), cordoned}, AssistDrain, AssistDrain},
		"rebooting for it": {
			node{mco("desiredDrain", "drain-b"), cordoned, fixture.Unreachable(), record(undo.Node{Drained: true})},
			AssistDrain,
			AssistDrain,
		},
		"kured waits for its turn": {node{kured}, AssistWatch, AssistWatch},
		"SR-IOV is idle": {
			node{annotation("sriovnetwork.openshift.io/state", "Idle"), cordoned}, AssistNothing, AssistDrain,
		},
		"SR-IOV wants a reboot": {
			node{annotation("sriovnetwork.openshift.io/state", "Reboot_Required"), cordoned}, AssistDrain, AssistDrain,
		},
		"medik8s": {
			node{fixture.Taint("medik8s.io/drain", "", corev1.TaintEffectNoSchedule), cordoned},
			AssistDrain,
			AssistDrain,
		},
		"the mark has gone first": {node{noted, cordoned}, AssistDrain, AssistDrain},
		"cordoned by vmdrain": {
			node{kured, cordoned, record(undo.Node{Cordon: ours})}, AssistNothing, AssistNothing,
		},
		"to be cordoned by it": {node{kured, record(undo.Node{CordonPending: true})}, AssistWatch, AssistWatch},
		"noted, then cordoned by it": {
			node{kured, noted, cordoned, record(undo.Node{Cordon: ours})}, AssistWatch, AssistWatch,
		},
		"fenced, rebooted, cordoned": {node{noted, fenced("boot-1"), cordoned}, AssistWatch, AssistWatch},
		"uncordoned after its drain": {node{record(undo.Node{Cordon: ours})}, AssistRestore, AssistRestore},
		"uncordoned in mid-assist":   {node{noted, record(undo.Node{})}, AssistRestore, AssistRestore},
		"uncordoned, but not yet back": {
			node{noted, record(undo.Node{Drained: true}), fixture.Unreachable()}, AssistWatch, AssistWatch,
		},
		"fenced, and down": {
			node{noted, fenced("boot-0"), fixture.Unreachable()}, AssistNothing, AssistNothing,
		},
		"fenced, and never off": {node{noted, fenced("boot-0")}, AssistNothing, AssistNothing},
		"fenced, and rebooted":  {node{noted, fenced("boot-1")}, AssistRestore, AssistRestore},
	} {
		s := fixture.Snapshot(fixture.Node("n1", test.node...))
		if got, onCordon := (AssistOptions{}).ActionFor(s, "n1"), (AssistOptions{OnCordon: true}).ActionFor(s, "n1"); got != test.want || onCordon != test.onCordon {
			t.Errorf("%s: got %d, and %d on any cordon", name, got, onCordon)
		}
	}
}

func TestTheFateOfANotedVM(t *testing.T) {
	type guest = *fixture.Guest
	ended := func(phase virtv1.VirtualMachineInstancePhase) func(guest) {
		return func(g guest) {
			g.VMI.Status.Phase = phase
			g.Launcher = nil
		}
	}
	poweredOff := []fixture.Happening{fixture.GuestEnds, fixture.PodEnds}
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
		seen          []fixture.Happening
		manual, rerun Fate
	}{
		"untouched":              {func(guest) {}, nil, Running, Running},
		"migrated":               {func(g guest) { g.VMI.Status.NodeName = "n2" }, nil, Settled, Settled},
		"being evicted":          {func(g guest) { fixture.Terminating()(g.Launcher) }, nil, Ending, Ending},
		"evicted":                {ended(virtv1.Succeeded), nil, Lost, Lost},
		"ended ahead of its pod": {func(g guest) { g.VMI.Status.Phase = virtv1.Succeeded }, nil, Ending, Ending},
		"shut down from inside":  {ended(virtv1.Succeeded), poweredOff, Settled, Settled},
		"shut down, and then evicted": {
			ended(virtv1.Succeeded), []fixture.Happening{fixture.GuestEnds, fixture.PodEvicted}, Settled, Settled,
		},
		"its pod was deleted": {
			ended(virtv1.Succeeded), []fixture.Happening{fixture.PodDeleted, fixture.GuestEnds}, Lost, Lost,
		},
		"killed": {
			ended(virtv1.Failed), []fixture.Happening{fixture.GuestFails, fixture.PodEnds}, Lost, Lost,
		},
		"gone, with nobody watching": {gone, nil, Settled, Lost},
		"gone by its owner's wish":   {gone, []fixture.Happening{fixture.VMIDeleted}, Settled, Settled},
		"asked to stop":              {asks(virtv1.StopRequest), nil, Settled, Settled},
		"asked to restart":           {asks(virtv1.StopRequest, virtv1.StartRequest), nil, Running, Running},
		"halted": {
			func(g guest) { ended(virtv1.Failed)(g); g.RunStrategy(virtv1.RunStrategyHalted) }, nil, Settled, Settled,
		},
		"deleted": {
			func(g guest) { g.VM.DeletionTimestamp = &metav1.Time{} }, nil, Settled, Settled,
		},
		"replaced by one of its name": {
			func(g guest) { ended(virtv1.Failed)(g); g.VM.UID = "copy" }, nil, Settled, Settled,
		},
		"shut down after a restart": {func(g guest) {
			ended(virtv1.Succeeded)(g)
			g.VMI.UID = "next"
			g.VMI.Status.Conditions = nil
		}, nil, Settled, Settled},
		"running anew": {func(g guest) { g.VMI.UID = "next" }, nil, Settled, Settled},
		"recorded": {
			func(g guest) { ended(virtv1.Failed)(g); undo.MarkStart(g.VM, "n1", g.VMI.UID) }, nil, Settled, Settled,
		},
		"our restart was overtaken": {
			func(g guest) { ended(virtv1.Succeeded)(g); undo.MarkRestart(g.VM, "n1", g.VMI.UID, false) },
			nil,
			Lost,
			Lost,
		},
	} {
		for runStrategy, want := range map[virtv1.VirtualMachineRunStrategy]Fate{
			virtv1.RunStrategyManual:         test.manual,
			virtv1.RunStrategyRerunOnFailure: test.rerun,
		} {
			g := fixture.VM("a", "n1", strategy(virtv1.EvictionStrategyNone)).RunStrategy(runStrategy)
			noted := AtStake(fixture.Snapshot(g), "n1")[0]
			var seen cluster.Endings
			if test.seen != nil {
				seen = fixture.Witness(g, test.seen...)
			}
			test.edit(g)
			s := fixture.Snapshot(g, fixture.Node("n1"))
			s.Endings = seen
			if got := FateOf(s, "n1", noted); got != want {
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
	s := fixture.Snapshot(twoNodes()...)
	if !StartsBesideCordon(s, fixture.VM("a", "n1").VM) || StartsBesideCordon(s, tolerant) ||
		StartsBesideCordon(s, toStop) {
		t.Error("only a VM that is neither to be stopped nor tolerates the cordon starts at once")
	}
}
