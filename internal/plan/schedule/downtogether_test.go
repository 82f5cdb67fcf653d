package schedule

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/lifecycle"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/plantest"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

// leaving returns a VM that leaves its node as the on-drain annotation asks.
func leaving(action, name, node string, options ...fixture.PodOption) *fixture.Guest {
	return fixture.VM(name, node, fixture.Annotated(lifecycle.OnDrainAnnotation, action), fixture.LikePod(options...))
}

func ranked(g *fixture.Guest, order string) *fixture.Guest {
	return g.With(fixture.Annotated(plan.OrderAnnotation, order))
}

func isController(pod *corev1.Pod) { fixture.Labels("role", "dc")(pod) }

func avoidsControllers(pod *corev1.Pod) {
	fixture.AwayFrom(fixture.Term(corev1.LabelHostname, "role", "dc"))(pod)
}

// drainedOf gives a node the record of a drain that found a VM there.
func drainedOf(vm string) fixture.NodeOption {
	return func(node *corev1.Node) {
		record := &undo.Node{Header: undo.For(node.Name), VMs: []undo.Resident{plantest.Resident(vm)}}
		record.SetCordon(node)
		record.Write(node)
	}
}

// restarting returns what is left of a guest that the drain of its node is restarting: its VirtualMachine.
func restarting(g *fixture.Guest) cluster.Object {
	undo.MarkRestart(g.VM, g.VMI.Status.NodeName, g.VMI.UID, false)
	return g.VM
}

func TestVMsThatMustNotBeDownTogetherKeepTheirNodesApart(t *testing.T) {
	const (
		apart    = "[a c] [b:OthersOut]"
		together = "[a b c] []"
	)
	elsewhere := fixture.InNamespace("other")
	listed := fixture.Term(corev1.LabelHostname, "role", "dc")
	listed.Namespaces = []string{fixture.Namespace}
	selected := fixture.Term(corev1.LabelHostname, "role", "dc")
	selected.NamespaceSelector = &metav1.LabelSelector{}
	byZone := fixture.AwayFrom(fixture.Term(corev1.LabelTopologyZone, "role", "dc"))
	stopped := leaving("stop", "x", "a", isController)
	for name, test := range map[string]struct {
		onA, onB   *fixture.Guest
		want, says string
	}{
		"the second has the term": {
			stopped, leaving("stop", "y", "b", avoidsControllers), apart,
			"VM default/y would be down together with default/x of a, and a required anti-affinity",
		},
		"the first has the term": {
			leaving("stop", "x", "a", avoidsControllers), leaving("stop", "y", "b", isController), apart, "",
		},
		"by zone": {stopped, leaving("stop", "y", "b", byZone), apart, ""},
		"one restarts": {
			leaving("restart", "x", "a", isController), leaving("stop", "y", "b", avoidsControllers), apart, "",
		},
		"a listed namespace":   {stopped, leaving("stop", "y", "b", elsewhere, fixture.AwayFrom(listed)), apart, ""},
		"a selected namespace": {stopped, leaving("stop", "y", "b", elsewhere, fixture.AwayFrom(selected)), apart, ""},
		"another namespace":    {stopped, leaving("stop", "y", "b", elsewhere, avoidsControllers), together, ""},
		"one migrates":         {stopped, leaving("migrate", "y", "b", avoidsControllers), together, ""},
		"different orders": {
			ranked(leaving("stop", "x", "a"), "1"), ranked(leaving("stop", "y", "b"), "2"), apart,
			"vmdrain.io/order (2 and 1)",
		},
		"an order and none": {stopped, ranked(leaving("restart", "y", "b"), "-1"), apart, ""},
		"the same order": {
			ranked(leaving("stop", "x", "a"), "1"), ranked(leaving("stop", "y", "b"), "1"), together, "",
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := snapshotOf(fixture.Nodes("a", "b", "c", "spare"), test.onA, test.onB, fixture.VM("z", "c"))
			choice := NewRoll(s, []string{"a", "b", "c"}, wide(3), &plan.Options{}).TakeOutNext(s)
			wantChoice(t, choice, test.want)
			if test.says != "" {
				plantest.WantWords(t, choice.Refused[0].Message, test.says)
			}
		})
	}
}

func TestAPartnerWaitsForAStopUntilItsNodeIsBackAndForARestartUntilTheDrainEnds(t *testing.T) {
	for action, want := range map[string]string{"stop": "[] [b:OthersOut]", "restart": "[b] []"} {
		nodes := fixture.Nodes("a", "b", "spare")
		partner := leaving("stop", "y", "b", avoidsControllers)
		s := snapshotOf(nodes, leaving(action, "x", "a", isController), partner)
		r := NewRoll(s, []string{"a", "b"}, wide(2), &plan.Options{})
		wantChoice(t, r.TakeOutNext(s), "[a] [b:OthersOut]")

		// A replica leaves neither a VMI nor a record while it is down.
		s = snapshotOf(nodes, partner)
		r.Update(plan.New(s, r.options, plan.Hints{RollHints: r.Hints("a")}).Drain("a")[0])
		wantChoice(t, r.TakeOutNext(s), "[] [b:OthersOut]")
		r.MarkDrained("a")
		wantChoice(t, r.TakeOutNext(s), want)
	}
}

func TestAResumedRollKnowsWhichVMsAreDown(t *testing.T) {
	byName := fixture.AwayFrom(fixture.Term(corev1.LabelHostname, virtv1.DeprecatedVirtualMachineNameLabel, "x"))
	s := snapshotOf(fixture.Node("a", drainedOf("x"), at(rollID, undo.StageReturn)),
		fixture.Nodes("b", "spare"), restarting(fixture.VM("x", "a")), leaving("stop", "y", "b", byName))
	r := NewRoll(s, []string{"a", "b"}, wide(2), &plan.Options{})
	if peak := forecastOf(t, r, s).Schedule.Peak; peak != 1 {
		t.Errorf("the forecast has %d nodes out at once", peak)
	}
	wantChoice(t, r.TakeOutNext(s), "[] [b:OthersOut]")

	r.Fail("a")
	choice := r.TakeOutNext(s)
	wantChoice(t, choice, "[] [b:OthersOut]")
	plantest.WantWords(t, choice.Refused[0].Message, "blocked", "failed", "default/x")
}

func TestOfTwoDrainsThatComeToConflictOneWaits(t *testing.T) {
	x := leaving("stop", "x", "a", isController)
	y := leaving("restart", "y", "b", avoidsControllers)
	nodes := fixture.All(fixture.Nodes("a", "spare"), fixture.Node("b", drainedOf("y")))
	for name, test := range map[string]struct {
		onB   cluster.Object
		waits string
	}{
		"the later one":                {y, "b"},
		"unless its VM has gone first": {restarting(leaving("restart", "y", "b", avoidsControllers)), "a"},
	} {
		t.Run(name, func(t *testing.T) {
			empty := snapshotOf(fixture.Nodes("a", "b", "spare"))
			r := NewRoll(empty, []string{"a", "b"}, wide(2), &plan.Options{})
			wantChoice(t, r.TakeOutNext(empty), "[a b] []")
			s := snapshotOf(nodes, x, test.onB)
			for _, node := range []string{"a", "b", "a"} {
				n := plan.New(s, r.options, plan.Hints{RollHints: r.Hints(node)}).Drain(node)[0]
				r.Update(n)
				if waits := n.WaitsBecause != ""; waits != (node == test.waits) {
					t.Errorf("%s waits because %q", node, n.WaitsBecause)
				}
			}
		})
	}
}

func TestAVMThatIsDownOnABlockedNodeKeepsItsPartnerFromGoingBesideOthers(t *testing.T) {
	s := snapshotOf(fixture.Node("a", drainedOf("x")), fixture.Nodes("b", "c", "spare"),
		restarting(leaving("restart", "x", "a", isController)), leaving("block", "stuck", "a"),
		leaving("stop", "y", "b", avoidsControllers))
	r := NewRoll(s, []string{"a", "b", "c"}, wide(3).skipping(), &plan.Options{})
	wantChoice(t, r.TakeOutNext(s), "[c] [a:Annotated b:OthersOut]")

	// A roll of width 1 would go on too.
	r.Finish("c", 0)
	choice := r.TakeOutNext(s)
	wantChoice(t, choice, "[b] [a:Annotated]")
	plantest.WantWords(t, strings.Join(choice.TakenOut[0].Warnings, "\n"), "down together with default/x of a")
}
