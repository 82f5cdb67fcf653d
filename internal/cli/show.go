package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/vmdrain/kubectl-vmdrain/internal/engine"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
)

func (a *app) newShowCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "show FILE",
		Short: "Print a saved report in another form",
		Long: `Print a report that was saved with -o json or -o yaml, in any form. If FILE
is -, it reads stdin.

It needs no cluster, and exits with 0 whatever the report says.`,
		Example: a.examples(
			helpExample{"Save a plan", "n1 --dry-run -o json > plan.json"},
			helpExample{"Make the page for a change ticket from it", "show plan.json -o html > plan.html"},
		),
		ValidArgsFunction: cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault),
		RunE:              func(cmd *cobra.Command, args []string) error { return a.show(cmd.Context(), args) },
	}
	setCommonFlags(cmd, `
  -o, --output=FORMAT  Print the report as json, yaml, wide, csv or html`)
	values := a.newFlagValues()
	values.hideClusterFlags()
	values.addTo(cmd)
	return cmd
}

func (a *app) show(ctx context.Context, args []string) error {
	if len(args) != 1 || isBlank(args[0]) {
		return fmt.Errorf("name one saved report, as in: %s show plan.json", a.name())
	}
	r, err := engine.ReadReport(args[0], a.Streams.In)
	if err != nil {
		return err
	}
	// This command line is not the one that made the report.
	a.invocation = remedy.Invocation{OC: a.invocation.OC, Connection: a.invocation.Connection, DryRun: r.DryRun}
	if err := a.printReport(ctx, r); err != nil {
		return err
	}
	a.printVerdict(ctx, r)
	return nil
}
