package migration

import (
	"math"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/launcher"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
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
	if problems := append(validation.IsDNS1123Label(first.Name), validation.IsValidLabelValue(first.Labels[NodeLabel])...); len(problems) > 0 {
		t.Error(problems)
	}
}

func TestQueuedIsToldFromStuck(t *testing.T) {
	type state = virtv1.VirtualMachineInstanceMigrationState
	now := metav1.NewTime(fixture.Now())
	refused := func(pod *corev1.Pod) {
		pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Reason: corev1.PodReasonUnschedulable, Message: "0/3 nodes"}}
	}
	preempting := func(pod *corev1.Pod) { pod.Status.NominatedNodeName = "n2" }
	noImage := func(pod *corev1.Pod) {
		pod.Status.ContainerStatuses = []corev1.ContainerStatus{{State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "ImagePullBackOff"}}}}
	}
	for name, tc := range map[string]struct {
		target *corev1.Pod
		state  *state
		others int
		from   string
		want   reconcile.State
		reason report.Reason
	}{
		"just created":               {want: reconcile.Waiting, reason: report.ReasonMigrating},
		"behind running copies":      {others: 2, from: "n1", want: reconcile.Working, reason: report.ReasonMigrating},
		"beside other nodes' copies": {others: 4, from: "n2", want: reconcile.Waiting, reason: report.ReasonMigrating},
		"at the cluster's limit":     {others: 5, from: "n2", want: reconcile.Working, reason: report.ReasonMigrating},
		"behind orphans":             {others: 5, want: reconcile.Waiting, reason: report.ReasonMigrating},
		"unschedulable":              {target: fixture.Pod("t", "", refused), want: reconcile.Waiting, reason: report.ReasonTargetStuck},
		"preempting":                 {target: fixture.Pod("t", "", refused, preempting), want: reconcile.Waiting, reason: report.ReasonMigrating},
		"no image":                   {target: fixture.Pod("t", "n2", noImage), want: reconcile.Waiting, reason: report.ReasonTargetStuck},
		"copying":                    {target: fixture.Pod("t", "n2"), state: &state{MigrationUID: "ours", StartTimestamp: &now}, want: reconcile.Working, reason: report.ReasonMigrating},
		"with an earlier's state":    {target: fixture.Pod("t", "n2"), state: &state{MigrationUID: "earlier", StartTimestamp: &now}, want: reconcile.Waiting, reason: report.ReasonMigrating},
	} {
		t.Run(name, func(t *testing.T) {
			g := fixture.VM("a", "n1")
			g.VMI.Status.MigrationState = tc.state
			objects := []cluster.Object{g}
			for i := range tc.others {
				other := &cluster.Migration{ObjectMeta: fixture.Meta(cluster.KindMigration, fixture.Namespace, string(rune('b'+i)))}
				other.Spec.VMIName, other.Status.Phase = other.Name, virtv1.MigrationRunning
				objects = append(objects, other)
				if tc.from != "" {
					objects = append(objects, fixture.VM(other.Name, tc.from))
				}
			}
			got := diagnose(fixture.Snapshot(objects...), moveOf(g), &cluster.Migration{ObjectMeta: metav1.ObjectMeta{UID: "ours"}}, tc.target, launcher.NoEvents)
			if got.State != tc.want || got.Reason != tc.reason {
				t.Errorf("got %+v, want state %d for reason %s", got, tc.want, tc.reason)
			}
		})
	}
}

func TestATargetThatRunsIsDiagnosedFromTheEventsOfTheVMI(t *testing.T) {
	g, migration := fixture.VM("a", "n1"), &cluster.Migration{ObjectMeta: fixture.Meta(cluster.KindMigration, fixture.Namespace, "ours")}
	events := func(o cluster.Object) []corev1.Event {
		if o != g.VMI {
			return nil
		}
		return []corev1.Event{{Type: corev1.EventTypeWarning, Reason: "SyncFailed", Message: "no such bridge", LastTimestamp: metav1.NewTime(fixture.Now())}}
	}
	got := diagnose(fixture.Snapshot(g), moveOf(g), migration, fixture.Pod("t", "n2"), events)
	if got.Reason != report.ReasonTargetStuck || !strings.Contains(got.Message, "no such bridge") {
		t.Errorf("got %+v", got)
	}
}

func TestOurCopyToANodeInMaintenanceIsStuckThoughItHasBegun(t *testing.T) {
	g, out := fixture.VM("a", "n1"), fixture.Node("n2", fixture.Cordoned())
	(&undo.Node{Header: undo.For("n2")}).Write(out)
	g.VMI.Status.MigrationState = &virtv1.VirtualMachineInstanceMigrationState{StartTimestamp: new(metav1.NewTime(fixture.Now()))}
	s := fixture.Snapshot(g, out)
	for want, migration := range map[report.Reason]*cluster.Migration{report.ReasonTargetStuck: New(s, moveOf(g), 1), report.ReasonMigrating: {}} {
		if got := diagnose(s, moveOf(g), migration, fixture.Pod("t", "n2"), launcher.NoEvents); got.Reason != want {
			t.Errorf("got %+v, want %s", got, want)
		}
	}
}
