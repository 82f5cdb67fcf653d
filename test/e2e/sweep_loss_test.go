package e2e

import (
	"fmt"
	"testing"

	"github.com/vmdrain/kubectl-vmdrain/test/lab"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/knob"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/ledger"
)

func newLossSweep(t *testing.T) sweep {
	t.Helper()
	c := newPair(t, lab.Options{}, crashingVM("lost"))
	return sweep{c, c.baseline()}
}

// sweptLoss lists only the writes with which a drain brings a lost guest back.
func sweptLoss() sweptCommand {
	return sweptCommand{sweptDrain().name, []string{"n1"}, map[string]int{
		"patch virtualmachines lost": 2, "update virtualmachines/start lost": 1,
	}}
}

func (k sweepCase) runLoss(t *testing.T) {
	s := newLossSweep(t)
	s.runWithFaultAndExitCode(exitIncomplete, k.command, k.target, k.fault)
	if k.drainAgain {
		// A loss fails the first run that has time to record it.
		if k.target == (sweptWrite{"patch virtualmachines lost", 1}) && k.fault == killedBefore {
			s.vmdrain(k.command.args...).wantExit(exitIncomplete)
		}
		s.runToSuccess(k.command)
		s.wantHosted("n2", "lost")
	}
	s.runToSuccess(sweptRestore())
	s.wantBaseline(s.before)
	s.wantGuests(ledger.Boot, "lost")
}

// TestCrashSweepOfALoss injects every fault at the writes that start a lost guest again.
func TestCrashSweepOfALoss(t *testing.T) {
	t.Parallel()
	for _, k := range sample(t, sweepCases(sweptLoss()), 3) {
		t.Run(k.String(), k.runLoss)
	}
}

func TestCrashSweepKnowsEveryWriteOfALoss(t *testing.T) {
	landed := newLossSweep(t).runWithFaultAndExitCode(exitIncomplete, sweptLoss(), sweptWrite{}, replyLost)
	for kind := range sweptDrain().writes {
		delete(landed, kind)
	}
	wantNoDiff(t, "the writes", landed, sweptLoss().writes)
}

// TestCrashSweepOfAStall injects faults at the label that marks a copy as stalled.
func TestCrashSweepOfAStall(t *testing.T) {
	t.Parallel()
	command := sweptCommand{name: sweptDrain().name, args: []string{"n1", "--retries=0"}}
	faults := allFaults()
	if !*sweepAll {
		faults = faults[:1]
	}
	for _, what := range faults {
		t.Run(fmt.Sprint(what), func(t *testing.T) {
			c := newStalledNetwork(t)
			s := sweep{c, c.baseline()}
			s.runWithFaultAndExitCode(exitIncomplete, command,
				sweptWrite{"patch virtualmachineinstancemigrations vmdrain-idle-*", 1}, what)
			c.must(c.SetNodeKnob(t.Context(), "n2", knob.NetworkStalled.To(false)))
			s.runToSuccess(sweptCommand{args: []string{"n1", "--auto-converge"}})
			s.runToSuccess(sweptRestore())
			s.wantNothingTemporary()
			s.wantBaseline(s.before)
			s.wantDowntime()
		})
	}
}
