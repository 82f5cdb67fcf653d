package cli

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/vmdrain/kubectl-vmdrain/internal/command"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

func (a *app) newRecoverCommand() *cobra.Command {
	values := newFlagValues(&a.options)
	var choice engine.RecoverOptions
	var fence command.Command
	cmd := &cobra.Command{
		Use:   "recover NODE",
		Short: "Start a dead node's VMs elsewhere",
		Long: `Start a dead node's VMs elsewhere. A node that is not Ready may still run its
guests, and two copies of a VM destroy its disk. So the node has to be off:
say so with --powered-off, or have --fence power it off. With neither, this
prints the plan. A node that shows a sign of life is always refused.

It adds the out-of-service taint, and starts the VMs that KubeVirt will not.
Once the node has booted again, restore removes the taint.`,
		Example: a.examples(
			"See which VMs would come back, and where", "recover n1",
			"You have seen that it is off", "recover n1 --powered-off",
			"Power it off first; the command gets VMDRAIN_NODE", "recover n1 --fence=./power-off.sh",
		),
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return errors.New("name the dead node; see --help")
			}
			nodes, err := values.parse(args)
			switch {
			case err != nil:
				return err
			case len(nodes.Names) > 1:
				return errors.New("recover takes one node, since each has to be known to be off")
			case len(fence) > 0:
				if err := fence.Find(); err != nil {
					return err
				}
			}
			return a.present(cmd.Context(), values, func(e engine.Engine) (*report.Report, error) {
				if len(fence) > 0 {
					choice.Fence = shown(fence, a.display)
				}
				if values.isDryRun() {
					return e.PlanRecover(cmd.Context(), nodes.Names[0], a.options, choice)
				}
				return e.Recover(cmd.Context(), nodes.Names[0], a.options, choice)
			})
		},
	}
	values.in(sectionNode).BoolVar(&choice.PoweredOff, "powered-off", false,
		"Give your word that the node is powered off, and stays so")
	values.in(sectionNode).Var(commandInto(&fence), "fence",
		"Run this `command`, which must power the node off and exit 0. It is split into words, and no shell runs it")
	values.addDryRun("Only print the plan", "client")
	values.addStallTimeout()
	values.addTo(cmd.Flags())
	return cmd
}
