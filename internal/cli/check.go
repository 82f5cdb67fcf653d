package cli

import (
	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/vmdrain/kubectl-vmdrain/internal/engine"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

func (a *app) newCheckCommand() *cobra.Command {
	values := newFlagValues(&a.options)
	cmd := &cobra.Command{
		Use:   "check [NODE... | -l SELECTOR]",
		Short: "Say whether each node could be drained on its own",
		Long: `Say whether each node could be drained on its own, and what blocks those that
could not. It changes nothing. It exits with 3 if any node is blocked.`,
		Example: a.examples(
			"Check the whole cluster, a week ahead of the window", "check",
			"Check the workers, given the flags that you will drain with",
			"check -l node-role.kubernetes.io/worker --delete-emptydir-data",
		),
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 && values.selector == nil {
				values.selector = labels.Everything()
			}
			nodes, err := values.parse(args)
			if err != nil {
				return err
			}
			values.dryRun.value = "client"
			return a.present(cmd.Context(), values, func(e engine.Engine) (*report.Report, error) {
				return e.Check(cmd.Context(), nodes, a.options)
			})
		},
	}
	values.addSelection()
	values.addFiles()
	values.addConsent()
	values.addTo(cmd.Flags())
	return cmd
}
