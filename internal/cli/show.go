package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/vmdrain/kubectl-vmdrain/internal/engine"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
)

func (a *app) newShowCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "show FILE",
		Short: "Print a saved report in another form",
		Long: `Print a report that was saved with -o json or -o yaml, in any form. It needs no
cluster, and exits with 0 whatever the report says. The FILE - is stdin.`,
		Example: a.examples("Make the page for a change ticket", "show plan.json -o html > plan.html"),
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 {
				return fmt.Errorf("name one saved report, as in: %s show plan.json", a.name())
			}
			return nil
		},
		ValidArgsFunction: cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault),
		RunE: func(cmd *cobra.Command, args []string) error {
			r, err := engine.ReadReport(args[0], a.Streams.In)
			if err != nil {
				return err
			}
			// This command line is not the one that made the report.
			a.invocation = remedy.Invocation{OC: a.invocation.OC, Connection: a.invocation.Connection, Plan: r.DryRun}
			return a.printReport(cmd.Context(), r)
		},
	}
}
