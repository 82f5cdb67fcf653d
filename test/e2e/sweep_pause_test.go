package e2e

import (
	"errors"
	"fmt"
	"testing"

	"github.com/vmdrain/kubectl-vmdrain/pkg/drain"
)

// A pause has two writes, both of this kind: the request, and the roll's answer.
const pauseWrite = "patch leases " + rollLock + "*"

func sweptPause() sweptCommand {
	return sweptCommand{"pause", []string{"roll", "--id=swept", "--pause"}, map[string]int{pauseWrite: 1}}
}

// A pauseSweep is a roll of n1 and n2 whose command runs on n1 until that is released.
type pauseSweep struct {
	sweep
	fleet *fleet
	roll  *faultInjector
}

// newPauseSweep starts the roll, with a fault at a write of it unless target is zero.
func newPauseSweep(t *testing.T, target sweptWrite, what fault) pauseSweep {
	t.Helper()
	f := newFleet(t, 0, 0).over("n1", "n2")
	s := pauseSweep{sweep: sweep{f.cluster, f.baseline()}, fleet: f}
	through, faults := f.proxied()
	proxied := *f
	proxied.cluster = through
	s.roll = newFaultInjector(proxied.roll(holdScript, "--id=swept", "--in-order", "--no-reboot"), target, what)
	faults.SetHook(s.roll.hook)
	s.roll.run.start()
	f.awaitCommands(1)
	return s
}

// wantPaused lets the command end, and checks that the roll goes no further.
func (s pauseSweep) wantPaused() {
	s.t.Helper()
	s.fleet.release("n1")
	s.roll.run.wait().wantExit(exitIncomplete).wantOutput("paused by").wantOutcomes("n1 restored", "n2 drainable")
	s.wantLeftOut()
}

// wantNextRunFinishes checks that no pause reaches the next run.
func (s pauseSweep) wantNextRunFinishes(maintained ...string) {
	s.t.Helper()
	s.fleet.roll("true", "--id=swept", "--in-order", "--no-reboot").start().wait().wantExit(exitOK)
	s.fleet.wantMaintained(maintained...)
	s.wantLeftOut()
	s.wantBaseline(s.before)
}

// TestCrashSweepOfAPause injects every fault at the request to pause, and at the roll's answer.
func TestCrashSweepOfAPause(t *testing.T) {
	t.Parallel()
	const size = 2
	answer := sweptCommand{name: "answer", writes: map[string]int{pauseWrite: 1}}
	for _, k := range sample(t, sweepCases(sweptPause(), answer), size) {
		t.Run(fmt.Sprint(k.command.name, " ", k.fault), func(t *testing.T) {
			if k.command.name == answer.name {
				sweepAnswer(t, k)
			} else {
				sweepRequest(t, k)
			}
		})
	}
}

func sweepRequest(t *testing.T, k sweepCase) {
	s := newPauseSweep(t, sweptWrite{}, replyLost)
	through, faults := s.proxied()
	request := newFaultInjector(through.command(k.command.args...), k.target, k.fault)
	faults.SetHook(request.hook)
	ended := request.run.start().wait()
	if k.fault == replyLost {
		ended.wantExit(exitOK)
	} else {
		ended.wantExit(exitKilled)
		s.runToSuccess(k.command)
	}
	s.wantPaused()
	s.wantNextRunFinishes("n1", "n2")
}

func sweepAnswer(t *testing.T, k sweepCase) {
	s := newPauseSweep(t, k.target, k.fault)
	pause := s.vmdrain(sweptPause().args...)
	if k.fault == killedBefore {
		pause.wantExit(exitError).wantOutput("no live roll", "does not answer")
	} else {
		pause.wantExit(exitOK)
	}
	if k.fault == replyLost {
		s.wantPaused()
		s.wantNextRunFinishes("n1", "n2")
		return
	}
	s.roll.run.wait().wantExit(exitKilled)
	s.shortenLock()
	s.wantNextRunFinishes("n1", "n1", "n2")
}

func TestCrashSweepKnowsEveryWriteOfAPause(t *testing.T) {
	s := newPauseSweep(t, sweptWrite{}, replyLost)
	client, err := drain.NewClient(s.Tester().Config())
	s.must(err)
	if err := client.PauseRoll(t.Context(), "other"); !errors.Is(err, drain.ErrNoLiveRoll) {
		t.Errorf("with another ID, got %v", err)
	}

	s.wantEveryWriteKnown(sweptPause())
	s.must(client.PauseRoll(t.Context(), "swept"))
	s.vmdrain("status").wantOutput("ends after n1", "paused by")
	s.vmdrain("status", "-o", "json").wantOutput("pausedBy")

	s.wantPaused()
	wantNoDiff(t, "the answers to two requests", s.roll.landed[pauseWrite], 2)
	s.vmdrain(sweptPause().args...).wantExit(exitError).wantOutput("no live roll").wantNoWritesTo()
	s.wantNextRunFinishes("n1", "n2")
}
