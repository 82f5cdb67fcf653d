package plan

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/plantest"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

func TestOnlyAGuestThatADrainSentThereMakesANodeUnfit(t *testing.T) {
	for name, test := range map[string]struct {
		reason   string
		arrived  time.Duration
		resident string
		want     report.VMAction
	}{
		"paused as it arrived":     {"PausedIOError", time.Minute, "frozen", report.VMBlocked},
		"paused by its user":       {"PausedByUser", time.Minute, "frozen", report.VMMigrate},
		"paused long afterwards":   {"PausedIOError", time.Hour, "frozen", report.VMMigrate},
		"someone else's migration": {"PausedIOError", time.Minute, "other", report.VMMigrate},
	} {
		frozen := fixture.VM("frozen", "n2", plantest.ArrivedAgo(test.arrived))
		frozen.VMI.Status.Conditions = append(frozen.VMI.Status.Conditions, virtv1.VirtualMachineInstanceCondition{
			Type: virtv1.VirtualMachineInstancePaused, Status: corev1.ConditionTrue, Reason: test.reason,
			LastTransitionTime: metav1.NewTime(fixture.Now()),
		})
		vm := planN1(Options{}, frozen, fixture.VM("next", "n1"),
			fixture.Node("n1", plantest.Draining(plantest.Resident(test.resident))), fixture.Node("n2")).VMs[0]
		if vm.Action != test.want ||
			test.want == report.VMBlocked && vm.Rejected[0].Reason != report.ReasonGuestPaused {
			t.Errorf("%s: got %+v", name, vm.VM)
		}
	}
}

// withFailedTarget returns a guest on n1 whose copy to n2 failed some time ago, and the target pod that is still there.
func withFailedTarget(ago time.Duration) cluster.Object {
	g := fixture.VM("a", "n1")
	target := g.Launcher.DeepCopy()
	target.Name = "target"
	target.UID = "target"
	target.Spec.NodeName = "n2"
	g.VMI.Status.MigrationState = &virtv1.VirtualMachineInstanceMigrationState{
		SourceNode: "n1", TargetNode: "n2", Completed: true, Failed: true,
		EndTimestamp: new(metav1.NewTime(fixture.Now().Add(-ago))),
	}
	return fixture.All(g, target)
}

func TestAPodThatIsAboutToEndIsNoReasonToGiveAVMUp(t *testing.T) {
	quota := &corev1.ResourceQuota{ObjectMeta: fixture.Meta(cluster.KindQuota, fixture.Namespace, "pods")}
	quota.Spec.Hard = corev1.ResourceList{corev1.ResourcePods: resource.MustParse("2")}
	quota.Status.Used = quota.Spec.Hard
	nodes := fixture.All(fixture.Node("n1"), fixture.Node("n2", fixture.Allocatable(corev1.ResourceMemory, "3Gi")))

	vm := planN1(Options{}, nodes, quota, withFailedTarget(time.Second)).VMs[0]
	if vm.Action != report.VMMigrate || vm.Target != "n2" {
		t.Errorf("just after the failure: got %+v", vm.VM)
	}
	vm = planN1(Options{}, nodes, quota, withFailedTarget(time.Minute)).VMs[0]
	if vm.Reason != report.ReasonSecondLauncher {
		t.Errorf("a minute later: got %+v", vm.VM)
	}
}

func TestARestartWaitsForTheRoomOfAPodThatIsAboutToEnd(t *testing.T) {
	n := planN1(Options{}, twoNodes(withFailedTarget(time.Second), fixture.VM("b", "n1", none()))...)
	if vm := n.VMs[1]; vm.Action != report.VMRestart || vm.WaitsForPod != "default/target" {
		t.Errorf("got %+v", vm)
	}
}

func TestAVMHasNotArrivedUntilItsMigrationHasCompleted(t *testing.T) {
	g := fixture.VM("a", "n2", plantest.ArrivedAgo(0))
	g.VMI.Status.MigrationState.Completed = false
	n := planN1(Options{}, twoNodes(g, fixture.Migration("m", "a"))...)
	if n.Empty() || n.VMs[0].Arrived() {
		t.Errorf("got %+v", n.VMs)
	}
}

func TestABackupIsWaitedFor(t *testing.T) {
	backedUp := func(completed bool) fixture.GuestOption {
		return func(vmi *cluster.VMI) {
			vmi.Status.ChangedBlockTracking = &virtv1.ChangedBlockTrackingStatus{
				BackupStatus: &virtv1.VirtualMachineInstanceBackupStatus{BackupName: "nightly", Completed: completed},
			}
		}
	}
	wantWarning(t, planN1(Options{}, twoNodes(fixture.VM("a", "n1", backedUp(false)))...), "default/a",
		"backup nightly")
	if n := planN1(Options{}, twoNodes(fixture.VM("a", "n1", backedUp(true)))...); len(n.Warnings) > 0 {
		t.Errorf("after the backup: got %q", n.Warnings)
	}
	vm := planN1(Options{}, twoNodes(fixture.VM("a", "n1", backedUp(false), plantest.OnDrain("restart")))...).VMs[0]
	if vm.WaitsForOperation != "backup nightly" {
		t.Errorf("its restart does not wait: %+v", vm)
	}
}
