package cli

import (
	"cmp"
	"errors"
	"slices"

	"github.com/spf13/cobra"

	"github.com/vmdrain/kubectl-vmdrain/internal/engine"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

func (a *app) newDrainCommand() *cobra.Command {
	values := newFlagValues(&a.options)
	var version bool
	cmd := &cobra.Command{
		Use:   "vmdrain (NODE... | -l SELECTOR)",
		Short: "Empty a node that runs KubeVirt virtual machines",
		Long: `Empty a node that runs KubeVirt virtual machines.

It looks first, and refuses a drain that cannot work. Then it cordons the node,
live-migrates its VMs, and evicts its pods, briefly opening only those PDBs that
can never be satisfied. It is safe to interrupt, to run again and to undo.

Exit codes: 0 safe to reboot, 1 error, 3 blocked with nothing changed,
4 incomplete, 5 something could not be put back.`,
		Example: a.examples(
			"See what a drain would do", "n1 --dry-run",
			"Drain a node, and put it back in service afterwards", "n1", "", "restore n1",
			"Let the VMs of one namespace be stopped if they cannot migrate", "n1 --stop-vm='dev/*'",
			"Save a plan, and later do no more harm than it names", "n1 --dry-run -o json > plan.json", "",
			"n1 --approved=plan.json",
			"Plan from a must-gather, with no cluster", "n1 -f must-gather/",
		),
		Args:                       cobra.ArbitraryArgs,
		SuggestionsMinimumDistance: 2,
		RunE: func(cmd *cobra.Command, args []string) error {
			if version {
				return a.printVersion(cmd.Context())
			}
			nodes, err := values.parse(args)
			if errors.Is(err, errNamesAndSelector) {
				err = a.withMeant(cmd, err)
			}
			if err := cmp.Or(err, checkDrain(cmd, args, values)); err != nil {
				return err
			}
			return a.present(cmd.Context(), values, func(e engine.Engine) (*report.Report, error) {
				run := e.Drain
				if values.dryRun.value == "server" {
					run = e.Rehearse
				} else if values.isDryRun() {
					run = e.Plan
				}
				r, err := run(cmd.Context(), nodes, a.options)
				return engine.Conclude(r, a.suggestCommand(cmd, err))
			})
		},
	}
	values.addDryRun("Only print the plan. The default, client, changes nothing; "+
		"server also checks the permissions and sends each request as a dry run", "client", "server")
	values.in(sectionGeneral).BoolVar(&version, "version", false, "Print the version")
	values.addFiles()
	values.addDrain()
	values.addTo(cmd.Flags())
	return cmd
}

// checkDrain catches the slips that would otherwise be taken for nodes' names.
func checkDrain(cmd *cobra.Command, args []string, values *flagValues) error {
	switch {
	case cmd.ArgsLenAtDash() > 0:
		return errors.New("only roll takes a command after --")
	case len(values.files) > 0 && cmd.Flags().Changed("dry-run") && values.dryRun.value == "none":
		return errors.New("-f can only plan, so it conflicts with --dry-run=none")
	case values.dryRun.value == "client" && slices.Contains(args, "server"):
		return errors.New("write --dry-run=server, with an equals sign; or node/server for a node of that name")
	}
	return nil
}
