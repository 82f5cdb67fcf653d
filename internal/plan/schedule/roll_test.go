package schedule

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/plantest"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

func TestResuming(t *testing.T) {
	awaited := func(boot string) fixture.NodeOption {
		return func(node *corev1.Node) {
			record := &undo.Roll{Header: undo.For(node.Name), ID: rollID, Stage: undo.StageReturn}
			record.Boot.ID = boot
			record.Write(node)
		}
	}
	const pending, out, finished = "[a] [] []", "[] [a] []", "[] [] [a]"
	type options = []fixture.NodeOption
	for name, test := range map[string]struct {
		node     options
		noReboot bool
		want     string
	}{
		"untouched":                    {want: pending},
		"half drained":                 {node: options{drained, at(rollID, undo.StageMaintain)}, want: pending},
		"waiting for its reboot":       {node: options{drained, awaited("boot-0")}, want: out},
		"rebooted, and in service":     {node: options{awaited("an earlier boot")}, want: out},
		"in service, but not rebooted": {node: options{awaited("boot-0")}, want: pending},
		"in service, with --no-reboot": {node: options{awaited("boot-0")}, noReboot: true, want: out},
		"settling":                     {node: options{at(rollID, undo.StageSettle)}, want: out},
		"finished":                     {node: options{at(rollID, undo.StageFinished)}, want: finished},
		"finished by another roll":     {node: options{at("april", undo.StageFinished)}, want: pending},
	} {
		r := NewRoll(snapshotOf(fixture.Node("a", test.node...)), []string{"a"},
			Rules{ID: rollID, Width: 1, NoReboot: test.noReboot}, &plan.Options{})
		if got := fmt.Sprint(r.Pending(), outageNames(r.Out()), r.Finished()); got != test.want {
			t.Errorf("%s: pending, out and finished are %s, want %s", name, got, test.want)
		}
	}
}

func TestAResumedRollKeepsToItsWidth(t *testing.T) {
	s := snapshotOf(fixture.Node("a"), fixture.Node("b", drained, at(rollID, undo.StageMaintain)),
		nodesWith(at(rollID, undo.StageSettle), "c", "d"))
	r := NewRoll(s, []string{"a", "b", "c", "d"}, wide(2), &plan.Options{})
	wantChoice(t, r.TakeOutNext(s), "[] []")
	r.Finish("c", 0)
	wantChoice(t, r.TakeOutNext(s), "[b] []")
	r.Finish("d", 0)
	wantChoice(t, r.TakeOutNext(s), "[a] []")
}

func TestAResumedRollKeepsWhoWaitsForWhom(t *testing.T) {
	inTurn := func(turn int) fixture.NodeOption {
		return func(node *corev1.Node) {
			(&undo.Roll{Header: undo.For(node.Name), ID: rollID, Stage: undo.StageMaintain, Position: turn}).Write(node)
		}
	}
	verified := func(node *corev1.Node) {
		record, _ := undo.ReadNode(node)
		record.Drained = true
		record.Write(node)
	}
	for name, nodes := range map[string]cluster.Object{
		"by their turns": fixture.All(fixture.Node("a", drained, inTurn(2)), fixture.Node("b", drained, inTurn(1))),
		"with no ID":     fixture.All(fixture.Node("a", drained), fixture.Node("b", drained, verified)),
	} {
		for _, rules := range []Rules{wide(2), inOrder(2)} {
			t.Run(name, func(t *testing.T) {
				s := snapshotOf(nodes, fixture.Node("spare"), satellite("a"), satellite("b"))
				wantChoice(t, NewRoll(s, []string{"a", "b"}, rules, &plan.Options{}).TakeOutNext(s), "[b a(waits)] []")
			})
		}
	}
}

func TestAFailedNodeStaysOut(t *testing.T) {
	type objects = []cluster.Object
	for name, test := range map[string]struct {
		objects objects
		want    string
	}{
		"beyond the width": {objects{fixture.Nodes("a", "b")}, "[b] []"},
		"it is no target": {
			objects{fixture.Nodes("a", "b"), fixture.VM("x", "b")}, "[] [b:NoTargetNode]",
		},
		"it is in no quorum": {objects{nodesWith(fixture.ControlPlane(), "a", "b", "c")}, "[] [b:Quorum]"},
		"LINSTOR has lost it": {
			objects{fixture.Node("a", drained), fixture.Node("b"), satellite("a"), satellite("b")}, "[] [b:OthersOut]",
		},
		"LINSTOR has it back": {objects{fixture.Nodes("a", "b"), satellite("a"), satellite("b")}, "[b] []"},
		"a named budget has lost its pod": {
			objects{fixture.Node("a", drained), fixture.Node("b"), tiedTo("db", "0", "a", "b")}, "[] [b:OthersOut]",
		},
		"its OSD is not waited for": {
			objects{
				fixture.Nodes("a", "b"),
				plantest.OSD("a", "z1", fixture.UnreadyFor(time.Minute)),
				plantest.OSD("b", "z2"),
			},
			"[] [b:SafetyLock]",
		},
	} {
		t.Run(name, func(t *testing.T) {
			// The node looks well, but nobody knows what its command has done to it.
			s := snapshotOf(test.objects...)
			r := NewRoll(s, []string{"a", "b"}, inOrder(1), &plan.Options{RelaxBudgets: plantest.Names("db")})
			wantChoice(t, r.TakeOutNext(s), "[a] []")
			r.MarkDrained("a")
			r.Fail("a")
			wantChoice(t, r.TakeOutNext(s), test.want)
		})
	}
}

func TestAMeasuredRebootReplacesTheAssumedOne(t *testing.T) {
	for name, test := range map[string]struct {
		reboots []time.Duration
		seconds float64
		basis   string
		choice  string
	}{
		"unknown":  {[]time.Duration{0, 0}, 600.5, "an assumed 10 min", "[] [c:Deadline]"},
		"one":      {[]time.Duration{0, time.Minute}, 60.5, "a measured 60 s", "[c] []"},
		"the mean": {[]time.Duration{time.Minute, 3 * time.Minute}, 120.5, "a measured 2 min", "[c] []"},
	} {
		t.Run(name, func(t *testing.T) {
			s := snapshotOf(fixture.Nodes("a", "b", "c"))
			r := NewRoll(s, []string{"a", "b", "c"}, wide(1), &plan.Options{})
			for _, took := range test.reboots {
				r.Finish(r.TakeOutNext(s).TakenOut[0].Name, took)
			}
			r.SetElapsed(time.Hour)
			e := forecastOf(t, r, s).Estimate
			plantest.WantWords(t, e.Basis, test.basis)
			if e.Seconds != test.seconds {
				t.Errorf("got %+v, want %v s", e, test.seconds)
			}
			r.Window = new(65 * time.Minute)
			wantChoice(t, r.TakeOutNext(s), test.choice)
		})
	}
}

func TestADrainIsToldOfTheRestOfItsRoll(t *testing.T) {
	s := snapshotOf(fixture.Nodes("a", "b", "c"), fixture.VM("x", "b"))
	r := NewRoll(s, []string{"a", "b", "c"}, inOrder(2), &plan.Options{})
	wantChoice(t, r.TakeOutNext(s), "[a b] []")
	target := func() string {
		return plan.New(s, &plan.Options{}, plan.Hints{RollHints: r.Hints("b")}).Drain("b")[0].VMs[0].Target
	}
	if got := target(); got != "c" {
		t.Errorf("while a is out, the VM goes to %q", got)
	}
	r.Finish("a", 0)
	if target() != "a" {
		t.Errorf("once a is back, the VM goes to %q", target())
	}
}

func TestOnlyNodesThatCanGoOnAreWaitedFor(t *testing.T) {
	s := snapshotOf(fixture.Nodes("a", "b"), plantest.OSD("a", "z1"), plantest.OSD("b", "z2"))
	r := NewRoll(s, []string{"a", "b"}, wide(2), &plan.Options{})
	wantChoice(t, r.TakeOutNext(s), "[a b(waits)] []")
	if got := fmt.Sprint(r.ReturningNodes("a"), r.ReturningNodes("b")); got != "[] [a]" {
		t.Errorf("a and b may wait for %s", got)
	}
}
