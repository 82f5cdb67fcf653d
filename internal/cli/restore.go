package cli

import (
	"github.com/spf13/cobra"

	"github.com/vmdrain/kubectl-vmdrain/internal/engine"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

func (a *app) newRestoreCommand() *cobra.Command {
	values := newFlagValues(&a.options)
	var options plan.RestoreOptions
	cmd := &cobra.Command{
		Use:   "restore (NODE... | -l SELECTOR)",
		Short: "End a node's maintenance, or call it off",
		Long: `End a node's maintenance, or call it off. It closes PDBs, cancels migrations,
lifts the taint and the cordon, and starts the VMs that were stopped: all that a
drain did, and nothing else. It works from any machine, any number of times.`,
		Example: a.examples(
			"See what is outstanding", "restore n1 --dry-run",
			"Put the node back in service, and migrate its VMs home", "restore n1 --bring-back",
			"Call off a drain that is running on another machine", "restore n1 --take-over",
		),
		RunE: func(cmd *cobra.Command, args []string) error {
			nodes, err := values.parse(args)
			if err != nil {
				return err
			}
			return a.present(cmd.Context(), values, func(e engine.Engine) (*report.Report, error) {
				if values.isDryRun() {
					return e.PlanRestore(cmd.Context(), nodes, a.options, options)
				}
				return e.Restore(cmd.Context(), nodes, a.options, options)
			})
		},
	}
	values.in(sectionNode).BoolVar(&options.Uncordon, "uncordon", false, "Lift the cordon even if it is someone else's")
	values.in(sectionVMs).BoolVar(&options.BringBack, "bring-back", false,
		"Also migrate home the VMs that left; after an earlier restore, those that have not moved since")
	values.in(sectionNode).BoolVar(&options.TakeOver, "take-over", false,
		"Take the node from a live run, which stops with exit 4")
	values.addDryRun("Only show what is outstanding", "client")
	values.addSelection()
	values.addPace()
	values.addTo(cmd.Flags())
	return cmd
}
