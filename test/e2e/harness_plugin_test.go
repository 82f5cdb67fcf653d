package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"sync"
)

// A plugin is one build of the binary under test. It is built when a test first needs it.
type plugin struct {
	// race builds it with the race detector.
	race bool

	once sync.Once
	dir  string
	err  error
}

// folder returns the folder that holds kubectl-vmdrain.
func (p *plugin) folder() (string, error) {
	p.once.Do(func() { p.err = p.build() })
	return p.dir, p.err
}

func (p *plugin) build() error {
	var err error
	p.dir, err = os.MkdirTemp("", "vmdrain-e2e-")
	if err != nil {
		return err
	}
	return goBuild(checkout+"/cmd/kubectl-vmdrain", p.dir, p.race)
}

func (p *plugin) remove() error { return os.RemoveAll(p.dir) }

// goBuild builds a main package into a folder, with or without the race detector.
func goBuild(pkg, dir string, race bool) error {
	// Leaving out the debugger's tables makes for a faster link. Stack traces do not need them.
	cmd := exec.Command("go", "build", "-ldflags=-w", fmt.Sprintf("-race=%t", race), "-o", dir, pkg)
	if race {
		cmd.Env = append(os.Environ(), "CGO_ENABLED=1")
	}
	output, err := cmd.CombinedOutput()
	if err != nil {
		return fmt.Errorf("building %s: %w\n%s", pkg, err, output)
	}
	return nil
}

// pluginFor returns the build of the plugin that a test is to use.
func pluginFor(test string) *plugin {
	if suite.raceScope.includes(test) {
		return suite.racePlugin
	}
	return suite.plugin
}
