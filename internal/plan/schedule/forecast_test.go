package schedule

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/plantest"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

func TestAForecastPlansEachNodeAsTheEarlierOnesLeaveTheCluster(t *testing.T) {
	node := fixture.Node
	vm := fixture.VM
	small := fixture.Allocatable(corev1.ResourceMemory, "10Gi")
	large := fixture.Memory("6Gi")
	silent := func(node *corev1.Node) {
		node.Labels[virtv1.NodeSchedulable] = "false"
		node.Annotations[virtv1.VirtHandlerHeartbeat] = fixture.Now().Add(-time.Hour).Format(time.RFC3339)
	}
	for _, test := range []struct {
		name    string
		objects []cluster.Object
		todo    []string
		want    []string
	}{
		{
			name:    "only the first node's VMs move twice",
			objects: []cluster.Object{node("a"), node("b"), vm("x", "a"), vm("y", "b")},
			todo:    []string{"a", "b"},
			want:    []string{"a: migrate x b", "b: migrate x a", "b: migrate y a"},
		},
		{
			name:    "a node outside the roll is preferred",
			objects: []cluster.Object{node("a"), node("b"), node("c", small), vm("x", "a")},
			todo:    []string{"a", "b"},
			want:    []string{"a: migrate x c"},
		},
		{
			name: "earlier moves use up room",
			objects: []cluster.Object{
				node("a", small, fixture.Cordoned()),
				node("b", small),
				node("c", small),
				vm("x", "a", large),
				vm("y", "b", large),
			},
			todo: []string{"a", "b"},
			want: []string{"a: migrate x c", "b: blocked y "},
		},
		{
			name: "a node that is rebooting will have room",
			objects: []cluster.Object{
				node("a", drained, at(rollID, undo.StageReturn), fixture.Unreachable(), silent),
				node("b"),
				vm("x", "b"),
			},
			todo: []string{"a", "b"},
			want: []string{"b: migrate x a"},
		},
		{
			name: "a node that is past its command is not drained again",
			objects: []cluster.Object{
				node("a", drained, at(rollID, undo.StageSettle)), node("b"), vm("x", "a"), vm("y", "b"),
			},
			todo: []string{"a", "b"},
			want: []string{"b: migrate y a"},
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			s := snapshotOf(test.objects...)
			var got []string
			for _, n := range forecastOf(t, NewRoll(s, test.todo, inOrder(1), &plan.Options{}), s).Nodes {
				for _, vm := range n.VMs {
					got = append(got, fmt.Sprintf("%s: %s %s %s", n.Name, vm.Action, vm.Name, vm.Target))
				}
			}
			if diff := cmp.Diff(test.want, got); diff != "" {
				t.Errorf("-want +got:\n%s", diff)
			}
		})
	}
}

// A VM of 2 GiB migrates in 18 s, a node reboots in 600, and each turn takes half a second more.
func TestSchedule(t *testing.T) {
	node := fixture.Node
	vm := fixture.VM
	four := fixture.Nodes("a", "b", "c", "d")
	stuck := vm("stuck", "b", plantest.OnDrain("block"))
	type objects = []cluster.Object
	for name, test := range map[string]struct {
		rules   Rules
		objects objects
		// want has each node with the second at which it is back, or with its result if it is left out.
		want     string
		result   report.Result
		peak     int
		narrowed string
	}{
		"one at a time": {wide(1), objects{four}, "a:600 b:1200.5 c:1801 d:2401.5", report.Drainable, 1, ""},
		"two at a time": {wide(2), objects{four}, "a:600 b:600 c:1200.5 d:1200.5", report.Drainable, 2, ""},
		"the next is taken as soon as one is back": {
			inOrder(2), objects{four, node("spare"), vm("x", "a")}, "a:618 b:600 c:1200.5 d:1218.5", report.Drainable,
			2, "",
		},
		"the cluster's slots are shared": {
			inOrder(4),
			objects{
				four, node("spare"), vm("a1", "a"), vm("a2", "a"), vm("b1", "b"), vm("b2", "b"), vm("c1", "c"),
				vm("d1", "d"),
			},
			"a:618 b:618 c:618 d:636", report.Drainable, 4, "",
		},
		"a quorum narrows it": {
			wide(4), objects{nodesWith(fixture.ControlPlane(), "a", "b", "c"), node("d")},
			"a:600 d:600 b:1200.5 c:1801", report.Drainable, 2, "b:OthersOut c:OthersOut",
		},
		"a wait for storage ends with the earlier node": {
			wide(2),
			objects{
				four,
				plantest.OSD("a", "z1"),
				plantest.OSD("b", "z2"),
				plantest.OSD("c", "z3"),
				plantest.OSD("d", "z4"),
			},
			"a:601.1 b:1202.6 c:1804.2 d:2405.7", report.Drainable, 2, "b:OthersOut c:OthersOut d:OthersOut",
		},
		"the window leaves nodes out": {
			wide(1).within(25 * time.Minute), objects{four}, "a:600 b:1200.5 c:incomplete d:incomplete",
			report.Incomplete, 1, "",
		},
		"the window has closed": {
			wide(1).within(-time.Minute), objects{four}, "a:incomplete b:incomplete c:incomplete d:incomplete",
			report.Incomplete, 0, "",
		},
		"in order, none overtakes a late node": {
			inOrder(1).within(1210 * time.Second), objects{four, vm("x", "b")},
			"a:600 b:incomplete c:incomplete d:incomplete", report.Incomplete, 1, "",
		},
		"a blocked node blocks the roll": {
			wide(1), objects{four, stuck}, "a:600 c:1200.5 d:1801 b:blocked", report.Blocked, 1, "",
		},
		"unless it is skipped": {
			wide(2).skipping(), objects{four, stuck}, "a:600 c:600 d:1200.5 b:blocked", report.Incomplete, 2, "",
		},
		"skipping, in order": {
			inOrder(1).skipping(), objects{four, stuck}, "a:600 c:1200.5 d:1801 b:blocked", report.Incomplete, 1, "",
		},
		"resumed": {
			wide(1),
			objects{
				node("a"),
				node("b", drained, at(rollID, undo.StageReturn)),
				nodesWith(at(rollID, undo.StageFinished), "c", "d"),
			},
			"b:600 a:1200.5", report.Drainable, 1, "",
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := snapshotOf(test.objects...)
			r := forecastOf(t, NewRoll(s, []string{"a", "b", "c", "d"}, test.rules, &plan.Options{}), s)
			var got, narrowed []string
			for _, n := range r.Nodes {
				if len(n.Timeline) == 0 {
					got = append(got, fmt.Sprint(n.Name, ":", n.Result))
				} else {
					got = append(got, fmt.Sprint(n.Name, ":", n.Timeline[len(n.Timeline)-1].End))
				}
			}
			for _, f := range r.Schedule.Narrowed {
				narrowed = append(narrowed, fmt.Sprint(f.Name, ":", f.Reason))
			}
			if strings.Join(got, " ") != test.want || r.Result != test.result {
				t.Errorf("got %v %s, want [%s] %s", got, r.Result, test.want, test.result)
			}
			if r.Schedule.MaxUnavailable != test.rules.Width || r.Schedule.Peak != test.peak ||
				strings.Join(narrowed, " ") != test.narrowed {
				t.Errorf("got %+v, want a peak of %d and [%s]", r.Schedule, test.peak, test.narrowed)
			}
		})
	}
}

func TestWidest(t *testing.T) {
	names := []string{"a", "b", "c", "d", "e", "f"}
	each := func(count int, size string) cluster.Object {
		var vms []cluster.Object
		for _, node := range names {
			for i := range count {
				vms = append(vms, fixture.VM(fmt.Sprint(node, i), node, fixture.Memory(size)))
			}
		}
		return fixture.All(vms...)
	}
	six := fixture.Nodes(names...)
	spare := fixture.Node("spare")
	for name, test := range map[string]struct {
		objects []cluster.Object
		reboot  time.Duration
		options plan.Options
		want    int
	}{
		"nothing limits it": {
			[]cluster.Object{six, spare, each(1, "2Gi")}, 10 * time.Minute, plan.Options{}, 6,
		},
		"five slots, two for each node": {[]cluster.Object{six, spare, each(10, "2Gi")}, 0, plan.Options{}, 3},
		"--parallel": {
			[]cluster.Object{six, spare, each(10, "2Gi")}, 0, plan.Options{Parallel: 2}, 1,
		},
		"a quorum": {
			[]cluster.Object{nodesWith(fixture.ControlPlane(), names...)}, 10 * time.Minute, plan.Options{}, 2,
		},
		"room": {[]cluster.Object{six, each(2, "80Gi")}, time.Hour, plan.Options{}, 2},
		"storage, with VMs to move early": {
			[]cluster.Object{six, spare, each(4, "2Gi"), tiedTo("rook-ceph-osd", "1", names...)},
			time.Minute,
			plan.Options{},
			2,
		},
		"storage": {
			[]cluster.Object{six, tiedTo("rook-ceph-osd", "1", names...)}, 10 * time.Minute, plan.Options{}, 1,
		},
	} {
		narrow := Rules{Width: 1, RebootTime: test.reboot}
		for _, rules := range []Rules{
			narrow, {Width: 4, RebootTime: test.reboot}, narrow.within(test.reboot + time.Minute),
		} {
			s := snapshotOf(test.objects...)
			r := forecastOf(t, NewRoll(s, names, rules, &test.options), s)
			if (r.Result == report.Drainable) != (rules.Window == nil) || r.Schedule.Widest != test.want {
				t.Errorf("%s, with %+v: got %s and %+v, want %d", name, rules, r.Result, r.Schedule, test.want)
			}
		}
	}
}

func TestAScheduleNamesTheCauseThatLasts(t *testing.T) {
	// x can go only to b. Once it has arrived, b still has to wait for the room on a.
	s := snapshotOf(fixture.Nodes("a", "b", "c"), fixture.VM("x", "a", fixture.Memory("8Gi")),
		fixture.Pod("ballast", "c", fixture.Requests(corev1.ResourceMemory, "250Gi")))
	r := forecastOf(t, NewRoll(s, []string{"a", "b"}, inOrder(2), &plan.Options{}), s)
	got := r.Schedule.Narrowed
	if r.Nodes[0].VMs[0].Target != "b" || len(got) != 1 || !strings.Contains(got[0].Message, "6 GiB free") {
		t.Errorf("got %v after %v", got, r.Nodes[0].VMs)
	}
}

func TestAForecastLeavesItsRollAlone(t *testing.T) {
	s := snapshotOf(fixture.Nodes("a", "b", "c"), fixture.VM("x", "a", plantest.OnDrain("restart")),
		fixture.VM("y", "c"))
	r := NewRoll(s, []string{"a", "b", "c"}, wide(1), &plan.Options{})
	r.TakeOutNext(s)
	before := r.Clone()
	forecastOf(t, r, s)
	if !reflect.DeepEqual(before, r) {
		t.Errorf("got %+v, want %+v", r, before)
	}
}

func TestAForecastCanBeCancelled(t *testing.T) {
	s := snapshotOf(fixture.Nodes("a", "b"))
	ctx, cancel := context.WithCancel(t.Context())
	visited := 0
	_, err := NewRoll(s, []string{"a", "b"}, wide(1), &plan.Options{}).
		Forecast(ctx, s, func(*plan.Node) {
			visited++
			cancel()
		})
	if !errors.Is(err, context.Canceled) || visited != 1 {
		t.Errorf("got %v after %d nodes", err, visited)
	}
}

func TestTheNodesOfARollOrACheckFollowEachOther(t *testing.T) {
	s := fixture.Snapshot(fixture.KubeVirt("v1.9.0"), fixture.Nodes("n1", "n2", "n3"), fixture.VM("a", "n1"),
		fixture.VM("b", "n2"))
	names := []string{"n1", "n2"}
	for name, test := range map[string]struct {
		report  *report.Report
		second  string
		seconds float64
	}{
		"check": {plan.New(s, &plan.Options{}, plan.Hints{}).Check(names...), "[{migrate 18.5 36.5}]", 37},
		"--no-reboot": {
			forecastOf(t, NewRoll(s, names, Rules{Width: 1, NoReboot: true}, &plan.Options{}), s),
			"[{migrate 18.5 36.5}]",
			37,
		},
		"roll": {
			forecastOf(t, NewRoll(s, names, wide(1), &plan.Options{}), s),
			"[{migrate 618.5 636.5} {maintain 636.5 1236.5}]",
			1237,
		},
	} {
		r := test.report
		got := fmt.Sprint(r.Nodes[1].Timeline)
		if got != test.second || r.Estimate.Seconds != test.seconds || r.Nodes[1].Estimate.Seconds != test.seconds/2 {
			t.Errorf("%s: got %s, %+v and %+v", name, got, r.Estimate, r.Nodes[1].Estimate)
		}
	}
}

func TestMaxShutdownsCountsOverTheWholeRunOrRoll(t *testing.T) {
	s := fixture.Snapshot(fixture.KubeVirt("v1.9.0"), fixture.Nodes("n1", "n2", "n3", "n4"), fixture.VM("moves", "n1"),
		fixture.VM("a", "n1", plantest.OnDrain("restart")), fixture.VM("b", "n2", plantest.OnDrain("stop")),
		fixture.VM("c", "n3", plantest.OnDrain("stop")))
	earlier := plan.Hints{RollHints: plan.RollHints{Down: sets.New("gone/x")}}
	roll := func(width int) func(*plan.Options) *report.Report {
		return func(o *plan.Options) *report.Report {
			return forecastOf(t, NewRoll(s, []string{"n1", "n2", "n3", "n4"}, wide(width), o), s)
		}
	}
	for name, test := range map[string]struct {
		plan  func(*plan.Options) *report.Report
		count int
	}{
		"together": {
			func(o *plan.Options) *report.Report { return plan.New(s, o, plan.Hints{}).Plan("n1", "n2") }, 2,
		},
		"after others": {func(o *plan.Options) *report.Report { return plan.New(s, o, earlier).Plan("n1") }, 2},
		"a roll":       {roll(1), 3},
		"a wide roll":  {roll(3), 3},
	} {
		for limit := range test.count + 1 {
			var flags, want []string
			for _, n := range test.plan(&plan.Options{MaxShutdowns: &limit}).Nodes {
				for _, blocker := range n.AllBlockers() {
					flags = append(flags, blocker.Flag)
				}
			}
			if limit < test.count {
				want = []string{fmt.Sprint("--max-shutdowns=", test.count)}
			}
			if !slices.Equal(flags, want) {
				t.Errorf("%s, with at most %d: got %q, want %q", name, limit, flags, want)
			}
		}
	}
}

func TestTheOSDOfTheNodeThatIsOutDoesNotBlockTheRestOfARoll(t *testing.T) {
	osd := func(node string, options ...fixture.PodOption) *corev1.Pod {
		return fixture.Pod("osd-"+node, node,
			append(options, fixture.Selects(corev1.LabelHostname, node), fixture.Labels("app", "rook-ceph-osd"))...)
	}
	s := fixture.Snapshot(fixture.Node("n1", at(rollID, undo.StageReturn)), fixture.Node("n2"),
		osd("n1", fixture.UnreadyFor(time.Hour)), osd("n2"))
	options := &plan.Options{Force: true}
	if r := forecastOf(t, NewRoll(s, []string{"n1", "n2"}, wide(1), options), s); r.Result != report.Drainable {
		t.Errorf("got %+v", r.Nodes)
	}
	if r := forecastOf(t, NewRoll(s, []string{"n2"}, wide(1), options), s); r.Result != report.Blocked {
		t.Errorf("without that node: got %+v", r.Nodes)
	}
}
