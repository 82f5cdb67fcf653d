package e2e

import (
	"testing"
	"time"

	"github.com/vmdrain/kubectl-vmdrain/test/lab"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/build"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/knob"
)

func TestSeveralNodesGoThroughEachPhaseTogether(t *testing.T) {
	t.Parallel()
	for _, cordon := range []string{"first", "after-migration"} {
		t.Run(cordon, func(t *testing.T) {
			c := newCluster(t, lab.Options{})
			c.add(build.Nodes("n1", "n2", "n3"))
			c.addOn("n1", build.VM("first"), unmovableVM("rebooted"), build.Deployment("web", 1))
			c.addOn("n2", build.VM("second").With(knob.CopyTime.To(time.Second)))
			// The scheduler would rather have n2 than a node as full as this.
			c.addOn("n3", build.VM("ballast").Memory("128Gi"))
			c.Ledger.Clear()

			r := c.vmdrain("n1", "n2", "--unmovable=restart", "--cordon="+cordon).wantExit(exitOK)

			c.wantHosted("n3", "ballast", "first", "rebooted", "second")
			moves, shutdowns := c.Ledger.Moves(), c.Ledger.Shutdowns()
			wantNoDiff(t, "the moves", moves.VMs(), []string{"first", "second"})
			wantNoDiff(t, "the shutdowns", shutdowns.VMs(), []string{"rebooted"})
			if t.Failed() {
				return
			}
			if shutdowns[0].Time.Before(moves[1].Time) {
				t.Error("a VM went down before the other node's had migrated")
			}
			if evictions := r.writes("pods/eviction"); len(evictions) != 1 || evictions[0].Time.Before(shutdowns[0].Time) {
				t.Errorf("got the evictions %+v, want one, after every VM", evictions)
			}
		})
	}
}
