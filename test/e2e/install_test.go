package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
	"github.com/vmdrain/kubectl-vmdrain/test/lab"
)

// installedVersion tells a copy that a test has installed from any other on the PATH.
const installedVersion = "v1.2.3"

// An installation is a folder of plugins, and the kubectl or oc that finds them there.
type installation struct {
	c         *cluster
	tool, dir string
}

// run runs the tool outside the checkout, with nothing else on the PATH.
func (i installation) run(args ...string) *result {
	i.c.t.Helper()
	r := i.c.programWith(i.dir, i.tool, args...)
	r.cmd.Dir = i.c.t.TempDir()
	r.cmd.Env = append(r.cmd.Env, "PATH="+i.dir)
	return r.start().wait().wantExit(exitOK)
}

func (i installation) wantDrains() {
	i.c.t.Helper()
	i.c.add(fixture.Nodes("n1", "n2"))
	i.c.addOn("n1", fixture.VM("a", ""), fixture.Deployment("web", 1))
	i.run("vmdrain", "n1", "-o", "json")
	on := i.c.running()["a"]
	left := i.c.podsOn("n1")
	if on != "n2" || len(left) > 0 {
		i.c.t.Errorf("the VM runs on %q, and %d pods are left", on, len(left))
	}
}

func (i installation) wantCompletion() {
	i.c.t.Helper()
	for typed, want := range map[string][]string{
		"ro":               {"roll"},
		"n":                {"n1", "n2"},
		"restore n1 ":      {"n2"},
		"n1 --unmov":       {"--unmovable"},
		"roll --settle":    {"--settle-timeout"},
		"n1 --relax-pdbs ": {"auto", "never"},
	} {
		var got []string
		for line := range strings.Lines(
			i.run(append([]string{"__complete", "vmdrain"}, strings.Split(typed, " ")...)...).stdout) {
			if word, _, _ := strings.Cut(strings.TrimSpace(line), "\t"); !strings.HasPrefix(word, ":") {
				got = append(got, word)
			}
		}
		if !slices.Equal(got, want) {
			i.c.t.Errorf("%s completes %q to %q, want %q", filepath.Base(i.tool), typed, got, want)
		}
	}
}

// runMake runs one make at a time, so that of the builds from the checkout and from a clone, the second only has to
// link.
func runMake(t *testing.T, dir string, args ...string) {
	t.Helper()
	suite.making.Lock()
	defer suite.making.Unlock()
	runIn(t, dir, "make", args...)
}

func TestInstallWithKrew(t *testing.T) {
	c := newCluster(t, lab.Options{})
	dist := t.TempDir()
	root := t.TempDir()
	runMake(t, checkout, "dist", "VERSION="+installedVersion, "DIST="+dist,
		"PLATFORMS="+runtime.GOOS+"/"+runtime.GOARCH)
	archive := fmt.Sprintf("kubectl-vmdrain_%s_%s_%s.tar.gz", installedVersion, runtime.GOOS, runtime.GOARCH)
	runIn(t, dist, "env", "KREW_ROOT="+root, "KREW_NO_UPGRADE_CHECK=1", runIn(t, checkout, "hack/tool", "krew"),
		"install", "--manifest=vmdrain.yaml", "--archive="+archive)

	if _, err := os.Stat(filepath.Join(root, "store", "vmdrain", installedVersion, "LICENSE")); err != nil {
		t.Error(err)
	}
	installed := installation{c: c, tool: c.Kubectl(), dir: filepath.Join(root, "bin")}
	installed.run("vmdrain", "version").wantOutput(installedVersion)
	installed.wantDrains()
}

func TestInstallFromAClone(t *testing.T) {
	c := newCluster(t, lab.Options{})
	// The origin is made from the work tree, so that the test sees what is not yet committed.
	origin := t.TempDir()
	clone := t.TempDir()
	prefix := t.TempDir()
	runIn(t, origin, "git", "init", "--bare")
	git := append(gitIdentity(), "--git-dir="+origin, "--work-tree=.")
	for _, line := range []string{"add --all", "commit --no-verify --message=Release", "tag " + installedVersion} {
		runIn(t, checkout, "git", slices.Concat(git, strings.Fields(line))...)
	}
	runIn(t, clone, "git", "clone", "file://"+origin, ".")
	runMake(t, clone, "install", "PREFIX="+prefix)
	c.must(os.RemoveAll(clone))

	installed := installation{c: c, tool: c.Kubectl(), dir: filepath.Join(prefix, "bin")}
	installed.run("vmdrain", "version").wantOutput(installedVersion)
	installed.run("vmdrain", "--help").wantOutput("kubectl vmdrain n1")
	installed.wantDrains()
	installed.wantCompletion()

	installed.tool = findOC(t)
	installed.run("vmdrain", "--help").wantOutput("oc vmdrain n1")
	installed.wantCompletion()
}

func TestDrainThroughOC(t *testing.T) {
	c := newCluster(t, lab.Options{})
	installation{c: c, tool: findOC(t), dir: c.pluginDir}.wantDrains()
}
