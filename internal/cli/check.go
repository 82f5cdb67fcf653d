package cli

import (
	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/vmdrain/kubectl-vmdrain/internal/engine"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

func (a *app) newCheckCommand() *cobra.Command {
	values := a.newFlagValues()
	cmd := &cobra.Command{
		Use:   "check [NODE... | -l SELECTOR]",
		Short: "Say whether each node could be drained on its own",
		Long: `Say whether each node could be drained on its own, and what blocks those that
could not. With no node named, it checks them all.

It changes nothing, and exits with 3 if any node is blocked.`,
		Example: a.examples(
			helpExample{"Check the whole cluster, well ahead of the maintenance", "check"},
			helpExample{
				"Check the workers, with the flags that you will drain them with",
				"check -l node-role.kubernetes.io/worker --delete-emptydir-data",
			},
			helpExample{"Check a cluster that you cannot reach, from its must-gather", "check -f must-gather/"},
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
			return a.runAndReport(cmd.Context(), values, func(e engine.Engine) (*report.Report, error) {
				return e.Check(cmd.Context(), nodes, a.options)
			})
		},
	}
	setCommonFlags(cmd, `
  -l, --selector=SELECTOR  Choose the nodes by label
  --unmovable=restart      Assume that a VM that cannot move may be rebooted
                           elsewhere; with =stop, that it may be stopped
  --delete-emptydir-data   Assume that pods with an emptyDir may be evicted
  --force                  Assume that pods with no controller may be evicted
  -f, --filename=PATH      Check saved objects instead of a cluster
  -o, --output=FORMAT      Print the report as json, yaml, wide, csv or html, or
                           as metrics with prometheus`)
	values.offerOutputs("the report", a.output.allowed...)
	values.explainOutputs(reportOutputsHelp, metricsOutputHelp)
	values.describeTimeout("Give up if reading the cluster and planning take this long; 0 means never")
	values.addSelection()
	values.addFiles()
	values.addPlanning()
	values.addTo(cmd)
	return cmd
}
