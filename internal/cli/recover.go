package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/vmdrain/kubectl-vmdrain/internal/command"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// recoverFlags holds the flags that only recover has.
type recoverFlags struct {
	poweredOff bool
	fence      command.Command
}

func (a *app) newRecoverCommand() *cobra.Command {
	values := a.newFlagValues()
	var flags recoverFlags
	cmd := &cobra.Command{
		Use:   "recover NODE",
		Short: "Start a dead node's VMs elsewhere",
		Long: `Start a dead node's VMs elsewhere.

A node that is not Ready may still run its guests, and two copies of a VM
destroy its disk. So the node has to be off: say so with --powered-off, or have
--fence power it off. With neither, this only prints the plan. A node that shows
a sign of life is always refused.

It adds the out-of-service taint, and starts the VMs that KubeVirt will not.
Once the node has booted again, run restore to remove the taint.`,
		Example: a.examples(
			helpExample{"See which VMs would come back, and where", "recover n1"},
			helpExample{"You have seen that the node is off", "recover n1 --powered-off"},
			helpExample{"Power it off first; the script gets $VMDRAIN_NODE", "recover n1 --fence=./power-off.sh"},
		),
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.recoverNode(cmd.Context(), args, values, flags)
		},
	}
	setCommonFlags(cmd, `
  --powered-off        Confirm that the node is powered off, and stays off
  --fence=COMMAND      Run this command to power the node off
  --dry-run            Print the plan, and change nothing
  -o, --output=FORMAT  Print the report as json, yaml, wide, csv or html`)
	values.in(sectionNode).BoolVar(&flags.poweredOff, "powered-off", false,
		"Confirm that the node is powered off, and stays off")
	values.in(sectionNode).Var(commandInto(&flags.fence), "fence",
		"Run this `command`, which must power the node off and exit 0. It is split into words, and no shell runs it")
	values.addDryRun("Only print the plan", "client")
	values.addStallTimeout()
	values.addTo(cmd)
	return cmd
}

func (a *app) recoverNode(ctx context.Context, args []string, values *flagValues, flags recoverFlags) error {
	if len(args) == 0 {
		return errors.New("name the dead node; see --help")
	}
	nodes, err := values.parse(args)
	if err != nil {
		return err
	}
	if len(nodes.Names) > 1 {
		return errors.New("recover takes one node; make sure that each is off, and run it once for each")
	}
	if err := findPrograms(flags.fence); err != nil {
		return err
	}
	return a.runAndReport(ctx, values, func(e engine.Engine) (*report.Report, error) {
		options := engine.RecoverOptions{PoweredOff: flags.poweredOff}
		if len(flags.fence) > 0 {
			options.Fence = runOnDisplay(flags.fence, a.display)
		}
		if values.isDryRun() {
			return e.PlanRecover(ctx, nodes.Names[0], a.options, options)
		}
		return e.Recover(ctx, nodes.Names[0], a.options, options)
	})
}
