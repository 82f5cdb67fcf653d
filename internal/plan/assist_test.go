package plan

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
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
	cordoned, kured, ours := fixture.Cordoned(), annotation("weave.works/kured-reboot-in-progress", "now"), &undo.Change[bool]{Ours: true}
	for name, test := range map[string]struct {
		node           node
		want, onCordon Duty
	}{
		"in service":                   {node{mco("desiredDrain", "uncordon-a"), mco("desiredConfig", "a"), mco("currentConfig", "a")}, DutyNone, DutyNone},
		"cordoned by hand":             {node{cordoned}, DutyNone, DutyDrain},
		"picked by the operator":       {node{mco("desiredConfig", "b"), mco("currentConfig", "a")}, DutyWatch, DutyWatch},
		"being drained by it":          {node{mco("desiredDrain", "drain-b"), cordoned}, DutyDrain, DutyDrain},
		"rebooting for it":             {node{mco("desiredDrain", "drain-b"), cordoned, fixture.Unreachable(), record(undo.Node{Drained: true})}, DutyDrain, DutyDrain},
		"kured waits for its turn":     {node{kured}, DutyWatch, DutyWatch},
		"SR-IOV is idle":               {node{annotation("sriovnetwork.openshift.io/state", "Idle"), cordoned}, DutyNone, DutyDrain},
		"SR-IOV wants a reboot":        {node{annotation("sriovnetwork.openshift.io/state", "Reboot_Required"), cordoned}, DutyDrain, DutyDrain},
		"medik8s":                      {node{fixture.Taint("medik8s.io/drain", "", corev1.TaintEffectNoSchedule), cordoned}, DutyDrain, DutyDrain},
		"the mark has gone first":      {node{noted, cordoned}, DutyDrain, DutyDrain},
		"cordoned by vmdrain":          {node{kured, cordoned, record(undo.Node{Cordon: ours})}, DutyNone, DutyNone},
		"to be cordoned by it":         {node{kured, record(undo.Node{CordonPending: true})}, DutyWatch, DutyWatch},
		"noted, then cordoned by it":   {node{kured, noted, cordoned, record(undo.Node{Cordon: ours})}, DutyWatch, DutyWatch},
		"fenced, rebooted, cordoned":   {node{noted, fenced("boot-1"), cordoned}, DutyWatch, DutyWatch},
		"uncordoned after its drain":   {node{record(undo.Node{Cordon: ours})}, DutyRestore, DutyRestore},
		"uncordoned in mid-assist":     {node{noted, record(undo.Node{})}, DutyRestore, DutyRestore},
		"uncordoned, but not yet back": {node{noted, record(undo.Node{Drained: true}), fixture.Unreachable()}, DutyWatch, DutyWatch},
		"fenced, and down":             {node{noted, fenced("boot-0"), fixture.Unreachable()}, DutyNone, DutyNone},
		"fenced, and never off":        {node{noted, fenced("boot-0")}, DutyNone, DutyNone},
		"fenced, and rebooted":         {node{noted, fenced("boot-1")}, DutyRestore, DutyRestore},
	} {
		s := fixture.Snapshot(fixture.Node("n1", test.node...))
		if got, onCordon := (AssistOptions{}).DutyOn(s, "n1"), (AssistOptions{OnCordon: true}).DutyOn(s, "n1"); got != test.want || onCordon != test.onCordon {
			t.Errorf("%s: got %d, and %d on any cordon", name, got, onCordon)
		}
	}
}

func TestTheFateOfANotedVM(t *testing.T) {
	type guest = *fixture.Guest
	ended := func(phase virtv1.VirtualMachineInstancePhase) func(guest) {
		return func(g guest) { g.VMI.Status.Phase, g.Launcher = phase, nil }
	}
	gone := func(g guest) { g.VMI.Name, g.Launcher = "another", nil }
	asks := func(actions ...virtv1.StateChangeRequestAction) func(guest) {
		return func(g guest) {
			for _, action := range actions {
				g.VM.Status.StateChangeRequests = append(g.VM.Status.StateChangeRequests, virtv1.VirtualMachineStateChangeRequest{Action: action})
			}
		}
	}
	for name, test := range map[string]struct {
		edit          func(guest)
		stopped       bool
		manual, rerun Fate
	}{
		"untouched":                   {func(guest) {}, false, Running, Running},
		"migrated":                    {func(g guest) { g.VMI.Status.NodeName = "n2" }, false, Settled, Settled},
		"being evicted":               {func(g guest) { fixture.Terminating()(g.Launcher) }, false, Ending, Ending},
		"evicted":                     {ended(virtv1.Succeeded), false, Lost, Lost},
		"ended ahead of its pod":      {func(g guest) { g.VMI.Status.Phase = virtv1.Succeeded }, false, Ending, Ending},
		"shut down from inside":       {ended(virtv1.Succeeded), true, Settled, Settled},
		"killed":                      {ended(virtv1.Failed), true, Lost, Lost},
		"gone, with nobody watching":  {gone, false, Settled, Lost},
		"gone by its owner's wish":    {gone, true, Settled, Settled},
		"asked to stop":               {asks(virtv1.StopRequest), false, Settled, Settled},
		"asked to restart":            {asks(virtv1.StopRequest, virtv1.StartRequest), false, Running, Running},
		"halted":                      {func(g guest) { ended(virtv1.Failed)(g); g.RunStrategy(virtv1.RunStrategyHalted) }, false, Settled, Settled},
		"deleted":                     {func(g guest) { g.VM.DeletionTimestamp = &metav1.Time{} }, false, Settled, Settled},
		"replaced by one of its name": {func(g guest) { ended(virtv1.Failed)(g); g.VM.UID = "copy" }, false, Settled, Settled},
		"shut down after a restart":   {func(g guest) { ended(virtv1.Succeeded)(g); g.VMI.UID, g.VMI.Status.Conditions = "next", nil }, false, Settled, Settled},
		"running anew":                {func(g guest) { g.VMI.UID = "next" }, false, Settled, Settled},
		"recorded":                    {func(g guest) { ended(virtv1.Failed)(g); undo.MarkStart(g.VM, "n1", g.VMI.UID) }, false, Settled, Settled},
		"our restart was overtaken":   {func(g guest) { ended(virtv1.Succeeded)(g); undo.MarkRestart(g.VM, "n1", g.VMI.UID) }, false, Lost, Lost},
	} {
		for runStrategy, want := range map[virtv1.VirtualMachineRunStrategy]Fate{virtv1.RunStrategyManual: test.manual, virtv1.RunStrategyRerunOnFailure: test.rerun} {
			g := fixture.VM("a", "n1", strategy(virtv1.EvictionStrategyNone)).RunStrategy(runStrategy)
			noted, stopped := AtStake(fixture.Snapshot(g), "n1")[0], sets.New[types.UID]()
			if test.edit(g); test.stopped {
				stopped.Insert(noted.Pod)
			}
			if got := FateOf(fixture.Snapshot(g), "n1", noted, stopped); got != want {
				t.Errorf("%s, %s: got %d, want %d", name, runStrategy, got, want)
			}
		}
	}
}

func TestWhatWaitsForTheNodeToStartAgain(t *testing.T) {
	tolerant := fixture.VM("a", "n1", fixture.LikePod(fixture.Tolerates(corev1.TaintNodeUnschedulable))).VM
	toStop := fixture.VM("a", "n1").Edit(func(vm *cluster.VM) { vm.Annotations = map[string]string{OnDrainAnnotation: "stop"} }).VM
	s := fixture.Snapshot(twoNodes()...)
	if !StartsBesideCordon(s, fixture.VM("a", "n1").VM) || StartsBesideCordon(s, tolerant) || StartsBesideCordon(s, toStop) {
		t.Error("only a VM that is neither to be stopped nor tolerates the cordon starts at once")
	}
}
