package cli

import (
	"cmp"
	"time"

	"github.com/kballard/go-shellquote"
	"github.com/spf13/cobra"

	"github.com/vmdrain/kubectl-vmdrain/internal/engine"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

func (a *app) newRollCommand() *cobra.Command {
	values := newFlagValues(&a.options)
	var options engine.RollOptions
	cmd := &cobra.Command{
		Use:   "roll (NODE... | -l SELECTOR) -- COMMAND [ARG...]",
		Short: "Drain, run a command and restore, node after node",
		Long: `Drain, run a command and restore, node after node. It checks the whole roll
first, takes the emptiest node first, and steers VMs to finished nodes.

The command is run directly, not by a shell, with VMDRAIN_NODE set. After it the
roll waits for the node to reboot, and for the cluster to be as healthy as
before. It stops at the first failure.`,
		Example: a.examples(
			"See the order and the moves", "roll -l node-role.kubernetes.io/worker --dry-run",
			"Patch and reboot the workers; a second run skips the finished ones", "roll -l node-role.kubernetes.io/worker --id=march -- ./patch.sh",
		),
		RunE: func(cmd *cobra.Command, args []string) error {
			if dash := cmd.ArgsLenAtDash(); dash >= 0 {
				args, options.Command = args[:dash], args[dash:]
			}
			nodes, err := values.parse(args)
			options.DryRun = values.isDryRun()
			if err := cmp.Or(err, options.Check()); err != nil {
				return err
			}
			return a.present(cmd.Context(), values, func(e engine.Engine) (*report.Report, error) {
				return e.Roll(cmd.Context(), nodes, a.options, options)
			})
		},
	}
	roll := values.in(sectionRoll)
	roll.StringVar(&options.ID, "id", "", "Mark each node's progress with this `name`, so that a second run carries on from there")
	roll.BoolVar(&options.NoReboot, "no-reboot", false, "Do not wait for the node to reboot after the command")
	roll.DurationVar(&options.SettleTimeout, "settle-timeout", time.Hour, "Give up if a node has not come back and settled this long after the command; 0 means never")
	roll.Var(parsed{set: func(value string) (err error) {
		options.Gate, err = shellquote.Split(value)
		return err
	}}, "gate", "Before the next node, repeat this `command` until it succeeds. It is split into words, and no shell runs it")
	values.addDryRun("Only print the order and the moves", "client")
	values.addDrain()
	values.addTo(cmd.Flags())
	return cmd
}
