package cli

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/vmdrain/kubectl-vmdrain/internal/plan/assistplan"
)

func (a *app) newAssistCommand() *cobra.Command {
	values := newFlagValues(&a.options)
	var choice assistplan.Options
	cmd := &cobra.Command{
		Use:   "assist [-l SELECTOR]",
		Short: "Drain beside the tools that reboot nodes, and restore after them",
		Long: `Drain beside the tools that reboot nodes, and restore after them. It runs until
it is stopped, and never cordons or uncordons a node.

Once the Machine Config Operator, kured, the SR-IOV operator or medik8s has
marked a node and cordoned it, it gets that tool past hopeless PDBs, and brings
back the VMs that the tool's evictions power off. When the node is uncordoned
and Ready, it restores it. The flags are those of a drain.`,
		Example: a.examples(
			"Stand by during an OpenShift update", "assist --force --delete-emptydir-data",
			"Help whatever cordons a worker, and let it stop the VMs that cannot move",
			"assist -l node-role.kubernetes.io/worker --on-cordon --unmovable=stop",
		),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			switch {
			case len(args) > 0:
				return errors.New("assist takes no names; choose its nodes with --selector, " +
					"such as -l kubernetes.io/hostname=" + args[0])
			case a.output.value != "":
				return errors.New("assist prints no report, so it has no -o; --log-format=json makes its log JSON")
			}
			if err := errors.Join(values.complete(), values.readApproved(a.Streams.In)); err != nil {
				return err
			}
			e, err := a.newEngine(nil)
			if err != nil {
				return err
			}
			// A live view would hide the history, which is what there is to see.
			a.options.OnEvent = a.newLog().Show
			choice.Selector = values.selector
			err = e.Assist(cmd.Context(), a.options, choice)
			_ = a.awaitReader(cmd.Context(), a.stderr.flush) // A log that nobody reads is no failure.
			return err
		},
	}
	values.in(sectionNode).BoolVar(&choice.OnCordon, "on-cordon", false,
		"Take any cordon that is not vmdrain's own for the start of another tool's drain")
	values.addDrain()
	values.addTo(cmd.Flags())
	return cmd
}
