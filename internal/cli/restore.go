package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/vmdrain/kubectl-vmdrain/internal/engine"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

func (a *app) newRestoreCommand() *cobra.Command {
	values := a.newFlagValues()
	var options plan.RestoreOptions
	var all bool
	cmd := &cobra.Command{
		Use:   "restore (NODE... | -l SELECTOR | --all)",
		Short: "Put a node back in service, or call its drain off",
		Long: `Put a node back in service after its maintenance, or call its drain off.

It undoes all that a drain did, and nothing else: it uncordons the node, starts
the VMs that were stopped, cancels migrations, and puts PodDisruptionBudgets
back. VMs that have moved stay where they are, unless you give --bring-back.
You can run it from any machine, any number of times.`,
		Example: a.examples(
			helpExample{"See what there is to undo", "restore n1 --dry-run"},
			helpExample{"Put the node back in service, and migrate its VMs back to it", "restore n1 --bring-back"},
			helpExample{"Call off a drain that is running on another machine", "restore n1 --take-over"},
			helpExample{"After a shutdown, put every node back and start the VMs in order", "restore --all"},
		),
		RunE: func(cmd *cobra.Command, args []string) error {
			if all {
				return a.restoreAll(cmd.Context(), args, values, options)
			}
			nodes, err := values.parse(args)
			if err != nil {
				return err
			}
			return a.runAndReport(cmd.Context(), values, func(e engine.Engine) (*report.Report, error) {
				if values.isDryRun() {
					return e.PlanRestore(cmd.Context(), nodes, a.options, options)
				}
				return e.Restore(cmd.Context(), nodes, a.options, options)
			})
		},
	}
	setCommonFlags(cmd, `
  --dry-run                Show what there is to undo, and change nothing
  -l, --selector=SELECTOR  Choose the nodes by label
  --all                    Choose every node that vmdrain has taken out
  --bring-back             Also migrate the VMs that left back to the node
  --uncordon               Uncordon the node even if someone else cordoned it
  --take-over              Stop a drain that is still running, and undo it
  -o, --output=FORMAT      Print the report as json, yaml, wide, csv or html`)
	values.in(sectionNode).BoolVar(&all, "all", false,
		"Restore every node that has an undo record, except those that were out before a shutdown, "+
			"and wait for a control plane that is still starting")
	values.in(sectionNode).BoolVar(&options.Uncordon, "uncordon", false, "Lift the cordon even if it is someone else's")
	values.in(sectionVMs).BoolVar(&options.BringBack, "bring-back", false,
		"Also migrate home the VMs that left; after an earlier restore, those that have not moved since")
	values.in(sectionNode).BoolVar(&options.TakeOver, "take-over", false,
		"Take the node from a live run, which stops with exit 4")
	values.addDryRun("Only show what there is to undo", "client")
	values.addSelection()
	values.addMigrationLimits()
	values.addTo(cmd)
	return cmd
}

func (a *app) restoreAll(ctx context.Context, args []string, values *flagValues, options plan.RestoreOptions) error {
	if len(args) > 0 || values.selector != nil {
		return errors.New("--all chooses the nodes itself, so name none and give no --selector")
	}
	if err := values.complete(); err != nil {
		return err
	}
	a.unthrottled = true
	return a.runAndReport(ctx, values, func(e engine.Engine) (*report.Report, error) {
		if values.isDryRun() {
			return e.PlanRestoreAll(ctx, a.options, options)
		}
		return e.RestoreAll(ctx, a.options, options)
	})
}
