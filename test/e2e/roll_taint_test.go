package e2e

import (
	"os"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

func TestRollTaintsTheNodesToComeUntilItEnds(t *testing.T) {
	f := newFleet(t, 0, 1).over("n1", "n2", "n3")
	f.add(fixture.Node("n3", fixture.Taint("example.com/other", "", corev1.TaintEffectPreferNoSchedule)))
	before := f.baseline()
	begun := 0
	begin := func(script string) *run {
		t.Helper()
		r := f.roll(script, "--no-reboot").start()
		begun++
		f.awaitCommands(begun)
		f.awaitPending("n2", "n3")
		return r
	}
	kill := func() {
		t.Helper()
		begin(holdScript).kill()
		f.shortenLock()
		f.awaitPending("n2", "n3")
	}

	for _, signal := range []os.Signal{syscall.SIGTERM, os.Interrupt} {
		r := begin(holdScript)
		if signal == os.Interrupt {
			r.signal(signal)
			r.awaitStderr("a second Ctrl-C")
		}
		r.signal(signal)
		r.wait().wantExit(exitIncomplete)
		f.wantLeftOut("n1")
	}

	kill()
	f.vmdrain("restore", "n1", "--dry-run").wantExit(exitOK).wantOutput(pendingTaint).wantNoWritesTo()
	f.vmdrain("restore", "n1").wantExit(exitOK).wantOutput(pendingTaint)
	f.wantLeftOut()

	kill()
	f.vmdrain("roll", "n1", "--no-reboot", "--", "true").wantExit(exitOK).wantOutput(pendingTaint)
	f.wantLeftOut()

	kill()
	f.vmdrain("roll", "n1", "n2", "n3", "--target-selector=no=match", "--no-reboot", "--", "true").wantExit(exitBlocked)
	wantNoDiff(t, "the nodes that a refused roll leaves tainted", f.nodesWhere(isPending), nil)

	r := begin(holdScript + "; exit 7")
	f.release("n1")
	r.wait().wantExit(exitIncomplete)
	f.wantLeftOut("n1")
	f.vmdrain("restore", "n1").wantExit(exitOK)
	f.wantBaseline(before)
}

func TestRollSendsPodsAndRestartedVMsToFinishedNodes(t *testing.T) {
	f := newFleet(t, 0, 0, 0).over("n1", "n2", "n3")
	// Left to itself, the scheduler would favour n3, which is emptier.
	f.addOn("n1",
		fixture.DaemonSet("ballast", fixture.Selects(corev1.LabelHostname, "n1"),
			fixture.Requests(corev1.ResourceMemory, "64Gi")))
	f.addOn("n2", restartedVM("restarted"), fixture.Deployment("web", 2))
	before := f.baseline()

	r := f.roll("true", "--no-reboot", "--in-order").start().wait().wantExit(exitOK)
	wantNoDiff(t, "the evictions", r.evictedApps(), []string{"web", "web"})
	f.wantHosted("n1", "restarted")
	f.wantDowntime("restarted")
	f.wantBaseline(before)
	f.wantLeftOut()
}

func TestTwoRollsShareNoNode(t *testing.T) {
	f := newFleet(t, 0, 0, 0)
	first := f.over("n1", "n2").roll(holdScript, "--no-reboot").start()
	f.awaitCommands(1)
	f.awaitPending("n2")

	overlapping := f.over("n2", "n3").roll("true", "--no-reboot").start()
	overlapping.wait().wantExit(exitIncomplete).wantOutput("another roll is at work on n2").wantOnlyLocking()
	apart := f.over("n3").roll("true", "--no-reboot").start().wait().wantExit(exitOK)
	for _, write := range apart.writes("nodes") {
		if write.Name != "n3" {
			t.Errorf("a roll of n3 made %v", write)
		}
	}

	f.release("n1", "n2")
	first.wait().wantExit(exitOK)
	f.wantMaintained("n1", "n3", "n2")
	f.wantLeftOut()
}
