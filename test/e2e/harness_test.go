package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
	"github.com/vmdrain/kubectl-vmdrain/test/lab"
)

// These tests check the harness itself, with plain kubectl in the plugin's place.

func TestHarnessAuditsARun(t *testing.T) {
	c := newCluster(t, lab.Options{NoKubeVirt: true})
	c.add(fixture.Node("n1", fixture.WithoutKubeVirt()), fixture.Node("n2", fixture.WithoutKubeVirt()))
	c.addOn("n1", fixture.Deployment("web", 2))

	drain := c.plainKubectl("drain", "n1").start().wait().wantExit(exitOK).wantOutput("drained")
	if evictions := drain.writes("pods/eviction"); len(evictions) != 2 {
		t.Errorf("audited the evictions %v, want two", evictions)
	}
	c.eventually("the pods are replaced", func() bool { return len(c.podsOn("n2")) == 2 })
}

func TestHarnessKillsARunAtAWrite(t *testing.T) {
	for _, lands := range []bool{false, true} {
		t.Run(fmt.Sprintf("lands=%v", lands), func(t *testing.T) {
			c, faults := newCluster(t, lab.Options{}).proxied()
			c.add(fixture.Node("n1"))

			cordon := c.plainKubectl("cordon", "n1")
			faults.SetHook(cordon.killAtWrite(1, lands))
			cordon.start().wait().wantExit(exitKilled)
			if cordoned := c.node("n1").Spec.Unschedulable; cordoned != lands {
				t.Errorf("cordoned is %v", cordoned)
			}
		})
	}
}

func TestHarnessSeesTheRaceOfARunThatIsKilled(t *testing.T) {
	if suite.raceScope == raceNone {
		t.Skip("needs the race detector")
	}
	c := newCluster(t, lab.Options{})
	dir := t.TempDir()
	c.must(goBuild("./testdata/racy", dir, true))

	racy := c.programWith(dir, filepath.Join(dir, "racy")).start()
	racy.awaitStderr("counted")
	racy.kill()

	races, err := racy.races.read()
	c.must(err)
	if !strings.Contains(races, "DATA RACE") {
		t.Errorf("the log of races has %q", races)
	}
	// Left there, the report would fail this test.
	c.must(os.RemoveAll(string(racy.races)))
	c.must(os.Mkdir(string(racy.races), 0o700))
}
