// Command lab runs the test cluster by hand.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/vmdrain/kubectl-vmdrain/test/lab/programs"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	err := newRootCommand().ExecuteContext(ctx)
	stop()
	if err != nil {
		os.Exit(1)
	}
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:               "lab",
		Short:             "Run a Kubernetes control plane on loopback, with stand-ins for the kubelet and KubeVirt",
		SilenceUsage:      true,
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},
	}
	root.AddCommand(
		newClusterCommand("up", "Keep a populated three-node cluster running until Ctrl-C", up),
		newClusterCommand("demo", "Plan and then drain one node of a fresh cluster", demo),
		&cobra.Command{
			Use:   "install",
			Short: "Install etcd and Kubernetes if need be, and print their folder",
			Args:  cobra.NoArgs,
			RunE: func(cmd *cobra.Command, _ []string) error {
				dir, err := programs.Find(cmd.Context(), cmd.ErrOrStderr())
				if err == nil {
					fmt.Println(dir)
				}
				return err
			},
		},
	)
	return root
}
