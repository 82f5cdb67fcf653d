package e2e

import (
	"testing"

	"github.com/vmdrain/kubectl-vmdrain/test/lab/ledger"
)

func sweptMakeRoom() sweptCommand {
	return sweptCommand{sweptDrain().name, []string{"n1", "--make-room", "--unmovable=stop"}, map[string]int{
		"create leases": 1, "delete leases vmdrain-n1": 1, "patch nodes n1": 2, "create events": 2,
		"create virtualmachineinstancemigrations": 2,
	}}
}

func sweptReturnOfRoom() sweptCommand {
	return sweptCommand{sweptRestore().name, []string{"restore", "n1", "--bring-back"}, map[string]int{
		"create leases": 1, "delete leases vmdrain-n1": 1, "patch nodes n1": 2, "create events": 1,
		"create virtualmachineinstancemigrations": 2,
	}}
}

func (k sweepCase) runMakeRoom(t *testing.T) {
	c := newRoomInPieces(t)
	s := sweep{c, c.baseline()}
	if k.command.name == sweptRestore().name {
		s.runToSuccess(sweptMakeRoom())
	}
	s.runWithFault(k.command, k.target, k.fault)
	if k.drainAgain {
		s.runToSuccess(sweptMakeRoom())
		s.wantRebootable("n1")
		s.wantGuests(ledger.Copy, "big", "small2")
	}
	s.runToSuccess(sweptReturnOfRoom())
	s.wantEachVMHome()
	s.wantDowntime()
	s.wantBaseline(s.before)
	s.wantNoMigrationLeft()
}

// TestCrashSweepOfMakingRoom injects every fault at every write of a drain that makes room, and of its --bring-back.
func TestCrashSweepOfMakingRoom(t *testing.T) {
	t.Parallel()
	for _, k := range sample(t, sweepCases(sweptMakeRoom(), sweptReturnOfRoom()), 2) {
		t.Run(k.String(), k.runMakeRoom)
	}
}

func TestCrashSweepKnowsEveryWriteOfMakingRoom(t *testing.T) {
	c := newRoomInPieces(t)
	s := sweep{c, c.baseline()}
	s.wantEveryWriteKnown(sweptMakeRoom())
	s.wantEveryWriteKnown(sweptReturnOfRoom())
}
