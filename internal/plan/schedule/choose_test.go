package schedule

import (
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/plantest"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

// migratingTo returns a VM with a migration whose target pod has a node.
func migratingTo(name, from, to string) cluster.Object {
	guest := fixture.VM(name, from)
	migration := fixture.Migration(name, name)
	target := guest.Launcher.DeepCopy()
	target.Name += "-2"
	target.UID += "-2"
	target.Spec.NodeName = to
	target.Labels[virtv1.MigrationJobLabel] = string(migration.UID)
	return fixture.All(guest, migration, target)
}

func TestTake(t *testing.T) {
	node := fixture.Node
	vm := fixture.VM
	abc := fixture.Nodes("a", "b", "c")
	large := fixture.Memory("6Gi")
	stuck := plantest.OnDrain("block")
	small := fixture.Allocatable(corev1.ResourceMemory, "10Gi")
	etcd := fixture.NodeLabels("node-role.kubernetes.io/etcd", "")
	// The spare node has room for one of the large VMs.
	tight := fixture.All(nodesWith(small, "a", "b", "c", "spare"), vm("x", "a", large), vm("z", "c", large))
	zones := fixture.All(node("a", fixture.Zone("z1")), node("b", fixture.Zone("z2")), node("c", fixture.Zone("z1")))
	type objects = []cluster.Object
	for name, test := range map[string]struct {
		rules   Rules
		options plan.Options
		objects objects
		want    string
		// says is in the first refusal, or else in why the last node waits.
		says string
	}{
		"a width of one":       {rules: wide(1), objects: objects{abc}, want: "[a] []"},
		"a width of two":       {rules: wide(2), objects: objects{abc}, want: "[a b] []"},
		"wider than the nodes": {rules: wide(5), objects: objects{abc}, want: "[a b c] []"},
		"a node that is out already counts against the width": {
			rules:   wide(2),
			objects: objects{node("a"), node("b"), node("c", drained), vm("x", "c", stuck)},
			want:    "[a] [c:Annotated]",
		},
		"unless it is skipped": {
			rules:   wide(2).skipping(),
			objects: objects{node("a"), node("b"), node("c", drained), vm("x", "c", stuck)},
			want:    "[a b] [c:Annotated]",
		},

		"room": {
			rules:   wide(2),
			objects: objects{tight, vm("y", "b", large)},
			want:    "[a] [b:OthersOut c:OthersOut]",
			says:    "it cannot go beside a: default/y: no node can take it",
		},
		"no VM is stopped for the sake of speed": {
			rules:   wide(2),
			options: plan.Options{StopUnmovable: true},
			objects: objects{tight, vm("y", "b", large)},
			want:    "[a] [b:OthersOut c:OthersOut]",
			says:    "default/y would have to stop",
		},
		"a VM that would be stopped anyway": {
			rules:   wide(2),
			objects: objects{tight, vm("y", "b", large, plantest.OnDrain("stop"))},
			want:    "[a b] []",
		},
		"no pod is stranded for the sake of speed": {
			rules:   inOrder(2),
			objects: objects{tight, plantest.ManagedPod("db", "b", fixture.Requests(corev1.ResourceMemory, "6Gi"))},
			want:    "[a] [b:OthersOut]",
			says:    "default/db would have nowhere to run",
		},

		"three control-plane nodes": {
			rules:   wide(3),
			objects: objects{nodesWith(fixture.ControlPlane(), "a", "b", "c")},
			want:    "[a] [b:OthersOut c:OthersOut]",
			says:    "it cannot go beside a: only 1 of 3 control-plane nodes would be up",
		},
		"five etcd nodes": {
			rules:   wide(3),
			objects: objects{nodesWith(etcd, "a", "b", "c", "d", "e")},
			want:    "[a b] [c:OthersOut]",
			says:    "only 2 of 5 etcd nodes would be up",
		},
		"one API server stays up": {
			rules:   wide(3),
			objects: objects{nodesWith(fixture.ControlPlane(), "a", "b", "c"), nodesWith(etcd, "e1", "e2", "e3")},
			want:    "[a b] [c:OthersOut]",
			says:    "the cluster's API would go down",
		},
		"two control-plane nodes": {
			rules:   wide(3),
			objects: objects{nodesWith(fixture.ControlPlane(), "a", "b"), node("c")},
			want:    "[a c] [b:OthersOut]",
		},
		"two etcd nodes": {
			rules:   wide(3),
			objects: objects{nodesWith(etcd, "a", "b"), node("c")},
			want:    "[a c] [b:OthersOut]",
		},
		"the only control-plane node": {
			rules:   wide(3),
			objects: objects{node("a"), node("b", fixture.ControlPlane()), node("c")},
			want:    "[a b c] []",
		},
		"a worker overtakes a member": {
			rules:   wide(2),
			objects: objects{nodesWith(etcd, "a", "b", "d"), node("c")},
			want:    "[a c] [b:OthersOut]",
		},
		"but not in order": {
			rules:   inOrder(2),
			objects: objects{nodesWith(etcd, "a", "b", "d"), node("c")},
			want:    "[a] [b:OthersOut]",
		},
		"a member that is down": {
			rules:   wide(2),
			objects: objects{nodesWith(etcd, "a", "b"), node("c"), node("d", etcd, fixture.Unreachable())},
			want:    "[c] [a:Quorum b:Quorum]",
			says:    "it is blocked: only 1 of 3",
		},

		"a budget that can spare one": {
			rules:   wide(3),
			objects: objects{abc, tiedTo("db", "1", "a", "b", "c")},
			want:    "[a] [b:OthersOut c:OthersOut]",
			says:    "default/db",
		},
		"a budget that can spare two": {
			rules:   wide(3),
			objects: objects{abc, tiedTo("db", "2", "a", "b", "c")},
			want:    "[a b] [c:OthersOut]",
		},
		"a budget over pods that move": {
			rules: wide(2),
			want:  "[a b] []",
			objects: objects{
				abc,
				fixture.All(fixture.DeploymentWith("web", fixture.Pod("w1", "a"), fixture.Pod("w2", "b"))...),
				fixture.Budget("web"),
			},
		},
		"a named budget": {
			rules:   wide(3),
			options: plan.Options{RelaxBudgets: plantest.Names("db")},
			objects: objects{abc, tiedTo("db", "0", "a", "b", "c")},
			want:    "[a b(waits)] []",
			says:    "budget default/db cannot spare it too",
		},
		"Ceph by hosts": {
			rules:   wide(3),
			objects: objects{abc, plantest.OSD("a", "z1"), plantest.OSD("b", "z2"), plantest.OSD("c", "z3")},
			want:    "[a b(waits)] []",
			says:    "Ceph cannot spare",
		},
		"Ceph by zones": {
			rules:   wide(2),
			objects: objects{zones, plantest.OSD("a", "z1"), plantest.OSD("b", "z2"), plantest.OSD("c", "z1")},
			want:    "[a c] []",
		},
		"a node with no OSD comes before one that would wait": {
			rules:   wide(2),
			objects: objects{abc, plantest.OSD("a", "z1"), plantest.OSD("b", "z2")},
			want:    "[a c] []",
		},
		"in order, none overtakes a node that waits": {
			rules:   inOrder(3),
			objects: objects{abc, plantest.OSD("a", "z1"), plantest.OSD("b", "z2")},
			want:    "[a b(waits)] [c:OthersOut]",
			says:    "b is out, and waits",
		},
		"LINSTOR": {
			rules:   wide(3),
			objects: objects{abc, satellite("a"), satellite("b"), satellite("c")},
			want:    "[a b(waits)] []",
			says:    "LINSTOR",
		},

		"a VM is forecast to go there": {
			rules:   inOrder(3),
			objects: objects{abc, vm("x", "a")},
			want:    "[a b] [c:Arriving]",
			says:    "VM default/x is on its way there",
		},
		"someone else's migration goes there": {
			rules:   wide(3),
			objects: objects{abc, node("other"), migratingTo("x", "other", "b")},
			want:    "[a c] [b:Arriving]",
			says:    "VM default/x is on its way there",
		},

		"the window is long enough": {
			rules:   wide(1).within(619 * time.Second),
			objects: objects{abc, vm("x", "a"), vm("y", "b"), vm("z", "c")},
			want:    "[a] []",
		},
		"the window has no time for the drain": {
			rules:   wide(3).within(618 * time.Second),
			objects: objects{abc, node("spare"), vm("x", "a")},
			want:    "[b c] [a:Deadline]",
			says:    "the window has 10 min left",
		},
		"the window has no time for a reboot": {
			rules:   wide(1).within(time.Minute),
			objects: objects{abc},
			want:    "[] [a:Deadline b:Deadline c:Deadline]",
		},
		"the window has closed": {
			rules:   inOrder(1).within(0),
			objects: objects{abc},
			want:    "[] [a:Deadline]",
			says:    "the window has closed",
		},

		"the emptiest first": {
			rules:   wide(1),
			objects: objects{abc, vm("x", "a"), vm("y", "b")},
			want:    "[c] []",
		},
		"in order": {
			rules:   inOrder(1),
			objects: objects{abc, vm("x", "a"), vm("y", "b")},
			want:    "[a] []",
		},
		"in order, a blocked node holds all up": {
			rules:   inOrder(1),
			objects: objects{abc, vm("x", "a", stuck)},
			want:    "[] [a:Annotated]",
			says:    "it is blocked",
		},
		"in order, a blocked node is skipped": {
			rules:   inOrder(1).skipping(),
			objects: objects{abc, vm("x", "a", stuck)},
			want:    "[b] [a:Annotated]",
		},

		"the shutdowns of the nodes that are out count": {
			rules:   inOrder(2),
			options: plan.Options{MaxShutdowns: new(1)},
			objects: objects{abc, vm("x", "a", plantest.OnDrain("stop")), vm("y", "b", plantest.OnDrain("stop"))},
			want:    "[a] [b:TooManyShutdowns]",
			says:    "2 VMs would go down",
		},
		"and those of an earlier run": {
			rules:   inOrder(1),
			options: plan.Options{MaxShutdowns: new(1)},
			want:    "[] [b:TooManyShutdowns]",
			says:    "default/x, default/y",
			objects: objects{fixture.Nodes("b", "c"), vm("y", "b", plantest.OnDrain("stop")),
				node("a", func(node *corev1.Node) {
					(&undo.Roll{
						Header: undo.For("a"),
						ID:     rollID,
						Stage:  undo.StageFinished,
						Down:   []string{"default/x"},
					}).Write(node)
				})},
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := snapshotOf(test.objects...)
			r := NewRoll(s, []string{"a", "b", "c"}, test.rules, &test.options)
			c := r.TakeOutNext(s)
			wantChoice(t, c, test.want)
			if len(c.Refused) > 0 {
				plantest.WantWords(t, c.Refused[0].Message, test.says)
			} else {
				plantest.WantWords(t, c.TakenOut[len(c.TakenOut)-1].WaitsBecause, test.says)
			}
			if again := r.TakeOutNext(s); len(again.TakenOut) > 0 {
				t.Errorf("nothing has changed, yet a second choice is %s", outline(again))
			}
		})
	}
}

func TestTargets(t *testing.T) {
	node := fixture.Node
	little := fixture.Allocatable(corev1.ResourceMemory, "4Gi")
	none := fixture.Allocatable(corev1.ResourceMemory, "1Gi")
	finished := at(rollID, undo.StageFinished)
	for name, test := range map[string]struct {
		width int
		// others are beside the roll's first node, a, and its second, b, which has the most room.
		others []cluster.Object
		want   string
	}{
		"a finished node": {1, []cluster.Object{node("c", little, finished), node("d")}, "c"},
		"a node outside the roll": {
			1, []cluster.Object{node("c"), node("d"), node("other", little)}, "other",
		},
		"one to come, if no other has room": {
			1, []cluster.Object{node("c", none, finished), node("d", none), node("other", none)}, "b",
		},
		"not the next in line": {2, []cluster.Object{node("c", none), node("d", little)}, "d"},
		"not one that is out, though it's up": {
			2, []cluster.Object{node("c", at(rollID, undo.StageSettle)), node("d", none)}, "b",
		},
	} {
		for _, strategy := range []string{"migrate", "restart"} {
			s := snapshotOf(append(test.others, fixture.Nodes("a", "b"),
				fixture.VM("x", "a", plantest.OnDrain(strategy)))...)
			r := NewRoll(s, []string{"a", "b", "c", "d"}, inOrder(test.width), &plan.Options{})
			if vm := r.TakeOutNext(s).TakenOut[0].VMs[0]; vm.Target != test.want {
				t.Errorf("%s, to %s: got %q, want %q", name, strategy, vm.Target, test.want)
			}
		}
	}
}

func TestANodeIsTakenOnceTheVMHasArrived(t *testing.T) {
	nodes := fixture.All(fixture.Nodes("a", "b"),
		fixture.Node("spare", fixture.Allocatable(corev1.ResourceMemory, "1Gi")))
	s := snapshotOf(nodes, fixture.VM("x", "a"))
	r := NewRoll(s, []string{"a", "b"}, inOrder(2), &plan.Options{})
	wantChoice(t, r.TakeOutNext(s), "[a] [b:Arriving]")

	r.SetElapsed(time.Hour) // It is long overdue.
	wantChoice(t, r.TakeOutNext(snapshotOf(nodes, migratingTo("x", "a", "b"))), "[] [b:Arriving]")

	r.MarkDrained("a")
	wantChoice(t, r.TakeOutNext(snapshotOf(nodes, fixture.Node("new"), fixture.VM("x", "b"))), "[b] []")
}

func TestConfirm(t *testing.T) {
	members := nodesWith(fixture.ControlPlane(), "a", "b")
	s := snapshotOf(members, fixture.Node("c", fixture.ControlPlane()))
	for name, test := range map[string]struct {
		later time.Duration
		then  *cluster.Snapshot
		want  bool
	}{
		"nothing has changed":   {time.Minute, s, true},
		"it has grown too late": {55 * time.Minute, s, false},
		"a member has gone down": {
			time.Minute, snapshotOf(members, fixture.Node("c", fixture.ControlPlane(), fixture.Unreachable())), false,
		},
		"it has been deleted": {time.Minute, snapshotOf(fixture.Node("b")), false},
	} {
		r := NewRoll(s, []string{"a", "b"}, wide(1).within(time.Hour), &plan.Options{})
		wantChoice(t, r.TakeOutNext(s), "[a] []")
		r.SetElapsed(test.later)
		if r.Recheck(test.then, "a") != test.want {
			t.Errorf("%s: want %v", name, test.want)
		}
		r.Requeue("a")
		if len(r.Out()) > 0 || !slices.Equal(r.Pending(), []string{"a", "b"}) {
			t.Errorf("%s: %v are out, and %v pending", name, r.Out(), r.Pending())
		}
	}
}
