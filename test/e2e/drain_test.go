package e2e

import (
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
	"github.com/vmdrain/kubectl-vmdrain/test/lab"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/knob"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/ledger"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/virt"
)

func boundTo(node string) fixture.PodOption {
	return func(pod *corev1.Pod) { pod.Spec.NodeName = node }
}

func withFinalizer(pod *corev1.Pod) { pod.Finalizers = []string{"example.com/backup"} }

func TestPlainDrain(t *testing.T) {
	for name, options := range map[string]lab.Options{"current": {}, "legacy": {Profile: virt.Legacy}} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t, options)
			c.add(fixture.Nodes("n1", "n2"))
			c.add(fixture.VirtHandler())
			c.addOn("n1", fixture.VM("a", ""), fixture.VM("b", ""), fixture.VM("c", "").Bare(),
				fixture.Deployment("web", 2), fixture.Deployment("solo", 1), fixture.Budget("solo"))
			before := c.budget("default", "solo")

			first := c.vmdrain("n1", "-o", "json").wantExit(exitOK)
			wantNoDiff(t, "the result", first.report().Result, report.Drained)
			for _, vm := range first.report().Nodes[0].VMs {
				if vm.Action != report.VMMigrate || vm.Target != "n2" || !vm.Done {
					t.Errorf("the report has %+v", vm)
				}
			}
			c.wantDrainedBut("n1", "virt-handler")
			c.wantGuests(ledger.Move, "a", "b", "c")
			c.wantDowntime()
			c.wantPutBack(before, 1)
			wantNoDiff(t, "the evictions", slices.Sorted(slices.Values(first.evictedApps())),
				[]string{"solo", "web", "web"})
			for _, write := range first.writes(budgetResource) {
				wantNoDiff(t, "the budget written to", write.Name, "solo")
			}

			second := c.vmdrain("node/n1", "-o", "json").wantExit(exitOK).
				wantNoWritesTo("nodes", evictionResource, budgetResource, "virtualmachineinstancemigrations")
			wantNoDiff(t, "the second result", second.report().Result, report.Drained)
		})
	}
}

func TestDrainWithoutKubeVirt(t *testing.T) {
	c := newCluster(t, lab.Options{NoKubeVirt: true})
	c.add(fixture.Node("n1", fixture.WithoutKubeVirt()), fixture.Node("n2", fixture.WithoutKubeVirt()))
	c.addOn("n1", fixture.DaemonSet("agent"), fixture.Deployment("solo", 1), fixture.Budget("solo"))
	before := c.budget("default", "solo")

	c.vmdrain("n1", "-o", "json").wantExit(exitOK).wantPodActions("agent skip DaemonSet", "solo evict Managed")
	c.wantDrainedBut("n1", "agent")
	c.wantPutBack(before, 1)
	c.vmdrain("restore", "n1").wantExit(exitOK)
	wantNoDiff(t, "the cordon", c.node("n1").Spec.Unschedulable, false)
}

func TestPodsGoInWavesAfterTheVMs(t *testing.T) {
	c := newCluster(t, lab.Options{})
	c.add(fixture.Nodes("n1", "n2"))
	slow := knob.StopTime.To(300 * time.Millisecond)
	c.addOn("n1",
		fixture.VM("a", "", knob.CopyTime.To(500*time.Millisecond).OnGuest,
			knob.LauncherLingers.To(500*time.Millisecond).OnGuest),
		fixture.Deployment("operator", 1, fixture.InNamespace(virt.Namespace), slow.OnPod),
		fixture.Deployment("ceph", 1, fixture.InNamespace("rook-ceph"), slow.OnPod),
		fixture.Deployment("dns", 1, fixture.InNamespace(metav1.NamespaceSystem), slow.OnPod,
			func(pod *corev1.Pod) { pod.Spec.PriorityClassName = "system-cluster-critical" }),
		fixture.Deployment("web", 1, slow.OnPod))

	view, evictions := c.stopAt(evictionResource)
	drain := view.command("n1").start()
	waves := []string{"web", "dns", "ceph", "operator"}
	for i, app := range waves {
		wantNoDiff(t, "the next to go", appOf(evictions.await().Name), app)
		wantNoDiff(t, "the number of pods left when "+app+" goes", len(c.podsOn("n1")), len(waves)-i)
		evictions.pass()
	}
	drain.wait().wantExit(exitOK)
	c.wantDrainedBut("n1")
}

func TestLateArrivalsAndAnUncordonMidway(t *testing.T) {
	c := newCluster(t, lab.Options{})
	c.add(fixture.Nodes("n1", "n2"))
	c.addOn("n1", fixture.Deployment("web", 1))

	view, evictions := c.stopAt(evictionResource)
	drain := view.command("n1", "-o", "json").start()
	evictions.await()
	c.kubectl("uncordon", "n1")
	c.addOn("n1", fixture.VM("late", ""), fixture.Deployment("tardy", 1))
	evictions.open()

	drain.wait().wantExit(exitOK)
	c.wantDrainedBut("n1")
	c.wantGuests(ledger.Move, "late")
	c.wantDowntime()
}

func TestLateArrivalThatNeedsAFlag(t *testing.T) {
	c := newCluster(t, lab.Options{})
	c.add(fixture.Nodes("n1", "n2"))
	c.addOn("n1", fixture.Deployment("web", 1))

	view, evictions := c.stopAt(evictionResource)
	drain := view.command("n1", "-o", "json").start()
	evictions.await()
	c.add(fixture.Pod("debug", "", fixture.Labels(fixture.AppLabel, "debug"), boundTo("n1")))
	evictions.open()

	drain.wait().wantExit(exitIncomplete).wantHeldBy(report.ReasonUnmanaged, "no controller").wantOutput("--force")
	c.wantDrainedBut("n1", "debug")
}

func TestPodsThatKeepReturningAreSkipped(t *testing.T) {
	c := newCluster(t, lab.Options{})
	c.add(fixture.Nodes("n1", "n2"))
	c.add(fixture.Deployment("clingy", 1, fixture.Tolerates(""), boundTo("n1")),
		fixture.StatefulSet("bound", 1, boundTo("n1")))

	node := c.vmdrain("n1", "-o", "json").wantExit(exitOK).report().Nodes[0]
	c.eventually("both are back", func() bool { return len(c.podsOn("n1")) == 2 })
	for _, pod := range c.podsOn("n1") {
		if !slices.ContainsFunc(node.Pods, func(p report.Pod) bool {
			return p.Name == pod.Name && p.Action == report.PodSkip && p.Reason == report.ReasonReturning
		}) {
			t.Errorf("pod %s is on the node, and is not listed as returning", pod.Name)
		}
	}
	if len(node.Warnings) == 0 {
		t.Error("there is no warning")
	}
}

func TestDrainWaitsForVolumesToDetach(t *testing.T) {
	c := newCluster(t, lab.Options{})
	c.add(fixture.Nodes("n1", "n2"))
	volume := fixture.Volume("data")
	knob.DetachTime.To(time.Hour).Apply(&volume.ObjectMeta)
	c.addOn("n1", fixture.BoundVolume(volume), fixture.Deployment("db", 1, fixture.Mounts("data")),
		fixture.Deployment("ceph", 1, fixture.InNamespace("rook-ceph")))
	attached := func() bool {
		return c.kubectl(
			"get", "volumeattachments", "-o", `jsonpath={.items[?(@.spec.nodeName=="n1")].metadata.name}`) != ""
	}
	c.eventually("the volume is attached", attached)

	drain := c.command("n1").start()
	drain.awaitStderr("waiting for it to detach")
	c.wantDrainedBut("n1", "ceph")
	c.kubectl("annotate", "pv", "data", "--overwrite", string(knob.DetachTime)+"=0s")

	drain.wait().wantExit(exitOK)
	c.wantDrainedBut("n1")
	wantNoDiff(t, "whether the volume is attached", attached(), false)
}

func TestFinalizerIsNamedAndNeverStripped(t *testing.T) {
	c := newCluster(t, lab.Options{})
	c.add(fixture.Nodes("n1", "n2"))
	c.addOn("n1", fixture.Deployment("held", 1, withFinalizer))
	pod := c.podsOn("n1")[0]

	c.vmdrain("n1", "--grace-period=1", "--stall-timeout=2s", "-o", "json").wantExit(exitIncomplete).
		wantNoWritesTo("pods").wantHeldBy(report.ReasonTerminating, "example.com/backup")
	c.vmdrain("n1", "--skip-wait-for-delete-timeout=1", "-o", "json").wantExit(exitOK).
		wantNoWritesTo("pods").wantPodActions("held skip LongTerminating")
	wantNoDiff(t, "the finalizers", c.kubectl("get", "pod", pod.Name, "-o", "jsonpath={.metadata.finalizers[*]}"),
		"example.com/backup")
}
