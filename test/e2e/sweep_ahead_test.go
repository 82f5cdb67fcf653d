package e2e

import (
	"testing"

	"github.com/kballard/go-shellquote"

	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

// newAheadSweep is a roll of three nodes, of which only the last has a VM. The second's command lasts until that
// VM has been moved ahead.
func newAheadSweep(t *testing.T) (sweep, *fleet, sweptCommand) {
	t.Helper()
	f := newFleet(t, 0, 0, 0).over("n1", "n2", "n3")
	f.addOn("n3", fixture.VM("migrate", ""))
	// Its own requests do not go through the proxy.
	script := `export KUBECONFIG=` + shellquote.Join(f.Admin().Kubeconfig) + `
		test "$VMDRAIN_NODE" != n2 ||
		kubectl wait vmi/migrate -n ` + fixture.Namespace + ` --for=jsonpath='{.status.nodeName}'=n1`
	command := sweptCommand{name: "roll", args: f.rollArgs(script, "--id=swept", "--in-order", "--no-reboot")}
	return sweep{f.cluster, f.baseline()}, f, command
}

// TestCrashSweepOfMovingAhead injects every fault at the writes that move a VM ahead. The same --id has to finish the
// roll and report the move, and the VM must still know its home.
func TestCrashSweepOfMovingAhead(t *testing.T) {
	t.Parallel()
	const size = 2
	// The node gets the roll's taint, and then the list of its VMs.
	writes := map[string]int{"patch nodes n3": 2, "create virtualmachineinstancemigrations": 1}
	for _, k := range sample(t, sweepCases(sweptCommand{name: "roll", writes: writes}), size) {
		t.Run(k.String(), func(t *testing.T) {
			s, f, command := newAheadSweep(t)
			s.runWithFault(command, k.target, k.fault)

			// After a lost reply the roll has finished, and a second run only reports it.
			r := s.vmdrain(command.args...).wantExit(exitOK).wantOutcomes("n1 restored", "n2 restored", "n3 restored")
			if vms := r.report().Nodes[2].VMs; len(vms) != 1 || !vms[0].Done || !vms[0].Ahead {
				t.Errorf("the VMs of n3 are %+v", vms)
			}
			f.wantRolled(1)
			s.checkRestored()
			s.vmdrain("restore", "n3", "--bring-back").wantExit(exitOK)
			wantNoDiff(t, "the VM's node", s.running()["migrate"], "n3")
		})
	}
}
