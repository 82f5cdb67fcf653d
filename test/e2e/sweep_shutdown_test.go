package e2e

import (
	"testing"

	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
	"github.com/vmdrain/kubectl-vmdrain/test/lab"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/ledger"
)

// newShutdownSweep has two ranks on two nodes, and a third node that has been drained already.
func newShutdownSweep(t *testing.T) sweep {
	t.Helper()
	c := newPair(t, lab.Options{}, vmOfOrder("db", "1").RunStrategy(virtv1.RunStrategyManual))
	c.addOn("n2", vmOfOrder("app", "2"))
	c.add(fixture.Node("n3"))
	s := sweep{c, c.baseline()}
	c.vmdrain("n3").wantExit(exitOK)
	return s
}

func sweptShutdown() sweptCommand {
	return sweptCommand{sweptDrain().name, []string{"shutdown", "n1", "n2", "--unmovable=stop"}, map[string]int{
		"create leases": 2, "delete leases vmdrain-n1": 1, "delete leases vmdrain-n2": 1, "create events": 2,
		"patch nodes n1": 2, "patch nodes n2": 2, "patch nodes n3": 1,
		"patch virtualmachines app": 1, "patch virtualmachines db": 1,
	}}
}

func sweptRestoreOfAll() sweptCommand {
	return sweptCommand{sweptRestore().name, []string{"restore", "--all"}, map[string]int{
		"create leases": 2, "delete leases vmdrain-n1": 1, "delete leases vmdrain-n2": 1, "create events": 2,
		"patch nodes n1": 2, "patch nodes n2": 2,
		"patch virtualmachines app": 2, "patch virtualmachines db": 2, "update virtualmachines/start db": 1,
	}}
}

func (k sweepCase) runShutdown(t *testing.T) {
	s := newShutdownSweep(t)
	restoring := k.command.name == sweptRestore().name
	if !restoring {
		s.runWithFault(k.command, k.target, k.fault)
	}
	if restoring || k.drainAgain {
		s.runToSuccess(sweptShutdown())
	}
	if restoring || k.drainAgain || k.fault == replyLost {
		s.wantSequence(ledger.Shutdown, "app", "db")
	}
	if restoring {
		s.runWithFault(k.command, k.target, k.fault)
	}
	s.runToSuccess(sweptRestoreOfAll())
	s.checkRestoredAfterShutdown()
}

// checkRestoredAfterShutdown wants the VMs that went down, and only those, to have booted in the opposite order.
func (s sweep) checkRestoredAfterShutdown() {
	s.t.Helper()
	var boots []string
	for _, entry := range s.Ledger.Shutdowns() {
		boots = append([]string{entry.VM}, boots...)
	}
	s.wantSequence(ledger.Boot, boots...)
	if len(boots) > 0 && !s.node("n3").Spec.Unschedulable {
		s.t.Error("n3 was out before the shutdown, and has been put back")
	}
	s.vmdrain("restore", "n3").wantExit(exitOK)
	s.checkRestored()
}

// TestCrashSweepOfAShutdown injects every fault at every write of a shutdown, and of the restore of all nodes.
func TestCrashSweepOfAShutdown(t *testing.T) {
	t.Parallel()
	for _, k := range sample(t, sweepCases(sweptShutdown(), sweptRestoreOfAll()), 3) {
		t.Run(k.String(), k.runShutdown)
	}
}

func TestCrashSweepKnowsEveryWriteOfAShutdown(t *testing.T) {
	s := newShutdownSweep(t)
	s.wantEveryWriteKnown(sweptShutdown())
	s.wantEveryWriteKnown(sweptRestoreOfAll())
	s.checkRestoredAfterShutdown()
}
