package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"runtime/debug"
	"slices"
	"sync"
)

// A plugin is the binary under test, built when a test first needs it.
type plugin struct {
	once sync.Once
	dir  string
	err  error
}

// folder returns the folder that holds kubectl-vmdrain.
func (p *plugin) folder() (string, error) {
	p.once.Do(func() {
		p.dir, p.err = os.MkdirTemp("", "vmdrain-e2e-")
		if p.err != nil {
			return
		}
		args := []string{"build", "-o", p.dir}
		if info, ok := debug.ReadBuildInfo(); ok &&
			slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
			args = append(args, "-race")
		}
		if output, err := exec.Command("go", append(args, "../../cmd/kubectl-vmdrain")...).CombinedOutput(); err != nil {
			p.err = fmt.Errorf("building the plugin: %w\n%s", err, output)
		}
	})
	return p.dir, p.err
}

func (p *plugin) remove() error { return os.RemoveAll(p.dir) }
