package e2e

import (
	"testing"

	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
	"github.com/vmdrain/kubectl-vmdrain/test/lab"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/knob"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/ledger"
)

func newDeadSweep(t *testing.T) sweep {
	t.Helper()
	c := newPair(t, lab.Options{}, manualVM("manual"))
	c.add(fixture.VM("bystander", "", fixture.LikePod(fixture.Selects("kubernetes.io/hostname", "n2"))).
		RunStrategy(virtv1.RunStrategyRerunOnFailure))
	s := sweep{c, c.baseline()}
	c.powerOff()
	return s
}

func sweptRecover() sweptCommand {
	return sweptCommand{sweptDrain().name, []string{"recover", "n1", "--powered-off"}, map[string]int{
		"create leases": 1, "delete leases vmdrain-n1": 1, "patch nodes n1": 2, "create events": 1,
		"patch virtualmachines manual": 2, "update virtualmachines/start manual": 1,
	}}
}

func sweptUnfencing() sweptCommand {
	return sweptCommand{sweptRestore().name, sweptRestore().args, map[string]int{"patch nodes n1": 2}}
}

func (k sweepCase) runDead(t *testing.T) {
	s := newDeadSweep(t)
	restoring := k.command.name == sweptRestore().name
	if !restoring {
		s.runWithFault(k.command, k.target, k.fault)
	}
	if restoring || k.drainAgain {
		s.runToSuccess(sweptRecover())
		s.wantHosted("n2", "manual", "bystander")
	}
	// A VM that no recovery has noted is lost in the reboot like any other.
	noted := s.node("n1").Annotations[noteKey] != ""
	s.powerOn()
	s.eventually("n1 is back", func() bool {
		return knob.Text(knob.Reboot).Of(s.node("n1")) == "" && s.running()["manual"] != "n1"
	})
	if restoring {
		s.runWithFault(k.command, k.target, k.fault)
	}
	s.runToSuccess(sweptRestore())
	s.wantBaseline(s.before)
	if noted {
		s.wantGuests(ledger.Boot, "manual")
	}
}

// TestCrashSweepOfARecovery injects every fault at every write of a recovery, and at the lifting of its taint.
func TestCrashSweepOfARecovery(t *testing.T) {
	t.Parallel()
	for _, k := range sample(t, sweepCases(sweptRecover(), sweptUnfencing()), 3) {
		t.Run(k.String(), k.runDead)
	}
}

func TestCrashSweepKnowsEveryWriteOfARecovery(t *testing.T) {
	newDeadSweep(t).wantEveryWriteKnown(sweptRecover())
}
