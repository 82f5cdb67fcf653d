package e2e

import (
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
	"github.com/vmdrain/kubectl-vmdrain/test/lab"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/knob"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/ledger"
)

func TestFailedMigrationIsRetriedOnAnotherNode(t *testing.T) {
	c := newPair(t, lab.Options{}, fixture.VM("a", "", knob.FailedCopies.To(1).OnGuest))
	c.add(fixture.Node("n3"))

	c.vmdrain("n1").wantExit(exitOK).wantOutput("connection to the target was reset")
	if copies := c.Ledger.Copies(); len(copies) != 2 || copies[0].To == copies[1].To {
		t.Errorf("the copies were %v, want two, to different nodes", copies)
	}
	c.wantRebootable("n1")
	c.wantDowntime()
}

func TestMigrationThatAlwaysFailsNeverBecomesAShutdown(t *testing.T) {
	c := newPair(t, lab.Options{},
		fixture.VM("bad", "", knob.FailedCopies.To(100).OnGuest,
			fixture.Eviction(virtv1.EvictionStrategyLiveMigrateIfPossible)),
		fixture.VM("good", ""), stoppedByDrain("patient"), fixture.StatefulSet("web", 1))

	for run := 1; run <= 2; run++ {
		drain := c.vmdrain("n1", "--retries=1", "--unmovable=restart,stop", "-o", "json").wantExit(exitIncomplete).
			wantCause("bad", report.ReasonMigrationFailed).wantCause("web-0", report.ReasonQueued).
			wantOutput("connection to the target was reset")
		c.wantGuests(ledger.Copy, append(slices.Repeat([]string{"bad"}, 2*run), "good")...)
		if evictions := drain.writes("pods/eviction"); len(evictions) > 0 {
			t.Errorf("evicted while a VM was left: %v", evictions)
		}
	}
	c.wantHosted("n1", "bad", "patient")
	c.wantDowntime()
}

func TestStuckTargetGivesUpItsSlot(t *testing.T) {
	c := newPair(t, lab.Options{}, fixture.VM("stuck-1", "", fixture.Spec(tiedToN1)),
		fixture.VM("stuck-2", "", fixture.Spec(tiedToN1)), fixture.VM("small", "", fixture.Memory("1Gi")))

	c.vmdrain("n1", "--best-effort", "--parallel=1", "--retries=0", "--stall-timeout=6s", "-o", "json").
		wantExit(exitIncomplete).
		wantCause("stuck-1", report.ReasonMigrationFailed).wantCause("stuck-2", report.ReasonMigrationFailed).
		wantOutput("cannot be scheduled")
	c.wantHosted("n2", "small")
	c.wantDowntime()
	if slices.ContainsFunc(c.migrations(), func(m virtv1.VirtualMachineInstanceMigration) bool {
		return !m.IsFinal()
	}) {
		t.Error("a migration still holds a slot")
	}
}

func TestSomeoneElsesMigrationIsAdopted(t *testing.T) {
	inBothProfiles(t, func(t *testing.T, options lab.Options) {
		t.Helper()
		c := newPair(t, options, busyVM("a").With(fixture.Eviction(virtv1.EvictionStrategyNone)))
		c.add(fixture.Migration("theirs", "a"))
		c.awaitCopies(1)

		drain := c.command("n1").start()
		drain.awaitStderr("adopted migration theirs")
		c.letCopyEnd("a")
		if writes := drain.wait().wantExit(exitOK).writes("virtualmachineinstancemigrations"); len(writes) > 0 {
			t.Errorf("wrote %v", writes)
		}
		c.wantRebootable("n1")
		c.wantHosted("n2", "a")
		c.wantDowntime()
	})
}

func TestTightFitIsSteered(t *testing.T) {
	c := newCluster(t, lab.Options{})
	// Left to itself, the scheduler would put the largest VM on the emptiest node.
	c.add(fixture.Node("n1"),
		fixture.Node("n2", fixture.Allocatable(corev1.ResourceMemory, "11Gi"),
			fixture.NodeLabels(corev1.LabelHostname, "two.example")),
		fixture.Node("n3", fixture.Allocatable(corev1.ResourceMemory, "7Gi")))
	c.addOn("n1", fixture.VM("six", "", fixture.Memory("6Gi")), fixture.VM("five", "", fixture.Memory("5Gi")),
		fixture.VM("four", "", fixture.Memory("4Gi")))

	c.vmdrain("n1", "--retries=0").wantExit(exitOK)
	if running := c.running(); running["six"] == running["five"] {
		t.Errorf("the VMs run on %v", running)
	}
	c.wantGuests(ledger.Move, "six", "five", "four")
	for _, migration := range c.migrations() {
		if migration.Spec.VMIName == "six" && len(migration.Spec.AddedNodeSelector) == 0 {
			t.Error("the largest VM was not steered")
		}
	}
}

func TestTargetSelectorConfinesMigrations(t *testing.T) {
	c := newPair(t, lab.Options{}, fixture.VM("a", ""), fixture.VM("b", ""), fixture.VM("c", ""))
	c.add(fixture.Node("n3", fixture.Allocatable(corev1.ResourceMemory, "16Gi"), fixture.NodeLabels("rack", "new")))

	c.vmdrain("n1", "--target-selector=rack=none", "-o", "json").wantRefusal().wantCause("a", report.ReasonNoTargetNode)
	c.vmdrain("n1", "--target-selector=rack in (new,newer)").wantExit(exitOK)
	c.wantHosted("n3", "a", "b", "c")
	if selector := c.guest("a").Spec.NodeSelector; len(selector) > 0 {
		t.Errorf("the VMI was given the selector %v", selector)
	}
}

func TestQuotaLowersTheParallelism(t *testing.T) {
	slow := knob.CopyTime.To(300 * time.Millisecond)
	c := newPair(t, lab.Options{}, fixture.VM("a", "", slow.OnGuest), fixture.VM("b", "", slow.OnGuest),
		fixture.VM("c", "", slow.OnGuest))
	quota := &corev1.ResourceQuota{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: "pods"},
		Spec:       corev1.ResourceQuotaSpec{Hard: corev1.ResourceList{corev1.ResourcePods: resource.MustParse("4")}},
	}
	c.add(quota)
	c.eventually("the quota is counted", func() bool {
		counted, err := c.Kube.CoreV1().ResourceQuotas(quota.Namespace).
			Get(t.Context(), quota.Name, metav1.GetOptions{})
		return err == nil && counted.Status.Used.Pods().Value() == 3
	})

	c.vmdrain("n1", "--retries=0").wantExit(exitOK).wantOutput("only 1 migration at a time")
	c.wantGuests(ledger.Copy, "a", "b", "c")
	if peak := c.Ledger.PeakMigrations(); peak != 1 {
		t.Errorf("%d migrations ran at once", peak)
	}
}

func TestInboundVMIsSentOnOnceItHasArrived(t *testing.T) {
	c := newPair(t, lab.Options{}, busyVM("a"))
	c.add(fixture.Migration("inbound", "a"))
	c.awaitCopies(1)

	drain := c.command("n2").start()
	drain.awaitStderr("migrating here")
	c.letCopyEnd("a")
	drain.wait().wantExit(exitOK)
	c.wantRebootable("n2")
	c.wantHosted("n1", "a")
	c.wantGuests(ledger.Move, "a", "a")
	c.wantDowntime()
}

func TestVMDeletedMidwayDoesNotHoldTheDrain(t *testing.T) {
	c := newPair(t, lab.Options{}, busyVM("doomed"), fixture.VM("other", "", fixture.Memory("1Gi")))
	c.Ledger.Clear()

	drain := c.command("n1", "--parallel=1").start()
	c.awaitCopies(1)
	c.kubectl("delete", "vm", "doomed", "--wait=false")
	drain.wait().wantExit(exitOK).wantOutput("through no request of vmdrain's")
	c.wantRebootable("n1")
	c.wantHosted("n2", "other")
	c.wantGuests(ledger.Boot)
}

func TestSourcePodThatOutlivesItsMigrationIsAwaited(t *testing.T) {
	inBothProfiles(t, func(t *testing.T, options lab.Options) {
		t.Helper()
		c := newPair(t, options, fixture.VM("a", "", knob.LauncherLingers.To(2*time.Second).OnGuest))

		drain := c.vmdrain("n1", "--force", "--disable-eviction").wantExit(exitOK)
		if writes := drain.writes("pods", "pods/eviction"); len(writes) > 0 {
			t.Errorf("the source pod was not left alone: %v", writes)
		}
		c.wantRebootable("n1")
		c.wantGuests(ledger.Copy, "a")
	})
}

func TestHotplugPodStaysWhileItsVMRuns(t *testing.T) {
	inBothProfiles(t, func(t *testing.T, options lab.Options) {
		t.Helper()
		c := newPair(t, options, fixture.BoundVolume(fixture.Volume("disk")),
			fixture.VM("a", "", fixture.HotpluggedDisk("disk"), knob.CopyTime.To(500*time.Millisecond).OnGuest))
		c.eventually("the volume has its pod", func() bool { return len(c.podsOn("n1")) == 2 })

		drain := c.vmdrain("n1").wantExit(exitOK)
		c.wantRebootable("n1")
		c.wantHosted("n2", "a")
		c.wantDowntime()
		for _, write := range drain.writes("pods", "pods/eviction") {
			if write.Time.Before(c.Ledger.Moves()[0].Time) {
				t.Errorf("%v came before the VM had left", write)
			}
		}
	})
}
