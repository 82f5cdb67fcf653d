package plan

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/plantest"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

func heartbeat(age time.Duration) fixture.NodeOption {
	return plantest.NodeAnnotation(virtv1.VirtHandlerHeartbeat, fixture.Now().Add(-age).Format(time.RFC3339))
}

func TestAnUnreachableNodeSaysWhichVMsComeBack(t *testing.T) {
	manual := fixture.VM("manual", "n1")
	manual.VM.Spec.RunStrategy = new(virtv1.RunStrategyManual)
	n := planN1(Options{StopUnmovable: true, BestEffort: true},
		fixture.Node("n1", fixture.Unreachable()), fixture.Node("n2"), manual, fixture.VM("always", "n1"))
	if len(n.Blockers) != 1 || n.VMs[0].Action != report.VMBlocked || n.VMs[1].Action != report.VMBlocked {
		t.Fatalf("got %+v", n.Report())
	}
	plantest.WantWords(t, n.Blockers[0].Message, "unreachable", "NoExecute", "delete the launcher")
	plantest.WantWords(t, remedyOf(n.Blockers[0].Why), "out-of-service", "powered off")
	plantest.WantWords(t, n.VMs[0].Message, "come back by itself")
	plantest.WantWords(t, n.VMs[1].Message, "stay off")
}

func TestHandlerLiveness(t *testing.T) {
	for name, tc := range map[string]struct {
		own, other fixture.NodeOption
		dead       bool
	}{
		"alive":                       {heartbeat(2 * time.Minute), heartbeat(0), false},
		"silent":                      {heartbeat(6 * time.Minute), heartbeat(0), true},
		"stopped cleanly":             {fixture.NodeLabels(virtv1.NodeSchedulable, "false"), heartbeat(0), true},
		"nodes saved long before now": {heartbeat(21 * time.Minute), heartbeat(20 * time.Minute), false},
	} {
		t.Run(name, func(t *testing.T) {
			n := planN1(Options{}, fixture.Node("n1", tc.own), fixture.Node("n2", tc.other), fixture.VM("a", "n1"))
			if dead := n.VMs[0].Reason == report.ReasonHandlerDown; dead != tc.dead {
				t.Errorf("got %+v", n.Report())
			}
		})
	}
}

func TestVMsThatATaintWillKillGoFirst(t *testing.T) {
	tolerating := func(seconds *int64) fixture.GuestOption {
		return func(vmi *cluster.VMI) {
			vmi.Spec.Tolerations = []corev1.Toleration{
				{Key: "evictedAt", Operator: corev1.TolerationOpExists, TolerationSeconds: seconds},
			}
		}
	}
	n := planN1(Options{}, fixture.Node("n1", fixture.Taint("evictedAt", "", corev1.TaintEffectNoExecute)),
		fixture.Node("n2"),
		fixture.VM("safe", "n1", fixture.Memory("32Gi"), tolerating(nil)),
		fixture.VM("soon", "n1", tolerating(new(int64(600)))))
	wantWarning(t, n, "evictedAt:NoExecute", "default/soon at "+fixture.Now().Add(10*time.Minute).UTC().Format("15:04"))
	if isBlocked(n) || n.VMs[0].Name != "soon" {
		t.Errorf("got %+v", n.Report())
	}
}

func TestAMachineConfigUpdateIsWarnedOf(t *testing.T) {
	node := fixture.Node("n1", plantest.NodeAnnotation("machineconfiguration.openshift.io/desiredDrain", "drain-new"))
	wantWarning(t, planN1(Options{}, node, fixture.Node("n2")), "Machine Config")
}

func TestAKubeVirtThatCannotComeUpBlocks(t *testing.T) {
	for name, tc := range map[string]struct {
		state   fixture.PodOption
		blocked bool
	}{"restarting": {fixture.UnreadyFor(time.Second), false}, "crashing": {fixture.CrashLooping(), true}} {
		controller := plantest.ManagedPod("c", "n2", fixture.InNamespace("kubevirt"),
			fixture.Labels(virtv1.AppLabel, "virt-controller"), tc.state)
		n := planN1(Options{}, twoNodes(controller, fixture.VM("a", "n1"))...)
		if isBlocked(n) != tc.blocked || len(n.Warnings)+len(n.Blockers) != 1 {
			t.Errorf("%s: got %+v", name, n.Report())
		}
	}
}
