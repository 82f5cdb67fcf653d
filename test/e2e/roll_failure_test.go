package e2e

import (
	"strings"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/knob"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/ledger"
)

func TestRollGoesOnWithoutANodeThatNeverComesBack(t *testing.T) {
	f := newFleet(t, 0, 0, 0).over("n1", "n2")
	f.addOn("n2", fixture.VM("a", "", ignoresCordons(), fixture.LikePod(fixture.Tolerates(corev1.TaintNodeNotReady))))
	history := f.recordHistory()

	script := `if test "$VMDRAIN_NODE" = n1; then kubectl annotate node n1 ` + string(knob.Reboot) + `=1h; else ` +
		rebootScript + `; fi`
	r := f.roll(script, "--max-failures=1", "--settle-timeout=12s").start().wait().
		wantOutcomes("n1 incomplete NotBack", "n2 restored")
	wantRollStoppedBy(t, r, report.ReasonNotBack, "has been down for")
	if strings.Contains(r.stdout, "--no-reboot") {
		t.Error("a node that is down is taken for one that did not reboot")
	}
	wantNoDiff(t, "the most nodes out", history.review().Out, 2)
	f.wantGuests(ledger.Copy, "a")
	f.wantHosted("n3", "a")
	f.wantLeftOut("n1")
}

func TestRollStopsAtOneFailureTooMany(t *testing.T) {
	f := newFleet(t, 0, 0, 0)
	f.roll("exit 7", "--max-failures=1").start().wait().
		wantExit(exitIncomplete).wantOutcomes("n1 incomplete CommandFailed", "n2 incomplete CommandFailed",
		"n3 drainable")
	f.wantMaintained("n1", "n2")
	f.wantLeftOut("n1", "n2")
}

func TestWideRollThatFailsCallsOffDrainsAndSeesCommandsThrough(t *testing.T) {
	f := newFleet(t, 0, 0, 0, 0, 0).over("n1", "n2", "n3", "n4")
	f.addOn("n2", busyVM("busy"))
	roll := f.roll(holdScript+`; test "$VMDRAIN_NODE" != n1`, "--max-unavailable=3", "--in-order", "--no-reboot").
		start()
	f.awaitCommands(2)
	f.awaitCopies(1)
	f.awaitPending("n4")

	f.release("n1")
	f.eventually("n2 is back in service", func() bool { return !isOut(f.node("n2")) })
	f.awaitPending()
	f.release("n3")

	roll.wait().wantExit(exitIncomplete).wantOutcomes("n1 incomplete CommandFailed", "n2 incomplete CalledOff",
		"n3 restored", "n4 drainable")
	f.wantEachMaintained("n1", "n3")
	f.wantHosted("n2", "busy")
	f.wantNoMigrationLeft()
	f.wantLeftOut("n1")
}

func TestCtrlCFinishesTheCommandsOfAWideRollAndPutsBackTheRest(t *testing.T) {
	f := newFleet(t, 0, 0, 0, 0, 0).over("n1", "n2", "n3", "n4")
	f.addOn("n1", busyVM("a"))
	f.addOn("n2", busyVM("b"))
	roll := f.roll(holdScript, "--max-unavailable=3", "--in-order", "--no-reboot").start()
	f.awaitCopies(2)
	f.awaitCommands(1)
	f.awaitPending("n4")

	f.must(syscall.Kill(-roll.cmd.Process.Pid, syscall.SIGINT)) // A terminal signals the whole group.
	roll.awaitStderr("a second Ctrl-C")
	f.release("n3")

	roll.wait().wantExit(exitIncomplete).wantOutput("Ctrl-C was pressed").
		wantOutcomes("n1 incomplete CalledOff", "n2 incomplete CalledOff", "n3 restored", "n4 drainable")
	f.wantMaintained("n3")
	f.wantNoMigrationLeft()
	f.wantLeftOut()
}

func TestRollEndsAtASecondCopyWhateverFailuresItAllows(t *testing.T) {
	f := newFleet(t, 0, 0, 0).over("n1", "n2")
	f.addOn("n1", fixture.VM("twice", "", knob.LauncherLingers.To(time.Hour).OnGuest))

	f.roll("true", "--in-order", "--no-reboot", "--max-failures=2", "--stall-timeout=6s").start().wait().
		wantExit(exitIncomplete).wantOutcomes("n1 incomplete SecondLauncher", "n2 drainable")
	f.wantMaintained()
	f.wantLeftOut("n1")
}

func TestWideRollBeginsNoCommandWhileItRestoresAFailedNode(t *testing.T) {
	f := newFleet(t, 0, 0, 0).over("n1", "n2")
	f.addOn("n1", stoppedByDrain("pinned").With(fixture.LikePod(fixture.Selects(corev1.LabelHostname, "n1"))))
	f.addOn("n2", busyVM("busy"))

	// The VM cannot start again, so the restore lasts until the mount is mended.
	script := `kubectl annotate node n1 ` + string(knob.FailedMount) + `=broken; exit 7`
	roll := f.roll(script, "--max-unavailable=2", "--in-order", "--no-reboot", "--restore-on-failure").start()
	roll.awaitStderr("failed: the command failed")
	f.eventually("n2 is back in service", func() bool { return !isOut(f.node("n2")) })
	f.kubectl("annotate", "node", "n1", string(knob.FailedMount)+"-")

	roll.wait().wantExit(exitIncomplete).wantOutcomes("n1 incomplete CommandFailed", "n2 incomplete CalledOff")
	f.wantMaintained("n1")
	f.wantHosted("n1", "pinned")
	f.wantLeftOut()
}

func TestRollTaintsANodeThatHasFailedInService(t *testing.T) {
	f := newFleet(t, 0, 0)
	roll := f.roll(`test "$VMDRAIN_NODE" = n1 && exit 7; `+holdScript, "--no-reboot", "--max-failures=1",
		"--restore-on-failure").start()
	f.awaitCommands(2)
	f.awaitPending("n1")
	f.release("n2")
	roll.wait().wantExit(exitIncomplete).wantOutcomes("n1 incomplete CommandFailed", "n2 restored")
	f.wantLeftOut()
}

func TestWideRollTakesNoNodeWhoseStorageNeedsAFailedOne(t *testing.T) {
	f := newFleet(t, 0, 0, 0).over("n1", "n2")
	f.add(replicaOn("n1", "db"), replicaOn("n2", "db"), replicaOn("n3", "db"),
		fixture.Budget("db", fixture.MinAvailable("3"), ownedByOperator))
	f.baseline()
	budget := f.budget(metav1.NamespaceDefault, "db")

	roll := f.roll(holdScript+"; exit 7", "--relax-pdb=default/db", "--max-failures=1", "--max-unavailable=2",
		"--no-reboot").start()
	roll.awaitStderr("only its VMs move until n1 is back")
	f.release("n1")
	roll.wait().wantExit(exitIncomplete).wantOutput("it cannot go beside n1, which failed")
	f.wantMaintained("n1")
	wantNoDiff(t, "the fewest replicas that were up", f.historySince(budget).fewestHealthy(), 2)
}
