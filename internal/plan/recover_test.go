package plan

import (
	"fmt"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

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
	diff := cmp.Diff(map[string]string{
		"died-with-it": "restart NodeUnreachable n2", "replica": "restart NodeUnreachable n2",
		"deleted-unnoticed": "restart NodeUnreachable n2", "halted": "stop ShuttingDown ",
		"receiver": "stop NotRestartable ", "huge": "stop NoTargetNode ",
	}, got)
	if diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
	wantWarning(t, n, "n3", "suspect the network")
}
