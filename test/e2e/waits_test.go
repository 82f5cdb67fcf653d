package e2e

import (
	"context"
	"net/http"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
	"github.com/vmdrain/kubectl-vmdrain/test/lab"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/knob"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/ledger"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/proxy"
)

// smallNode is one that the scheduler likes less than any other.
func smallNode(name string) *corev1.Node {
	return fixture.Node(name, fixture.Allocatable(corev1.ResourceMemory, "8Gi"),
		fixture.Allocatable(corev1.ResourceCPU, "2"))
}

// backUp begins the backup "nightly" of a VM.
func (c *cluster) backUp(vm string) (end func()) {
	c.t.Helper()
	track := func(state string) {
		c.kubectl("patch", "vmi", vm, "--type=merge", "-p", `{"status":{"changedBlockTracking":`+state+`}}`)
	}
	track(`{"state":"Enabled","backupStatus":{"backupName":"nightly"}}`)
	return func() { track("null") }
}

func TestAFailedTargetPodIsWaitedFor(t *testing.T) {
	c := newPair(t, lab.Options{},
		fixture.VM("a", "", knob.FailedCopies.To(1).OnGuest, knob.LauncherLingers.To(3500*time.Millisecond).OnGuest))

	drain := c.command("n1").start()
	c.awaitCopies(2)
	c.setGuestKnob("a", knob.LauncherLingers.To(0))

	if ended := drain.wait().wantExit(exitOK); strings.Contains(ended.stderr, "no node can take it") {
		t.Error("it gave the VM up")
	}
}

func TestASourcePodThatLingersKeepsNoSlotIdle(t *testing.T) {
	lingers := knob.LauncherLingers.To(time.Hour).OnGuest
	c := newPair(t, lab.Options{}, fixture.VM("a", "", lingers), fixture.VM("b", "", lingers),
		fixture.VM("c", "", lingers))

	drain := c.command("n1", "--parallel=1").start()
	c.eventually("all have moved", func() bool { return len(c.Ledger.Moves()) == 3 })
	if left := c.podsOn("n1"); len(left) != 3 {
		t.Errorf("%d source pods are left, want all 3", len(left))
	}
	for _, name := range []string{"a", "b", "c"} {
		c.setGuestKnob(name, knob.LauncherLingers.To(0))
	}
	drain.wait().wantExit(exitOK)
}

func TestASlowTargetIsNoAlarm(t *testing.T) {
	c := newPair(t, lab.Options{}, fixture.VM("a", "", knob.TargetStartTime.To(4500*time.Millisecond).OnGuest))

	ended := c.vmdrain("n1").wantExit(exitOK)

	if events := c.kubectl("get", "events"); !strings.Contains(events, "No command socket") {
		t.Fatalf("the lab raised no SyncFailed:\n%s", events)
	}
	if strings.Contains(ended.stderr, "socket") || strings.Contains(ended.stderr, "virt-handler") {
		t.Error("it raised an alarm")
	}
}

func TestAMigrationWithNoTargetPodLosesItsSlot(t *testing.T) {
	c := newPair(t, lab.Options{}, fixture.VM("old", "", fixture.Memory("8Gi"), knob.NoTargetPod.To(true).OnGuest),
		fixture.VM("fine", ""))

	c.vmdrain("n1", "--parallel=1", "--retries=0", "--stall-timeout=4s", "-o", "json").wantExit(exitIncomplete).
		wantHeldBy(report.ReasonMigrationFailed, "virt-controller has yet to create its target pod").
		wantOutput("kubectl logs -n kubevirt", "kubectl annotate vm old -n default vmdrain.io/on-drain=restart")
	c.wantHosted("n2", "fine")

	c.kubectl("annotate", "vm", "old", onDrain+"=restart")
	c.vmdrain("n1").wantExit(exitOK)
	c.wantDowntime("old")
}

func TestAHandlerThatPreparesNoTargetIsNamedAndSentNoMore(t *testing.T) {
	c := newPair(t, lab.Options{}, fixture.VM("first", "", fixture.Memory("4Gi")), fixture.VM("second", ""))
	c.add(smallNode("n3"))
	c.must(c.SetNodeKnob(t.Context(), "n2", knob.HandlerStuck.To(true)))
	// This keeps the second VM back until the first is stuck.
	endBackup := c.backUp("second")

	drain := c.command("n1", "--stall-timeout=6s", "-o", "json").start()
	drain.awaitStderr("the virt-handler on n2 has yet to prepare its target")
	drain.awaitStderr("VM default/second: cancelled migration")
	endBackup()

	drain.wait().wantExit(exitIncomplete).wantHeldBy(report.ReasonTargetStuck, "virt-handler on n2").
		wantNoWritesTo("pods")
	c.wantHosted("n3", "second")
}

func TestTheMigrationsThatHoldTheSlotsAreNamed(t *testing.T) {
	options := lab.Options{}
	options.Configuration.MigrationConfiguration = &virtv1.MigrationConfiguration{
		ParallelMigrationsPerCluster: new(uint32(1)),
	}
	c := newPair(t, options, fixture.VM("mine", ""))
	c.add(fixture.Node("n3"))
	c.addOn("n3", busyVM("warehouse"))
	c.kubectl("cordon", "n1")
	c.add(fixture.Migration("theirs", "warehouse"))
	c.awaitCopies(1)

	drain := c.command("n1").start()
	drain.awaitStderr("slots are held by default/theirs (of VM warehouse)")
	c.letCopyEnd("warehouse")

	drain.wait().wantExit(exitOK)
}

func TestABackupIsForeseenAndWaitedFor(t *testing.T) {
	c := newPair(t, lab.Options{}, fixture.VM("a", ""))
	endBackup := c.backUp("a")

	c.vmdrain("n1", "--dry-run").wantExit(exitOK).wantOutput("has to wait for its backup nightly")
	drain := c.command("n1").start()
	drain.awaitStderr("waiting for its backup nightly to end")
	endBackup()

	drain.wait().wantExit(exitOK)
	c.wantGuests(ledger.Copy, "a")
}

func TestABootThatKeepsFailingIsNamed(t *testing.T) {
	c := newPair(t, lab.Options{}, evictableVM("a", virtv1.RunStrategyManual))
	c.must(c.SetNodeKnob(t.Context(), "n2", knob.FailedBoot.To("could not load the firmware")))

	c.vmdrain("n1", "-o", "json").wantExit(exitIncomplete).
		wantHeldBy(report.ReasonStarting, "its boot has failed 3 times: could not load the firmware")
}

func TestACopyThatRanOutOfTimeIsCalledThatWhateverLibvirtSays(t *testing.T) {
	c := newPair(t, shortCopyTimeout(), writingVM("writer").With(knob.TargetHangsUp.To(true).OnGuest))

	ended := c.vmdrain("n1", "-o", "json").wantExit(exitIncomplete).
		wantHeldBy(report.ReasonMigrationFailed, "ran out of time")

	if strings.Contains(ended.stdout, "socket") {
		t.Error("it passes libvirt's words on")
	}
	c.wantGuests(ledger.Copy, "writer")
}

// newStalledNetwork returns a cluster in which the copies of its one VM move no data, and are given up after 4 s.
func newStalledNetwork(t *testing.T) *cluster {
	t.Helper()
	options := lab.Options{}
	options.Configuration.MigrationConfiguration = &virtv1.MigrationConfiguration{
		ProgressTimeout:         new(int64(4)),
		CompletionTimeoutPerGiB: new(int64(2)), // So close to the other limit that only the log tells the two apart.
	}
	c := newPair(t, options, fixture.VM("idle", ""))
	c.must(c.SetNodeKnob(t.Context(), "n2", knob.NetworkStalled.To(true)))
	return c
}

func TestAStalledNetworkIsNoBusyGuest(t *testing.T) {
	c := newStalledNetwork(t)

	first := c.vmdrain("n1", "--retries=0", "-o", "json").wantExit(exitIncomplete).
		wantHeldBy(report.ReasonMigrationFailed, "network has stalled")
	if strings.Contains(first.stdout, "--auto-converge") {
		t.Error("it offers to throttle the guest")
	}

	c.must(c.SetNodeKnob(t.Context(), "n2", knob.NetworkStalled.To(false)))
	c.vmdrain("n1", "--auto-converge").wantExit(exitOK).wantNoWritesTo("migrationpolicies")
}

func TestAutoConvergeTidiesUpWhereLaunchersMayNotBePatched(t *testing.T) {
	c := newPair(t, shortCopyTimeout(), writingVM("writer"))
	through, faults := c.proxied()
	faults.SetHook(func(_ context.Context, request proxy.Request) proxy.Action {
		if request.IsWrite() && request.Resource == "pods" {
			return proxy.Refuse(http.StatusForbidden)
		}
		return proxy.Pass()
	})

	through.vmdrain("n1", "--auto-converge").wantExit(exitOK).wantOutput("its pod may not be patched")

	if left := c.kubectl("get", "vmi,migrationpolicies", "-A", "-o", "json"); strings.Contains(left,
		"vmdrain.io/auto-converge") {
		t.Errorf("the policy or the VMI's label is left:\n%s", left)
	}
}
