package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/vmdrain/kubectl-vmdrain/internal/plan/assistplan"
)

func (a *app) newAssistCommand() *cobra.Command {
	values := a.newFlagValues()
	var options assistplan.Options
	cmd := &cobra.Command{
		Use:   "assist [-l SELECTOR]",
		Short: "Help an updater, such as kured, to drain the nodes that it reboots",
		Long: `Help an updater to drain the nodes that it reboots. It knows the Machine Config
Operator, kured, Talos, Karpenter, the SR-IOV operator and medik8s.

Once one of them takes a node, assist holds the VMs that an eviction would harm,
with a PodDisruptionBudget for each. When the updater begins its drain, assist
moves the VMs, opens the budgets that could never allow an eviction, and starts
the VMs that the updater powers off. When the node is back, assist restores it.

It runs until you stop it, and never cordons or uncordons a node itself. VMs
that it has yet to move stay held until it runs again, or you restore the node.`,
		Example: a.examples(
			helpExample{"Keep it running during an OpenShift update", "assist --force --delete-emptydir-data"},
			helpExample{
				"Help any tool that cordons these nodes, and stop VMs that cannot move",
				"assist -l pool=a --on-cordon --unmovable=stop",
			},
		),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.assist(cmd.Context(), args, values, options)
		},
	}
	setCommonFlags(cmd, `
  -l, --selector=SELECTOR  Help only with the nodes that have these labels
  --on-cordon              Also help with a node that any other tool cordons
  --unmovable=restart      Let a VM that cannot move be rebooted elsewhere;
                           with =stop, let it be off until the node is back
  --delete-emptydir-data   Also evict pods that have an emptyDir, and lose it
  --force                  Also evict pods that have no controller
  --log-format=json        Log each event as a line of JSON`)
	values.in(sectionNode).BoolVar(&options.OnCordon, "on-cordon", false,
		"Take any cordon that is not vmdrain's own for the start of another tool's drain")
	values.addDrain()
	values.hide(sectionGeneral, "output")
	values.hide(sectionNode, "cordon", "failover", "restore-on-failure")
	values.addTo(cmd)
	return cmd
}

func (a *app) assist(ctx context.Context, args []string, values *flagValues, options assistplan.Options) error {
	if len(args) > 0 {
		return errors.New("assist takes no names; choose its nodes with --selector, " +
			"such as -l kubernetes.io/hostname=" + args[0])
	}
	if a.output.value != "" {
		return errors.New("assist prints no report, so it has no -o; --log-format=json makes its log JSON")
	}
	if err := values.complete(); err != nil {
		return err
	}
	if err := values.readApproved(a.Streams.In); err != nil {
		return err
	}
	e, err := a.newEngine(nil)
	if err != nil {
		return err
	}
	// A live view would hide the history, which is what there is to see.
	a.options.OnEvent = a.newLog().Show
	options.Selector = values.selector
	err = e.Assist(ctx, a.options, options)
	a.flushStderr(ctx)
	return err
}
