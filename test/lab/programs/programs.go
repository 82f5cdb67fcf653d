// Package programs finds, or installs, the Kubernetes programs that the lab runs.
package programs

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
)

// EnvDir is the environment variable that names a folder holding the programs.
const EnvDir = "VMDRAIN_LAB_BIN"

// The names of the programs in the folder.
const (
	Etcd              = "etcd"
	APIServer         = "kube-apiserver"
	ControllerManager = "kube-controller-manager"
	Scheduler         = "kube-scheduler"
	Kubectl           = "kubectl"
)

const kubernetesVersion = "1.34.3"

func kubernetesPrograms() []string {
	return []string{APIServer, ControllerManager, Scheduler, Kubectl}
}

// An installer puts all the programs into prefix/bin.
type installer func(ctx context.Context, prefix string) error

// Find returns the folder that holds the programs: the one that EnvDir names,
// or else one in the user's cache, which it fills on first use. It reports an
// installation on progress, and is safe to call from several processes at once.
func Find(ctx context.Context, progress io.Writer) (string, error) {
	if dir := os.Getenv(EnvDir); dir != "" {
		if err := check(dir); err != nil {
			return "", fmt.Errorf("%s: %w", EnvDir, err)
		}
		return filepath.Abs(dir)
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", fmt.Errorf("no cache folder, so set %s: %w", EnvDir, err)
	}
	prefix := filepath.Join(cache, "vmdrain",
		fmt.Sprintf("kubernetes-%s-%s-%s", kubernetesVersion, runtime.GOOS, runtime.GOARCH))
	return ensure(ctx, prefix, func(ctx context.Context, prefix string) error {
		_, _ = fmt.Fprintf(progress, "Installing etcd and Kubernetes %s into %s\n", kubernetesVersion, prefix)
		if micromamba, err := exec.LookPath("micromamba"); err == nil {
			return installFromCondaForge(ctx, micromamba, prefix)
		}
		return upstreamReleases().install(ctx, prefix)
	})
}

// ensure installs into prefix unless an earlier installation finished there.
func ensure(ctx context.Context, prefix string, install installer) (string, error) {
	if err := os.MkdirAll(filepath.Dir(prefix), 0o750); err != nil {
		return "", err
	}
	unlock, err := lock(ctx, prefix+".lock")
	if err != nil {
		return "", err
	}
	defer unlock()

	// A conda environment cannot be moved into place, so a marker, written
	// last, tells a finished installation from an interrupted one.
	bin := filepath.Join(prefix, "bin")
	marker := filepath.Join(prefix, "installed")
	if _, err := os.Stat(marker); err == nil && check(bin) == nil {
		return bin, nil
	}
	if err := os.RemoveAll(prefix); err != nil {
		return "", err
	}
	if err := install(ctx, prefix); err != nil {
		return "", fmt.Errorf("installing the lab's programs (or set %s to a folder that has them): %w", EnvDir, err)
	}
	if err := check(bin); err != nil {
		return "", err
	}
	return bin, os.WriteFile(marker, nil, 0o600)
}

func check(dir string) error {
	for _, name := range append(kubernetesPrograms(), Etcd) {
		if _, err := exec.LookPath(filepath.Clean(dir) + string(filepath.Separator) + name); err != nil {
			return fmt.Errorf("%s has no program %s: %w", dir, name, err)
		}
	}
	return nil
}
