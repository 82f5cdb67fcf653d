package e2e

import (
	"testing"

	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

func TestWideRollNeedsNoMoreThanTheRoles(t *testing.T) {
	t.Parallel()
	for name, roles := range map[string]string{
		"shipped":  deployDir + "rbac.yaml",
		"released": "testdata/released-rbac.yaml",
	} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t, 1, 0, 0, 0).over("n1", "n2", "n3")
			f.addOn("n2", restartedVM("restarted"), stoppedByDrain("stopped"), fixture.Deployment("solo", 1),
				fixture.Budget("solo"))
			before := f.baseline()
			f.cluster = f.asAccountWith(roles)
			flags := []string{"--id=a", "--max-unavailable=2", "--in-order", "--no-reboot"}

			lacking := map[string][]string{"released": unreleasedLists()}[name]
			// The second run has also to tidy up after the first.
			killed := f.roll(holdScript, flags...).start()
			f.awaitCommands(2)
			f.awaitPending("n3")
			f.vmdrain("roll", "--id=a", "--pause").wantExit(exitOK).wantNothingForbidden()
			killed.kill()
			killed.wait().wantNothingForbidden(lacking...)
			f.shortenLock()
			f.roll("true", flags...).start().wait().wantExit(exitOK).wantNothingForbidden(lacking...)
			f.wantBaseline(before)
			f.wantLeftOut()
		})
	}
}

func TestRollChecksItsPermissionsFirst(t *testing.T) {
	f := newFleet(t, 0, 1)
	// Only the second node has a VM.
	for _, resource := range []string{"nodes", "leases", "virtualmachineinstancemigrations"} {
		user := f.allowedAllBut(resource, "get", "list", "watch")
		user.vmdrain("roll", "n1", "n2", "--", "true").
			wantExit(exitError).wantOutput("missing permission", resource).wantNoWritesTo()
		if resource == "leases" {
			user.vmdrain("roll", "--id=a", "--pause").wantExit(exitError).wantOutput("missing permission to patch")
		}
	}
}
