package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/vmdrain/kubectl-vmdrain/test/lab"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/process"
)

func demo(ctx context.Context, l *lab.Lab, _ scene, pluginDir string) error {
	if _, err := exec.LookPath(filepath.Join(pluginDir, "kubectl-vmdrain")); err != nil {
		return fmt.Errorf("build the plugin first, or set --plugin-dir: %w", err)
	}
	for _, line := range []string{"get vmi", "vmdrain n1 --dry-run", "vmdrain n1", "get vmi"} {
		fmt.Printf("\n$ kubectl %s\n", line)
		cmd := exec.CommandContext(ctx, l.Kubectl(), strings.Fields(line)...)
		cmd.Env = l.Environment(l.Tester().Kubeconfig, pluginDir)
		cmd.Stdout = os.Stdout
		cmd.Stderr = os.Stderr
		cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }
		kubectl, err := process.Start(cmd)
		if err != nil {
			return err
		}
		if err := kubectl.Wait(); err != nil {
			return fmt.Errorf("kubectl %s: %w", line, err)
		}
	}
	return nil
}
