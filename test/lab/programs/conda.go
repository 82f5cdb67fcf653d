package programs

import (
	"context"
	"fmt"
	"os/exec"
)

const condaEtcdVersion = "3.4.16"

func installFromCondaForge(ctx context.Context, micromamba, prefix string) error {
	output, err := exec.CommandContext(ctx, micromamba, "create", "--yes", "--quiet",
		"--prefix", prefix, "--override-channels", "-c", "conda-forge",
		"kubernetes-server="+kubernetesVersion, "kubernetes-client="+kubernetesVersion, "etcd="+condaEtcdVersion,
	).CombinedOutput()
	if err != nil {
		return fmt.Errorf("micromamba: %w\n%s", err, output)
	}
	return nil
}
