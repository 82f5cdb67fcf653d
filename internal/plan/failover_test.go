package plan

import (
	"fmt"
	"math/bits"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/plantest"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

// isTied reports whether no node but its own suits a VM.
func (c tightCluster) isTied(vm int) bool {
	for n := range c.nodes {
		if n != c.vms[vm].node && c.suits(c.vms[vm], n) {
			return false
		}
	}
	return true
}

// strandedBy returns the fewest VMs that the death of some nodes leaves out, if those before first are out of service.
func (c tightCluster) strandedBy(dead []int, first int) int {
	vms := slices.DeleteFunc(c.vmsOn(dead...), c.isTied)
	return c.fewestLeftOut(vms, func(_, n int) bool { return n >= first && !slices.Contains(dead, n) })
}

// mostStranded tries every failure that some options ask about, of the nodes from first on.
func (c tightCluster) mostStranded(options Options, first int) int {
	most := 0
	for set := range uint(1) << len(c.nodes) {
		var dead, zone []int
		for n := first; n < len(c.nodes); n++ {
			if set&(1<<n) != 0 {
				dead = append(dead, n)
			}
			if len(dead) > 0 && n%tightZones == dead[0]%tightZones {
				zone = append(zone, n)
			}
		}
		isZone := options.FailoverLabel != "" && len(dead) > 0 && dead[0] < first+tightZones && slices.Equal(dead, zone)
		if isZone || bits.OnesCount(set) == options.FailoverNodes {
			most = max(most, c.strandedBy(dead, first))
		}
	}
	return most
}

// canKeepMargin tries every set of targets for some VMs.
func (c tightCluster) canKeepMargin(options Options, vms []int) bool {
	if len(vms) == 0 {
		return c.mostStranded(options, 1) == 0
	}
	for n := 1; n < len(c.nodes); n++ {
		if c.fits(c.vms[vms[0]], n) && c.with(vms[0], n).canKeepMargin(options, vms[1:]) {
			return true
		}
	}
	return false
}

func TestFailoverAgainstBruteForce(t *testing.T) {
	asked := []Options{{FailoverNodes: 1}, {FailoverNodes: 2}, {FailoverLabel: corev1.LabelTopologyZone}}
	outcomes := map[string]int{}
	var refused, avoidable int
	for seed := range uint64(900) {
		options := asked[seed%3]
		c := newTightCluster(seed, 6)
		for n := 1; n < len(c.nodes); n++ {
			c.nodes[n].gibibytes += 2 * int(seed%4)
			c.nodes[n].pods += int(seed % 4)
		}
		n := New(c.snapshot(), &options, Hints{}).Drain("n1")[0]
		if slices.ContainsFunc(n.VMs, func(vm *VM) bool { return !vm.Migrates() }) {
			continue
		}
		after := c.carryOut(t, n)
		margin := n.Failover
		most := after.mostStranded(options, 1)
		var worst []int
		for _, name := range margin.Worst {
			worst = append(worst, tightNodeIndex(name))
		}
		var tied []string
		for vm := range after.vms {
			if after.isTied(vm) {
				tied = append(tied, fixture.Namespace+"/"+tightVMName(vm))
			}
		}
		shortAlready := most > 0 && c.mostStranded(options, 0) > 0
		agrees := margin.Holds == (most == 0) && len(margin.Stranded) == most && after.strandedBy(worst, 1) == most
		if !agrees || margin.CutShort || margin.ShortAlready != shortAlready || !slices.Equal(margin.Tied, tied) {
			t.Fatalf("seed %d: %+v, and brute force strands %d in %+v", seed, margin, most, after)
		}
		if n.Blocked() == margin.Holds {
			t.Fatalf("seed %d: %+v, with the blockers %v", seed, margin, n.Blockers)
		}
		if !margin.Holds {
			refused++
			if c.canKeepMargin(options, c.vmsOn(0)) {
				avoidable++
			}
		}
		outcomes[fmt.Sprintf("holds: %t, short already: %t", margin.Holds, shortAlready)]++
	}
	t.Logf("%v; other targets would have kept the margin in %d of %d refusals", outcomes, avoidable, refused)
	if avoidable > refused/50 {
		t.Error("too many refusals were avoidable")
	}
	if len(outcomes) < 3 {
		t.Errorf("the clusters have only the outcomes %v", outcomes)
	}
}

// threePairs has a VM on each of three nodes that have room for two.
func threePairs(more ...cluster.Object) []cluster.Object {
	for _, node := range []string{"n1", "n2", "n3"} {
		more = append(more, nodeOf(16, node), fixture.VM("on-"+node, node, launcherOf(7)))
	}
	return more
}

func TestFailoverBlockerNamesTheFailureAndItsVMs(t *testing.T) {
	n := planN1(Options{FailoverNodes: 1}, threePairs()...)
	if len(n.Blockers) != 1 || n.Blockers[0].Reason != report.ReasonFailover || n.Failover.ShortAlready {
		t.Fatalf("the plan is %+v", n.Report())
	}
	plantest.WantWords(t, n.Blockers[0].Message, "with n1 out", "if "+n.Failover.Worst[0], n.Failover.Stranded[0])

	n = planN1(Options{FailoverNodes: 2}, threePairs()...)
	plantest.WantWords(t, n.Blockers[0].Message, "n2, n3", "3 VMs", "short of that margin already")
}

func TestFailoverIsJudgedOnlyBeforeTheMarginIsSpent(t *testing.T) {
	s := fixture.Snapshot(threePairs(fixture.KubeVirt("v1.9.0"))...)
	n := New(s, &Options{FailoverNodes: 1}, Hints{Begun: true}).Drain("n1")[0]
	if n.Blocked() || n.VMs[0].AddedNodeSelector == nil {
		t.Errorf("in mid-run, the plan is %+v", n.Report())
	}

	objects := threePairs()
	objects[0] = nodeOf(16, "n1", plantest.Draining())
	n = planN1(Options{FailoverNodes: 1}, objects...)
	if n.Blocked() || n.Failover.Holds {
		t.Errorf("for a node that is out, the plan is %+v", n.Report())
	}
	wantWarning(t, n, "no failover margin is left")
}

func TestFailoverCountsOnlyVMsThatCouldBootElsewhere(t *testing.T) {
	hostDisk := fixture.Spec(func(spec *virtv1.VirtualMachineInstanceSpec) {
		disk := virtv1.VolumeSource{HostDisk: &virtv1.HostDisk{Path: "/data/disk.img"}}
		spec.Volumes = append(spec.Volumes, virtv1.Volume{Name: "data", VolumeSource: disk})
	})
	n := planN1(Options{FailoverNodes: 1}, nodeOf(16, "n1"), nodeOf(64, "n2"), nodeOf(4, "n3"),
		fixture.VM("too-large", "n2", launcherOf(20)),
		fixture.VM("local", "n2", launcherOf(8), hostDisk),
		fixture.VM("pinned", "n2", fixture.LikePod(fixture.Selects(corev1.LabelHostname, "n2"))),
		fixture.VM("bare", "n2", launcherOf(8)).Bare(),
		fixture.VM("once", "n2", launcherOf(8)).RunStrategy(virtv1.RunStrategyOnce))
	want := []string{fixture.Namespace + "/local", fixture.Namespace + "/pinned", fixture.Namespace + "/too-large"}
	if !n.Failover.Holds || !slices.Equal(n.Failover.Tied, want) {
		t.Errorf("the margin is %+v", n.Failover)
	}
}

func TestFailoverOverlooksThePodsOfTheDeadNode(t *testing.T) {
	onePerZone := fixture.LikePod(fixture.Labels("app", "db"),
		fixture.AwayFrom(fixture.Term(corev1.LabelTopologyZone, "app", "db")))
	n := planN1(Options{FailoverNodes: 1},
		fixture.Node("n1", fixture.Zone("a")), fixture.VM("db", "n1", onePerZone),
		fixture.Node("n2", fixture.Zone("b")), fixture.Node("n3", fixture.Zone("b")))
	if n.Blocked() {
		t.Errorf("the plan is %+v", n.Report())
	}
}

func TestFailoverSaysWhatItCannotTell(t *testing.T) {
	objects := []cluster.Object{fixture.Node("n1", fixture.NodeLabels("rack", "a"))}
	for i := range 60 {
		node := fmt.Sprint("other-", i)
		objects = append(objects, fixture.Node(node), fixture.VM("on-"+node, node))
	}
	n := planN1(Options{FailoverNodes: 5}, objects...)
	if n.Blocked() || !n.Failover.CutShort {
		t.Errorf("the margin is %+v", n.Failover)
	}
	wantWarning(t, n, "cut short", "not certain to hold")
	wantWarning(t, planN1(Options{FailoverLabel: "rack"}, objects...), "other-0", "for lack of the label rack")
}

func TestCheckFailover(t *testing.T) {
	s := fixture.Snapshot(threePairs()...)
	for _, test := range []struct {
		options  Options
		nodesOut int
		want     string
	}{
		{Options{FailoverNodes: 2}, 1, "<nil>"},
		{Options{FailoverNodes: 3}, 1, "the cluster has 2 other nodes"},
		{Options{FailoverNodes: 2}, 2, "the cluster has 1 other node"},
		{Options{FailoverLabel: corev1.LabelHostname}, 1, "<nil>"},
		{Options{FailoverLabel: "rack"}, 1, "--failover=rack: no node has that label"},
	} {
		plantest.WantWords(t, fmt.Sprint(test.options.CheckFailover(s, test.nodesOut)), test.want)
	}
}

func TestFailoverCountsTheVMsThatHaveNoTarget(t *testing.T) {
	two := []cluster.Object{
		nodeOf(16, "n1"), nodeOf(16, "n2"), nodeOf(16, "n3"),
		fixture.VM("on-n2", "n2", launcherOf(7)), fixture.VM("on-n3", "n3", launcherOf(7)),
	}
	stopping := plantest.Resident("late")
	stopping.Stop = true
	for name, test := range map[string]struct {
		more  []cluster.Object
		holds bool
	}{
		"none": {holds: true},
		"one that is handed over": {more: []cluster.Object{
			fixture.VM("external", "n1", launcherOf(7), fixture.Eviction(virtv1.EvictionStrategyExternal)),
		}},
		"one that another drain has yet to move": {more: []cluster.Object{
			nodeOf(16, "n4", plantest.Draining()), fixture.VM("late", "n4", launcherOf(7)),
		}},
		"one that another drain is to stop": {holds: true, more: []cluster.Object{
			nodeOf(16, "n4", plantest.Draining(stopping)), fixture.VM("late", "n4", launcherOf(7)),
		}},
	} {
		t.Run(name, func(t *testing.T) {
			n := planN1(Options{FailoverNodes: 1}, slices.Concat(two, test.more)...)
			if n.Failover.Holds != test.holds || n.Failover.CutShort {
				t.Errorf("the margin is %+v", n.Failover)
			}
		})
	}
}

func TestMakeRoomIsNotOfferedAtTheCostOfTheMargin(t *testing.T) {
	n := planN1(Options{FailoverNodes: 1}, roomInPieces(nil, nil)...)
	wantWarning(t, n, "not certain to hold", "no node is forecast to take default/big")
	if n.VMs[0].Flag != "--stop-vm=default/big" {
		t.Errorf("the flag is %q", n.VMs[0].Flag)
	}
	plantest.WantWords(t, remedyOf(n.VMs[0].Why), "--make-room would go beyond the failover margin")
}

func TestLaterPlansKeepTheTargetsOfTheMargin(t *testing.T) {
	// The scheduler's choice for a, the emptiest node, is the only one to which large could fail over.
	s := fixture.Snapshot(fixture.KubeVirt("v1.9.0"),
		nodeOf(8, "n1"), nodeOf(16, "n2"), nodeOf(16, "n3"), nodeOf(12, "n4"), nodeOf(12, "n5"),
		fixture.VM("a", "n1", launcherOf(4)), fixture.VM("large", "n2", launcherOf(14)),
		fixture.VM("b", "n4", launcherOf(4)), fixture.VM("c", "n5", launcherOf(4)))
	options := &Options{FailoverNodes: 1}
	first := New(s, options, Hints{}).Drain("n1")[0]
	if first.Blocked() || first.VMs[0].Target == "n3" {
		t.Fatalf("the plan is %+v", first.Report())
	}
	hints := Hints{Begun: true, RollHints: RollHints{Targets: first.Work().Targets}}
	if later := New(s, options, hints).Drain("n1")[0].VMs[0]; later.Target != first.VMs[0].Target {
		t.Errorf("a later plan sends it to %s", later.Target)
	}
}

func TestFailoverWarnsOfTargetsThatAreOnlyForecast(t *testing.T) {
	n := planN1(Options{FailoverNodes: 1}, fixture.Nodes("n1", "n2", "n3"),
		fixture.VM("rebooted", "n1", fixture.Eviction(virtv1.EvictionStrategyNone)))
	wantWarning(t, n, "rests on a forecast", "default/rebooted")
}
