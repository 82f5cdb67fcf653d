package e2e

import (
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
	"github.com/vmdrain/kubectl-vmdrain/test/lab"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/knob"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/ledger"
)

func TestFlagsThatChoosePods(t *testing.T) {
	c := newCluster(t, lab.Options{})
	c.add(fixture.Nodes("n1", "n2"))
	c.addOn("n1", fixture.VM("a", ""), fixture.DaemonSet("agent"),
		fixture.Pod("bare", "", fixture.Labels(fixture.AppLabel, "bare")),
		fixture.Deployment("scratch", 1, fixture.EmptyDir()), fixture.Deployment("web", 1))

	c.vmdrain("n1", "--ignore-daemonsets=false", "-o", "json").wantExit(exitBlocked).wantOnlyLocking().
		wantOutput("--force", "--delete-emptydir-data", "--ignore-daemonsets").
		wantPodActions("agent blocked DaemonSet", "bare blocked Unmanaged", "scratch blocked LocalStorage",
			"web evict Managed")
	c.vmdrain("n1", "--dry-run", "--delete-local-data", "-o", "json").wantExit(exitBlocked).
		wantPodActions("agent skip DaemonSet", "bare blocked Unmanaged", "scratch evict LocalStorage",
			"web evict Managed")

	c.vmdrain("n1", "--pod-selector=app=web").wantExit(exitOK)
	c.wantDrainedBut("n1", "agent", "bare", "scratch")
	c.wantGuests(ledger.Move, "a")

	c.vmdrain("n1", "--force", "--delete-emptydir-data").wantExit(exitOK)
	c.wantDrainedBut("n1", "agent")
}

func TestForcefulFlagsNeverApplyToVMs(t *testing.T) {
	c := newCluster(t, lab.Options{})
	c.add(fixture.Nodes("n1", "n2"))
	c.addOn("n1", fixture.VM("a", ""),
		fixture.VM("stuck", "", knob.NotMigratable.To("HostDeviceNotLiveMigratable").OnGuest),
		fixture.VM("restarted", "", fixture.Eviction(virtv1.EvictionStrategyNone),
			knob.ShutdownTime.To(2*time.Second).OnGuest),
		fixture.Deployment("guarded", 1, knob.ExitsItself.To(true).OnPod,
			func(pod *corev1.Pod) { pod.Spec.TerminationGracePeriodSeconds = new(int64(3600)) }),
		fixture.Budget("guarded", fixture.BudgetAnnotated("vmdrain.io/relax", "never")))
	guarded := c.readyPodsOf("guarded")[0].Name
	forceful := []string{"n1", "--force", "--disable-eviction", "--grace-period=1", "--delete-emptydir-data"}

	c.vmdrain(forceful...).wantExit(exitBlocked).wantOnlyLocking().wantOutput("stuck")

	drain := c.vmdrain(append(forceful, "--unmovable=stop")...).wantExit(exitOK).wantNoWritesTo(budgetResource)
	c.wantDrainedBut("n1")
	c.wantGuests(ledger.Move, "a")
	c.wantDowntime("restarted", "stuck")
	if writes := drain.writes("pods"); len(writes) != 1 || writes[0].Name != guarded || writes[0].Verb != "delete" {
		t.Errorf("the writes to pods were %v, want only the deletion of %s", writes, guarded)
	}
}

func TestGracePeriodGoesWithAnEviction(t *testing.T) {
	c := newCluster(t, lab.Options{})
	c.add(fixture.Nodes("n1", "n2"))
	c.addOn("n1", fixture.Deployment("slow", 1, knob.ExitsItself.To(true).OnPod))
	pod := c.podsOn("n1")[0].Name

	drain := c.command("n1", "--grace-period=777").start()
	c.eventually("the pod is terminating", func() bool { return c.podsOn("n1")[0].DeletionTimestamp != nil })
	wantNoDiff(t, "the grace period", *c.podsOn("n1")[0].DeletionGracePeriodSeconds, 777)
	c.kubectl("delete", "pod", pod, "--now")
	drain.wait().wantExit(exitOK)
}

func TestSelectorDrainsSeveralNodes(t *testing.T) {
	c := newCluster(t, lab.Options{})
	c.add(fixture.Node("n1", fixture.NodeLabels("rack", "a")), fixture.Node("n2", fixture.NodeLabels("rack", "a")),
		fixture.Node("n3"))
	c.addOn("n1", fixture.VM("a", ""), fixture.Deployment("solo", 1), fixture.Budget("solo"))
	c.addOn("n2", fixture.VM("b", ""), fixture.Deployment("web", 1))

	drain := c.vmdrain("-l", "rack=a", "-o", "json").wantExit(exitOK)
	var drained []string
	for _, node := range drain.report().Nodes {
		if node.Result == report.Drained {
			drained = append(drained, node.Name)
		}
	}
	wantNoDiff(t, "the drained nodes", drained, []string{"n1", "n2"})
	c.wantDrainedBut("n1")
	c.wantDrainedBut("n2")
	// Nothing moves twice.
	c.wantGuests(ledger.Move, "a", "b")
	wantNoDiff(t, "the evictions", slices.Sorted(slices.Values(drain.evictedApps())), []string{"solo", "web"})
	wantNoDiff(t, "the cordon of n3", c.node("n3").Spec.Unschedulable, false)
}

func TestWhenTheCordonComes(t *testing.T) {
	for mode, wantCordon := range map[string]bool{"first": true, "after-migration": false} {
		t.Run(mode, func(t *testing.T) {
			c := newCluster(t, lab.Options{})
			c.add(fixture.Nodes("n1", "n2"))
			c.addOn("n1", fixture.VM("a", ""), fixture.Deployment("web", 1))

			view, migrations := c.stopAt("virtualmachineinstancemigrations")
			drain := view.command("n1", "--cordon="+mode).start()
			migrations.await()
			wantNoDiff(t, "the cordon as the migration starts", c.node("n1").Spec.Unschedulable, wantCordon)
			migrations.open()

			wantNoDiff(t, "the evictions", drain.wait().wantExit(exitOK).evictedApps(), []string{"web"})
			c.wantDrainedBut("n1")
			c.wantGuests(ledger.Move, "a")
		})
	}
}
