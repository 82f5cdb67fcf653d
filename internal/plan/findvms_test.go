package plan

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

// migratedAgo moves a guest to n2, and leaves its launcher on n1.
func migratedAgo(g *fixture.Guest, ago time.Duration) {
	g.VMI.Status.NodeName = "n2"
	g.VMI.Status.MigrationState = &virtv1.VirtualMachineInstanceMigrationState{
		SourceNode: "n1", TargetNode: "n2", Completed: true, EndTimestamp: new(metav1.NewTime(fixture.Now().Add(-ago))),
	}
}

func TestASourceThatDoesNotEnd(t *testing.T) {
	running := corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}
	for name, tc := range map[string]struct {
		ago, stall time.Duration
		containers []corev1.ContainerStatus
		reason     report.Reason
		says       string
	}{
		"just now": {ago: 29 * time.Second, reason: report.ReasonLeaving, says: "has not ended"},
		"too long": {ago: 31 * time.Second, reason: report.ReasonSecondLauncher, says: "second copy"},
		"past a short wait": {
			ago:    7 * time.Second,
			stall:  6 * time.Second,
			reason: report.ReasonSecondLauncher,
			says:   "second copy",
		},
		"only a sidecar": {
			ago:        time.Hour,
			containers: []corev1.ContainerStatus{{Name: "compute"}, {Name: "istio-proxy", State: running}},
			reason:     report.ReasonLeaving,
			says:       "istio-proxy",
		},
	} {
		g := fixture.VM("a", "n1")
		migratedAgo(g, tc.ago)
		g.Launcher.Status.ContainerStatuses = tc.containers
		n := planN1(Options{StallTimeout: tc.stall}, twoNodes(g)...)
		vm := n.VMs[0]
		if vm.Reason != tc.reason || !strings.Contains(vm.Message, tc.says) ||
			isBlocked(n) != (tc.reason == report.ReasonSecondLauncher) {
			t.Errorf("%s: got %+v", name, vm.VM)
		}
	}
}

func TestVMsThatCanNeitherMoveNorShutDown(t *testing.T) {
	everything := Options{RestartUnmovable: true, StopUnmovable: true, BestEffort: true}
	paused := fixture.VM("a", "n1", withCondition(virtv1.VirtualMachineInstancePaused, "PausedIOError"))
	vm := planN1(everything, twoNodes(paused)...).VMs[0]
	if vm.Action != report.VMBlocked || vm.Reason != report.ReasonIOError {
		t.Errorf("got %+v", vm.VM)
	}
	g := fixture.VM("a", "n1")
	second := g.Launcher.DeepCopy()
	second.Name = "virt-launcher-old"
	second.UID = "old"
	second.Spec.NodeName = "n2"
	vm = planN1(everything, twoNodes(g, second)...).VMs[0]
	if vm.Reason != report.ReasonSecondLauncher || !strings.Contains(vm.Message, second.Name) {
		t.Errorf("got %+v", vm.VM)
	}
	second.CreationTimestamp.Time = fixture.Now() // The target of a migration that the lists just missed.
	if vm := planN1(everything, twoNodes(g, second)...).VMs[0]; vm.Action != report.VMMigrate {
		t.Errorf("got %+v", vm.VM)
	}
}

func TestVMsWithNothingToDecide(t *testing.T) {
	for name, tc := range map[string]struct {
		change func(*fixture.Guest)
		reason report.Reason
	}{
		"starting": {func(g *fixture.Guest) { g.VMI.Status.Phase = virtv1.Scheduled }, report.ReasonStarting},
		"without a node yet": {func(g *fixture.Guest) {
			g.VMI.Status.Phase = virtv1.Scheduling
			g.VMI.Status.NodeName = ""
		}, report.ReasonStarting},
		"not yet assessed": {func(g *fixture.Guest) { g.VMI.Status.Conditions = nil }, report.ReasonStarting},
		"being deleted":    {func(g *fixture.Guest) { fixture.Terminating()(g.Launcher) }, report.ReasonShuttingDown},
		"ended, pod alive": {
			func(g *fixture.Guest) { g.VMI.Status.Phase = virtv1.Succeeded }, report.ReasonShuttingDown,
		},
		"left, pod alive": {func(g *fixture.Guest) { migratedAgo(g, time.Second) }, report.ReasonLeaving},
		"copied, node not yet changed": {func(g *fixture.Guest) {
			g.VMI.Status.MigrationState = &virtv1.VirtualMachineInstanceMigrationState{
				Completed:  true,
				TargetNode: "n2",
			}
		}, report.ReasonLeaving},
		"restart requested": {func(g *fixture.Guest) {
			undo.MarkRestart(g.VM, "n1", g.VMI.UID, false)
			g.VM.Status.StateChangeRequests = []virtv1.VirtualMachineStateChangeRequest{{Action: virtv1.StopRequest}}
		}, report.ReasonResumed},
	} {
		t.Run(name, func(t *testing.T) {
			g := fixture.VM("a", "n1", fixture.Eviction(virtv1.EvictionStrategyLiveMigrateIfPossible))
			tc.change(g)
			n := planN1(Options{Force: true, DeleteEmptyDirData: true}, g, fixture.Node("n1", fixture.OnRecord("a")),
				fixture.Node("n2"))
			if len(n.VMs) != 1 || !n.VMs[0].Underway || n.VMs[0].Done || n.VMs[0].Reason != tc.reason ||
				len(n.Pods) != 0 {
				t.Errorf("got %+v, want one VM that is waited for as %s, and no pod", n.Report(), tc.reason)
			}
		})
	}
}

func TestAFinishedVMIIsNoVM(t *testing.T) {
	g := fixture.VM("a", "n1")
	g.VMI.Status.Phase = virtv1.Failed
	g.Launcher.Status.Phase = corev1.PodFailed
	if n := planN1(Options{}, twoNodes(g)...); len(n.VMs) != 0 || n.Pods[0].Action != report.PodSkip {
		t.Errorf("got %+v", n.Report())
	}
}
