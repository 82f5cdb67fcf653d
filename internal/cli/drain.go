package cli

import (
	"errors"
	"slices"

	"github.com/spf13/cobra"

	"github.com/vmdrain/kubectl-vmdrain/internal/engine"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

func (a *app) newDrainCommand() *cobra.Command {
	values := a.newFlagValues()
	var version bool
	cmd := &cobra.Command{
		Use:   "vmdrain (NODE... | -l SELECTOR)",
		Short: "Empty a node that runs KubeVirt virtual machines",
		Long: `Empty a node that runs KubeVirt virtual machines, so that it can be rebooted.

It checks first. If the drain cannot work, it changes nothing and says what to
do. Otherwise it cordons the node, live-migrates its VMs and evicts its pods.
If a PodDisruptionBudget could never allow an eviction, it opens it briefly.
You can interrupt it, run it again, or undo it with restore.

Exit codes: 0 safe to reboot, 1 error, 3 blocked with nothing changed,
4 incomplete, 5 something could not be put back.`,
		Example: a.examples(
			helpExample{"See what a drain of the node n1 would do", "n1 --dry-run"},
			helpExample{"Drain it", "n1"},
			helpExample{"After the maintenance, put it back in service", "restore n1"},
		),
		Args:                       cobra.ArbitraryArgs,
		SuggestionsMinimumDistance: 2,
		RunE: func(cmd *cobra.Command, args []string) error {
			if version {
				return a.printVersion(cmd.Context())
			}
			return a.drain(cmd, args, values)
		},
	}
	setCommonFlags(cmd, `
  --dry-run                Print the plan, and change nothing
  -l, --selector=SELECTOR  Choose the nodes by label
  --make-room              Migrate other VMs away if a VM has no room
  --restart-vm=NS/NAME     Let this VM be rebooted elsewhere if it cannot move
  --stop-vm=NS/NAME        Let this VM be off until restore if it cannot move
  --unmovable=restart      Let any VM that cannot move be rebooted elsewhere;
                           with =stop, let it be off until restore
  --delete-emptydir-data   Also evict pods that have an emptyDir, and lose it
  --force                  Also evict pods that have no controller
  --timeout=DURATION       Give up on a node after this long, such as 30m
  -f, --filename=PATH      Plan from saved objects, such as a must-gather
  -o, --output=FORMAT      Print the report as json, yaml, wide, csv or html`)
	values.addDryRun("Only print the plan. The default, client, changes nothing; "+
		"server also checks the permissions and sends each request as a dry run", "client", "server")
	values.in(sectionGeneral).BoolVar(&version, "version", false, "Print the version")
	values.addFiles()
	values.addDrain()
	values.addTo(cmd)
	return cmd
}

func (a *app) drain(cmd *cobra.Command, args []string, values *flagValues) error {
	nodes, err := values.parse(args)
	if errors.Is(err, errNamesAndSelector) {
		return a.suggestEquivalent(cmd, err)
	}
	if err != nil {
		return err
	}
	if err := checkDrainUsage(cmd, args, values); err != nil {
		return err
	}
	return a.runAndReport(cmd.Context(), values, func(e engine.Engine) (*report.Report, error) {
		run := e.Drain
		if values.dryRun.value == "server" {
			run = e.ServerDryRun
		} else if values.isDryRun() {
			run = e.Plan
		}
		r, err := run(cmd.Context(), nodes, a.options)
		return engine.Conclude(r, a.suggestCommand(cmd, err))
	})
}

// checkDrainUsage catches flags that conflict, and words that would be taken for the names of nodes by mistake.
func checkDrainUsage(cmd *cobra.Command, args []string, values *flagValues) error {
	refusesDryRun := cmd.Flags().Changed("dry-run") && values.dryRun.value == "none"
	switch {
	case cmd.ArgsLenAtDash() > 0:
		return errors.New("only roll takes a command after --")
	case len(values.files) > 0 && refusesDryRun:
		return errors.New("-f can only plan, so it conflicts with --dry-run=none")
	case values.dryRun.value == "client" && slices.Contains(args, "server"):
		return errors.New("write --dry-run=server, with an equals sign; or node/server for a node of that name")
	}
	return nil
}
