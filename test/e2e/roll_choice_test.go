package e2e

import (
	"strings"
	"testing"

	"github.com/kballard/go-shellquote"

	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

func TestRollKeepsToItsWindow(t *testing.T) {
	f := newFleet(t, 0, 0)
	f.roll("true", "--until=90m", "--reboot-time=1h", "--dry-run").start().wait().
		wantExit(exitIncomplete).wantOutcomes("n1 drainable", "n2 incomplete Deadline").wantNoWritesTo()
	for _, until := range []string{"30m", "2001-01-01T05:00:00Z"} {
		f.roll("true", "--until="+until, "--reboot-time=1h").start().wait().
			wantExit(exitIncomplete).wantOutcomes("n1 incomplete Deadline", "n2 incomplete Deadline").wantNoWritesTo()
	}
	f.wantMaintained()

	// The window closes under the first command.
	f.timedOutAt(`"restored"`, func(window string) *run {
		return f.roll("sleep "+strings.TrimSuffix(window, "s"), "--no-reboot", "--until="+window)
	}).wantExit(exitIncomplete).wantOutcomes("n1 restored", "n2 incomplete Deadline").
		wantOutput("no time in the window for n2")
	f.wantMaintained("n1")
	f.wantLeftOut()

	// The second node fits once a reboot has been measured.
	f.roll("true", "--no-reboot", "--until=90m", "--reboot-time=1h").start().wait().wantExit(exitOK)
	f.wantMaintained("n1", "n1", "n2")
}

func TestRollTouchesNoNodeBeforeItsPrecheck(t *testing.T) {
	f := newFleet(t, 0, 0, 0)
	precheck := "--precheck=" + shellquote.Join("sh", "-c", `echo "not $VMDRAIN_NODE yet"; `+releasedScript)

	refused := f.timedOutAt("not n1 yet", func(timeout string) *run {
		return f.roll("true", precheck, "--no-reboot", "--max-failures=3", "--settle-timeout="+timeout)
	})
	wantRollStoppedBy(t, refused, report.ReasonPrecheck, "not n1 yet")
	refused.wantOutcomes("n1 incomplete Precheck", "n2 drainable", "n3 drainable").wantOnlyLocking()
	f.wantMaintained()
	f.wantLeftOut()

	// That of n3 never passes, but n3 is out already.
	f.vmdrain("n3").wantExit(exitOK)
	roll := f.roll("true", precheck, "--no-reboot").start()
	for _, node := range []string{"n1", "n2"} {
		roll.awaitStderr("not " + node + " yet")
		wantNoDiff(t, "the nodes that are out before the precheck of "+node, f.nodesWhere(isOut), nil)
		f.release(node)
	}
	roll.wait().wantExit(exitOK)
	f.wantMaintained("n3", "n1", "n2")
	f.wantLeftOut()
}

func TestRollSkipsBlockedNodesAndKeepsTheOrderNamed(t *testing.T) {
	f := newFleet(t, 0, 0, 1).over("n3", "n2", "n1")
	f.addOn("n2", unmovableVM("pinned"))
	flags := []string{"--no-reboot", "--in-order", "--skip-blocked"}

	f.over("n2").roll("true", flags...).start().wait().wantExit(exitIncomplete).wantOutcomes("n2 blocked").
		wantNoWritesTo()
	f.roll("true", append(flags, "--dry-run")...).start().wait().
		wantExit(exitIncomplete).wantOutcomes("n3 drainable", "n1 drainable", "n2 blocked").wantNoWritesTo()
	f.roll("true", flags...).start().wait().
		wantExit(exitIncomplete).wantOutcomes("n3 restored", "n1 restored", "n2 blocked").
		wantOutput("n2 cannot be drained")
	f.wantMaintained("n3", "n1")
	f.wantDowntime()
	f.wantLeftOut()
}
