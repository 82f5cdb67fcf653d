package migration

import (
	"math"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/launcher"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/fake"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

func moveOf(g *fixture.Guest) Move {
	return Move{Node: g.VMI.Status.NodeName, VMI: g.VMI, Launcher: g.Launcher, QuotaSlots: math.MaxInt}
}

func TestAMigrationsNameFollowsFromTheSnapshot(t *testing.T) {
	g := fixture.VM(strings.Repeat("a", 39)+"."+strings.Repeat("b", 20), "n1")
	move := moveOf(g)
	move.Node = strings.Repeat("long.", 20) + "example"
	first := New(fixture.Snapshot(g), move, 1)
	if again := New(fixture.Snapshot(g), move, 1); again.Name != first.Name {
		t.Errorf("a repeated request is named %s, and the first %s", again.Name, first.Name)
	}
	if second := New(fixture.Snapshot(g, first), move, 2); second.Name == first.Name {
		t.Error("a second attempt has the name of the first")
	}
	problems := validation.IsDNS1123Label(first.Name)
	problems = append(problems, validation.IsValidLabelValue(first.Labels[undo.NodeLabel])...)
	if len(problems) > 0 {
		t.Error(problems)
	}
}

func TestQueuedIsToldFromStuck(t *testing.T) {
	type state = virtv1.VirtualMachineInstanceMigrationState
	now := metav1.NewTime(fixture.Now())
	refused := func(pod *corev1.Pod) {
		pod.Status.Conditions = []corev1.PodCondition{
			{Type: corev1.PodScheduled, Reason: corev1.PodReasonUnschedulable, Message: "0/3 nodes"},
		}
	}
	preempting := func(pod *corev1.Pod) { pod.Status.NominatedNodeName = "n2" }
	noImage := func(pod *corev1.Pod) {
		pod.Status.ContainerStatuses = []corev1.ContainerStatus{
			{State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "ImagePullBackOff"}}},
		}
	}
	for name, tc := range map[string]struct {
		target *corev1.Pod
		state  *state
		others int
		from   string
		want   reconcile.State
		reason report.Reason
	}{
		"just created":             {want: reconcile.Waiting, reason: report.ReasonMigrating},
		"behind running copies":    {others: 2, from: "n1", want: reconcile.Working, reason: report.ReasonQueued},
		"with other nodes' copies": {others: 4, from: "n2", want: reconcile.Waiting, reason: report.ReasonMigrating},
		"at the cluster's limit":   {others: 5, from: "n2", want: reconcile.Working, reason: report.ReasonQueued},
		"behind orphans":           {others: 5, want: reconcile.Waiting, reason: report.ReasonMigrating},
		"unschedulable": {
			target: fixture.Pod("t", "", refused),
			want:   reconcile.Waiting,
			reason: report.ReasonTargetStuck,
		},
		"preempting": {
			target: fixture.Pod("t", "", refused, preempting),
			want:   reconcile.Waiting,
			reason: report.ReasonMigrating,
		},
		"no image": {
			target: fixture.Pod("t", "n2", noImage),
			want:   reconcile.Waiting,
			reason: report.ReasonTargetStuck,
		},
		"copying": {
			target: fixture.Pod("t", "n2"),
			state:  &state{MigrationUID: "ours", StartTimestamp: &now},
			want:   reconcile.Working,
			reason: report.ReasonMigrating,
		},
		"with an earlier's state": {
			target: fixture.Pod("t", "n2"),
			state:  &state{MigrationUID: "earlier", StartTimestamp: &now},
			want:   reconcile.Waiting,
			reason: report.ReasonMigrating,
		},
	} {
		t.Run(name, func(t *testing.T) {
			g := fixture.VM("a", "n1")
			g.VMI.Status.MigrationState = tc.state
			objects := []cluster.Object{g}
			for i := range tc.others {
				other := &cluster.Migration{
					ObjectMeta: fixture.Meta(cluster.KindMigration, fixture.Namespace, string(rune('b'+i))),
				}
				other.Spec.VMIName = other.Name
				other.Status.Phase = virtv1.MigrationRunning
				objects = append(objects, other)
				if tc.from != "" {
					objects = append(objects, fixture.VM(other.Name, tc.from))
				}
			}
			got := diagnoser{
				snapshot: fixture.Snapshot(objects...), vmi: g.VMI, target: tc.target, events: launcher.NoEvents,
				migration: &cluster.Migration{ObjectMeta: metav1.ObjectMeta{UID: "ours"}},
			}.diagnose()
			if got.State != tc.want || got.Reason != tc.reason {
				t.Errorf("got %+v, want state %d for reason %s", got, tc.want, tc.reason)
			}
		})
	}
}

func TestEachStageNamesTheProgramResponsible(t *testing.T) {
	now := metav1.NewTime(fixture.Now())
	pending := fixture.Phase(corev1.PodPending)
	for name, test := range map[string]struct {
		target *corev1.Pod
		state  copyState
		says   string
		reason report.Reason
	}{
		"no pod": {
			nil, copyState{}, "virt-controller has yet to create its target pod", report.ReasonTargetStuck,
		},
		"no node": {
			fixture.Pod("t", "", pending),
			copyState{},
			"the scheduler default-scheduler has yet to place",
			report.ReasonTargetStuck,
		},
		"not started": {
			fixture.Pod("t", "n2", pending), copyState{}, "the kubelet on n2 has yet to start", report.ReasonMigrating,
		},
		"no volumes yet": {
			fixture.Pod("t", "n2"), copyState{}, "the kubelet on n2 has yet to start", report.ReasonMigrating,
		},
		"no hand-off": {
			fixture.Pod("t", "n2"), copyState{}, "virt-controller has yet to hand", report.ReasonTargetStuck,
		},
		"not prepared": {
			fixture.Pod("t", "n2"),
			copyState{TargetNode: "n2"},
			"the virt-handler on n2 has yet to prepare",
			report.ReasonTargetStuck,
		},
		"no copy": {
			fixture.Pod("t", "n2"),
			copyState{TargetNode: "n2", TargetNodeAddress: "a"},
			"the virt-handler on n1 has yet to begin",
			report.ReasonHandlerDown,
		},
		"switched over": {
			fixture.Pod("t", "n2"),
			copyState{TargetNode: "n2", TargetNodeDomainReadyTimestamp: &now},
			"the virt-handler on n2 has yet to take",
			report.ReasonHandlerDown,
		},
	} {
		g := fixture.VM("a", "n1")
		migration := fixture.Migration("ours", "a")
		if name == "no hand-off" {
			migration.Status.Phase = virtv1.MigrationScheduled
		}
		test.state.MigrationUID = migration.UID
		g.VMI.Status.MigrationState = &test.state
		d := diagnoser{
			snapshot:  fixture.Snapshot(g),
			vmi:       g.VMI,
			migration: migration,
			target:    test.target,
			events:    launcher.NoEvents,
		}

		first := d.diagnose()
		if !first.Routine || first.Reason != report.ReasonMigrating {
			t.Errorf("%s: at first it is %+v", name, first)
		}
		late := d.overdue(first.stage)
		explained := late.Reason == test.reason && strings.Contains(late.Message, test.says) && late.Remedies != ""
		if late.Routine || !explained {
			t.Errorf("%s: once overdue it is %+v", name, late)
		}
	}
}

func TestWhatTheWarningsOfAVMIMeanForItsTarget(t *testing.T) {
	for name, test := range map[string]struct {
		reason, message string
		// atOnce and overdue say whether the message is passed on.
		atOnce, overdue bool
	}{
		"a failure": {"SyncFailed", "no such bridge", true, true},
		"a launcher that is slow": {
			"SyncFailed",
			"unable to create virt-launcher client connection: No command socket found for vmi 1",
			false,
			false,
		},
		"a launcher that has ended": {"SyncFailed", "grpc: the client connection is closing", false, false},
		"one that nobody foresaw":   {"Unheard", "of", false, true},
	} {
		g := fixture.VM("a", "n1")
		migration := &cluster.Migration{ObjectMeta: fixture.Meta(cluster.KindMigration, fixture.Namespace, "ours")}
		g.VMI.Status.MigrationState = &copyState{MigrationUID: migration.UID, TargetNode: "n2"}
		events := func(o cluster.Object) []corev1.Event {
			if o != g.VMI {
				return nil
			}
			return []corev1.Event{
				{
					Type:          corev1.EventTypeWarning,
					Reason:        test.reason,
					Message:       test.message,
					LastTimestamp: metav1.NewTime(fixture.Now()),
				},
			}
		}
		d := diagnoser{
			snapshot:  fixture.Snapshot(g),
			vmi:       g.VMI,
			migration: migration,
			target:    fixture.Pod("t", "n2"),
			events:    events,
		}

		words := test.reason + ": " + test.message
		got := d.diagnose()
		stuck := got.Reason == report.ReasonTargetStuck
		if strings.Contains(got.Message, words) != test.atOnce || stuck != test.atOnce {
			t.Errorf("%s: at first it is %+v", name, got)
		}
		if got := d.overdue(stagePrepareTarget); strings.Contains(got.Message, words) != test.overdue {
			t.Errorf("%s: once overdue it is %+v", name, got)
		}
	}
}

func TestOnlyOurCopyToANodeInMaintenanceIsCancelled(t *testing.T) {
	withMigrator(t, func(m *migrating) {
		m.CopyTimes = map[string]time.Duration{"a": time.Hour, "b": time.Hour}
		if _, err := m.CreateMigration(m.Context(), fixture.Migration("theirs", "b")); err != nil {
			m.Fatal(err)
		}
		m.stepFor(0)
		out := fixture.Node(fake.Spare, fixture.Cordoned())
		(&undo.Node{Header: undo.For(fake.Spare)}).Write(out)
		m.Put(out)
		m.stepFor(0)
		m.wantStory("migrate b, migrate a, cancel a")
	})
}
