package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
	"github.com/vmdrain/kubectl-vmdrain/test/lab"
)

// textfiles returns the content of each file in a folder. It checks that the node exporter could read them all.
func (c *cluster) textfiles(folder string) map[string]string {
	c.t.Helper()
	entries, err := os.ReadDir(folder)
	c.must(err)
	files := map[string]string{}
	for _, entry := range entries {
		info, err := entry.Info()
		c.must(err)
		if info.Mode().Perm() != 0o644 || filepath.Ext(entry.Name()) != ".prom" {
			c.t.Errorf("the folder has %s, with the mode %s", entry.Name(), info.Mode())
		}
		content, err := os.ReadFile(filepath.Join(folder, entry.Name()))
		c.must(err)
		files[entry.Name()] = string(content)
	}
	return files
}

func TestMetricsRecipe(t *testing.T) {
	const ofCheck, ofStatus = "vmdrain-check.prom", "vmdrain-status.prom"
	c := newCluster(t, lab.Options{})
	c.add(fixture.Nodes("n1", "n2"))
	c.addOn("n1", unmovableVM("gpu"))
	folder := t.TempDir()
	renew := func(c *cluster, flags ...string) *result {
		return c.program(deployDir+"metrics/vmdrain-metrics", append([]string{folder}, flags...)...).start().wait()
	}
	wantSamples := func(file string, samples ...string) {
		t.Helper()
		content := c.textfiles(folder)[file]
		for _, sample := range samples {
			if !strings.Contains(content, "\n"+sample) {
				t.Errorf("%s lacks %s:\n%s", file, sample, content)
			}
		}
	}

	renew(c, "--unmovable=stop").wantExit(exitOK)
	wantSamples(ofCheck, `vmdrain_node_drainable{node="n1"} 1`, `vmdrain_node_shutdowns{node="n1"} 1`)
	wantSamples(ofStatus, "vmdrain_vms_off 0")

	// The output of an exit 3 takes the place of the healthy file, by a rename.
	healthy, err := os.Stat(filepath.Join(folder, ofCheck))
	c.must(err)
	renew(c).wantExit(exitOK)
	wantSamples(ofCheck, `vmdrain_node_drainable{node="n1"} 0`, `vmdrain_node_drainable{node="n2"} 1`)
	blocked, err := os.Stat(filepath.Join(folder, ofCheck))
	c.must(err)
	if os.SameFile(healthy, blocked) {
		t.Error("the file was written in place, where the collector may read half of it")
	}

	// A check that fails leaves its file alone, and the status is renewed all the same.
	c.vmdrain("n1", "--unmovable=stop").wantExit(exitOK)
	before := c.textfiles(folder)
	renew(c, "--unmovable=nonsense").wantExit(exitError).wantOutput(ofCheck + " was not renewed")
	wantNoDiff(t, ofCheck, c.textfiles(folder)[ofCheck], before[ofCheck])
	wantSamples(ofStatus, `vmdrain_node_out{node="n1",state="drained"} 1`,
		`vmdrain_node_out_since_timestamp_seconds{node="n1"} `, "vmdrain_vms_off 1")

	before = c.textfiles(folder)
	renew(c.as(filepath.Join(t.TempDir(), "missing"))).wantExit(exitError).wantOutput(ofStatus + " was not renewed")
	wantNoDiff(t, "the files", c.textfiles(folder), before)
}
