package e2e

import (
	"slices"
	"testing"

	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
	"github.com/vmdrain/kubectl-vmdrain/test/lab"
)

// TestCrashSweepOfARollsEndings injects every fault at the cordon after a failed gate, at the giving up of the roll,
// and at the migration that brings a VM home.
func TestCrashSweepOfARollsEndings(t *testing.T) {
	t.Parallel()
	roll := func(flags ...string) sweptCommand {
		args := slices.Concat([]string{"roll", "n1", "--id=swept", "--no-reboot"}, flags, []string{"--", "true"})
		return sweptCommand{name: "roll", args: args}
	}
	var cases []sweepCase
	for _, what := range allFaults() {
		cases = append(cases, sweepCase{fault: what})
	}
	for _, k := range sample(t, cases, 1) {
		t.Run(string(k.fault), func(t *testing.T) {
			c := newPair(t, lab.Options{}, fixture.VM("a", ""))
			s := sweep{c, c.baseline()}

			gateCordon := sweptWrite{"patch nodes n1", 9}
			s.runWithFaultAndExitCode(exitIncomplete, roll("--gate=false", "--settle-timeout=3s"), gateCordon, k.fault)
			s.vmdrain(roll("--gate=false", "--settle-timeout=1s").args...).wantExit(exitIncomplete)
			s.wantLeftOut("n1")

			s.runWithFault(sweptRestore(), sweptWrite{"patch nodes n1", 3}, k.fault)
			s.runToSuccess(sweptRestore())
			s.vmdrain("status", "-o", "json").wantOutput(`"rolls": []`)
			s.wantBaseline(s.before)

			s.runWithFault(roll("--bring-back"), sweptWrite{"create virtualmachineinstancemigrations", 1}, k.fault)
			s.runToSuccess(roll("--bring-back"))
			s.wantHosted("n1", "a")
			s.wantBaseline(s.before)
		})
	}
}
