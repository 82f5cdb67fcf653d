package plan

import (
	"fmt"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

func TestSignsOfLife(t *testing.T) {
	type signs = cluster.LifeSigns
	ago := func(seconds int) time.Time { return fixture.Now().Add(-time.Duration(seconds) * time.Second) }
	written := func(seconds int) cluster.LifeSign {
		return cluster.LifeSign{Value: ago(seconds), Written: ago(seconds)}
	}
	const unknown, notReady = corev1.ConditionUnknown, corev1.ConditionFalse
	for name, test := range map[string]struct {
		status corev1.ConditionStatus
		since  time.Time
		signs  signs
		alive  bool
	}{
		"none ever":                {unknown, ago(10), signs{}, false},
		"both before the NotReady": {unknown, ago(10), signs{Lease: written(50), Heartbeat: written(10)}, false},
		"a Lease after it":         {unknown, ago(100), signs{Lease: written(99)}, true},
		"a heartbeat after it":     {unknown, ago(600), signs{Heartbeat: written(179)}, true},
		"after it, but long ago":   {unknown, ago(600), signs{Lease: written(181), Heartbeat: written(180)}, false},
		"a NotReady with no time":  {unknown, time.Time{}, signs{Lease: written(60)}, true},
		"alive, with a slow clock": {
			unknown, ago(60), signs{Lease: cluster.LifeSign{Value: ago(600), Written: ago(5)}}, true,
		},
		"dead, with a fast clock": {
			unknown, ago(10), signs{Lease: cluster.LifeSign{Value: ago(-600), Written: ago(60)}}, false,
		},
		"NotReady by a fast clock": {notReady, ago(-600), signs{Lease: written(5)}, true},
	} {
		node := fixture.Node("n1", fixture.Unreachable())
		node.Status.Conditions[0].Status = test.status
		node.Status.Conditions[0].LastTransitionTime.Time = test.since
		if why := Alive(node, LifeSince(test.signs, SilentSince(node, fixture.Now()))); (why != nil) != test.alive {
			t.Errorf("%s: got %+v", name, why)
		}
	}
	if Alive(fixture.Node("n1"), "") == nil {
		t.Error("a node that is Ready is taken for dead")
	}
	if LifeBetween(signs{Lease: written(5)}, signs{Lease: written(600)}) == "" {
		t.Error("a change by a clock that was set back is no sign of life")
	}
}

func TestWhatARecoveryBringsBack(t *testing.T) {
	dead := fixture.Node("n1", fixture.Unreachable())
	dead.Status.Conditions[0].LastTransitionTime.Time = fixture.Now().Add(-time.Hour)
	failed := func(name string, ago time.Duration) *fixture.Guest {
		g := fixture.VM(name, "n1").RunStrategy(virtv1.RunStrategyManual)
		g.Launcher = nil
		g.VMI.Status.Phase = virtv1.Failed
		g.VMI.Status.PhaseTransitionTimestamps = []virtv1.VirtualMachineInstancePhaseTransitionTimestamp{
			{Phase: virtv1.Failed, PhaseTransitionTimestamp: metav1.NewTime(fixture.Now().Add(-ago))},
		}
		return g
	}
	replica := fixture.VM("replica", "n1").Bare()
	replica.VMI.OwnerReferences = fixture.Controller("kubevirt.io/v1", "VirtualMachineInstanceReplicaSet", replica.VMI)
	s := fixture.Snapshot(dead, fixture.Node("n2"), fixture.Node("n3", fixture.Unreachable()),
		fixture.KubeVirt("v1.9.0"), replica,
		failed("died-with-it", time.Minute), failed("died-before", 2*time.Hour),
		failed("deleted-unnoticed", time.Hour+30*time.Second),
		fixture.VM("halted", "n1").RunStrategy(virtv1.RunStrategyHalted),
		fixture.VM("receiver", "n1").RunStrategy(virtv1.RunStrategyWaitAsReceiver),
		fixture.VM("huge", "n1", fixture.Memory("1Ti")))
	n := New(s, &Options{}, Hints{}).Recover("n1")
	got := map[string]string{}
	for _, vm := range n.VMs {
		got[vm.Name] = fmt.Sprint(vm.Action, " ", vm.Reason, " ", vm.Target)
	}
	if diff := cmp.Diff(map[string]string{
		"died-with-it": "restart NodeUnreachable n2", "replica": "restart NodeUnreachable n2",
		"deleted-unnoticed": "restart NodeUnreachable n2", "halted": "stop ShuttingDown ",
		"receiver": "stop NotRestartable ", "huge": "stop NoTargetNode ",
	}, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
	wantWarning(t, n, "n3", "suspect the network")
}
