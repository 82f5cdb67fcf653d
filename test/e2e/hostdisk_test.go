package e2e

import (
	"testing"

	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
	"github.com/vmdrain/kubectl-vmdrain/test/lab"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/knob"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/ledger"
)

func withHostDisk(spec *virtv1.VirtualMachineInstanceSpec) {
	spec.Volumes = []virtv1.Volume{
		{Name: "local", VolumeSource: virtv1.VolumeSource{HostDisk: &virtv1.HostDisk{Path: "/disk"}}},
	}
}

// newHostDiskSweep has a VM with a hostDisk on n1, and a node that the scheduler would much prefer.
func newHostDiskSweep(t *testing.T, strategy virtv1.VirtualMachineRunStrategy) sweep {
	t.Helper()
	c := newPair(t, lab.Options{}, unmovableVM("local").With(fixture.Spec(withHostDisk)).RunStrategy(strategy))
	c.kubectl("taint", "node", "n1", "unpopular:PreferNoSchedule")
	return sweep{c, c.baseline()}
}

func (s sweep) checkBackOnItsDisk() {
	s.t.Helper()
	s.eventually("the VM runs", func() bool { return s.running()["local"] != "" })
	s.wantHosted("n1", "local")
	s.wantGuests(ledger.Boot, "local")
	s.wantBaseline(s.before)
}

// sweptPinning lists the writes with which a restore starts a VM on its own node.
func sweptPinning() sweptCommand {
	return sweptCommand{sweptRestore().name, sweptRestore().args, map[string]int{
		"patch virtualmachines local": 2, "update virtualmachines/start local": 1,
	}}
}

// sweptDeadPinning lists the writes with which a recovery keeps a VM off the other nodes.
func sweptDeadPinning() sweptCommand {
	return sweptCommand{
		sweptDrain().name, sweptRecover().args, map[string]int{"patch nodes n1": 3, "patch virtualmachines local": 1},
	}
}

func TestAVMWithAHostDiskStartsOnlyOnItsOwnNode(t *testing.T) {
	t.Parallel()
	for _, strategy := range []virtv1.VirtualMachineRunStrategy{
		virtv1.RunStrategyAlways, virtv1.RunStrategyRerunOnFailure,
	} {
		t.Run(string(strategy), func(t *testing.T) {
			s := newHostDiskSweep(t, strategy)
			drainer := s.asAccountWith("testdata/released-rbac.yaml")
			drainer.vmdrain("n1", "--unmovable=restart,stop").wantExit(exitOK)
			s.wantHosted("n2")
			drainer.vmdrain("restore", "n1").wantExit(exitOK)
			s.checkBackOnItsDisk()
		})
	}
}

func (k sweepCase) runPinning(t *testing.T) {
	s := newHostDiskSweep(t, virtv1.RunStrategyManual)
	s.runToSuccess(sweptDrain())
	s.runWithFault(k.command, k.target, k.fault)
	s.runToSuccess(k.command)
	s.checkBackOnItsDisk()
}

func (k sweepCase) runDeadPinning(t *testing.T) {
	s := newHostDiskSweep(t, virtv1.RunStrategyAlways)
	s.powerOff()
	s.runWithFaultAndExitCode(exitIncomplete, k.command, k.target, k.fault)
	// Without a taint nothing has happened yet, and a reboot of the node is none of vmdrain's doing.
	if k.drainAgain || !s.hasTaint("node.kubernetes.io/out-of-service") {
		s.vmdrain(k.command.args...).wantExit(exitIncomplete).wantOutput("hostDisk")
	}
	s.powerOn()
	s.eventually("n1 is back", func() bool { return knob.Text(knob.Reboot).Of(s.node("n1")) == "" })
	s.runToSuccess(sweptRestore())
	s.checkBackOnItsDisk()
}

// TestCrashSweepOfAPin injects every fault at the writes that tie a VM to its hostDisk, and untie it.
func TestCrashSweepOfAPin(t *testing.T) {
	t.Parallel()
	for _, k := range sample(t, sweepCases(sweptPinning()), 2) {
		t.Run(k.String(), k.runPinning)
	}
	for _, k := range sample(t, sweepCases(sweptDeadPinning()), 2) {
		t.Run("recovery as "+k.String(), k.runDeadPinning)
	}
}

// without leaves out the kinds of write that another sweep covers, unless this one lists them too.
func (c sweptCommand) without(other sweptCommand, landed map[string]int) map[string]int {
	for kind := range other.writes {
		if _, listed := c.writes[kind]; !listed {
			delete(landed, kind)
		}
	}
	return landed
}

func TestCrashSweepKnowsEveryWriteOfAPin(t *testing.T) {
	s := newHostDiskSweep(t, virtv1.RunStrategyManual)
	s.runToSuccess(sweptDrain())
	command := sweptPinning()
	landed := s.runWithFault(command, sweptWrite{}, replyLost)
	wantNoDiff(t, "the writes", command.without(sweptRestore(), landed), command.writes)
}

func TestCrashSweepKnowsEveryWriteOfAPinInARecovery(t *testing.T) {
	s := newHostDiskSweep(t, virtv1.RunStrategyAlways)
	s.powerOff()
	command := sweptDeadPinning()
	landed := s.runWithFaultAndExitCode(exitIncomplete, command, sweptWrite{}, replyLost)
	wantNoDiff(t, "the writes", command.without(sweptRecover(), landed), command.writes)
}
