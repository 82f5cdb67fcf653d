package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/vmdrain/kubectl-vmdrain/test/lab"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/virt"
)

// newClusterCommand makes a command that starts a populated lab, uses it and stops it.
func newClusterCommand(
	name, summary string, use func(ctx context.Context, l *lab.Lab, scene scene, pluginDir string) error,
) *cobra.Command {
	cmd := &cobra.Command{Use: name, Short: summary, Args: cobra.NoArgs}
	pluginDir := cmd.Flags().String("plugin-dir", "bin", "the folder that holds kubectl-vmdrain")
	legacy := cmd.Flags().Bool("legacy", false, "behave as KubeVirt 1.4 does")
	moreVMs := cmd.Flags().Uint("more-vms", 0, "add this many small VMs to those on n1")
	sceneName := cmd.Flags().String("scene", "small",
		"what runs in it: small, or window for the manual's walk through a window")
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		ctx := cmd.Context()
		scene, found := scenes()[*sceneName]
		if !found {
			return fmt.Errorf("there is no scene %q", *sceneName)
		}
		dir, err := filepath.Abs(*pluginDir)
		if err != nil {
			return err
		}
		var options lab.Options
		if *legacy {
			options.Profile = virt.Legacy
		}
		fmt.Fprintln(os.Stderr,
			"Starting the lab. Kubernetes is real; the nodes and KubeVirt are stand-ins, and a migration is a timer.")
		l, err := lab.Start(ctx, options)
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, l.Stop()) }()
		var desktops []metav1.Object
		for i := range *moreVMs {
			desktops = append(desktops, vm(fmt.Sprintf("desktop-%03d", i), 1))
		}
		if err := scene.populate(ctx, l); err != nil {
			return err
		}
		if err := l.AddOn(ctx, "n1", desktops...); err != nil {
			return err
		}
		return use(ctx, l, scene, dir)
	}
	return cmd
}
