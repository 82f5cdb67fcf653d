package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/vmdrain/kubectl-vmdrain/internal/command"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine"
	"github.com/vmdrain/kubectl-vmdrain/internal/render"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// rollFlags holds the flags that only a roll has, and its commands.
type rollFlags struct {
	engine.RollOptions
	maintain, precheck, gate command.Command
}

func (a *app) newRollCommand() *cobra.Command {
	values := newFlagValues(&a.options)
	var roll rollFlags
	cmd := &cobra.Command{
		Use:   "roll (NODE... | -l SELECTOR) -- COMMAND [ARG...]",
		Short: "Drain, run a command and restore, through many nodes",
		Long: `Drain, run a command and restore, through many nodes. It checks the whole roll
first, and steers VMs to finished nodes. It has as many nodes out at once as
--max-unavailable, the room, the quorum and the PDBs allow.

The command is run directly, not by a shell, with VMDRAIN_NODE set. After it the
roll waits for the node to reboot, and for the cluster to be as healthy as
before. It stops at the first failure, unless --max-failures allows that.`,
		Example: a.examples(
			"See the schedule", "roll -l node-role.kubernetes.io/worker --max-unavailable=3 --dry-run",
			"Patch and reboot the workers; a second run skips the finished ones",
			"roll -l node-role.kubernetes.io/worker --id=march -- ./patch.sh",
			"Three at a time, and start none that would end after five",
			"roll -l pool=a --id=march --max-unavailable=3 --until=05:00 -- ./patch.sh",
		),
		RunE: func(cmd *cobra.Command, args []string) error {
			if dash := cmd.ArgsLenAtDash(); dash >= 0 {
				args, roll.maintain = args[:dash], args[dash:]
			}
			nodes, err := values.parse(args)
			if err := cmp.Or(err, roll.check(values.isDryRun())); err != nil {
				return err
			}
			return a.present(cmd.Context(), values, func(e engine.Engine) (*report.Report, error) {
				if values.isDryRun() {
					return e.PlanRoll(cmd.Context(), nodes, a.options, roll.RollOptions)
				}
				return e.Roll(cmd.Context(), nodes, a.options, roll.withCommands(a.display))
			})
		},
	}
	roll.add(values)
	values.addDryRun("Only print the schedule", "client")
	values.addFiles()
	values.addDrain()
	values.addTo(cmd.Flags())
	return cmd
}

func (r *rollFlags) add(values *flagValues) {
	flags := values.in(sectionRoll)
	flags.StringVar(&r.ID, "id", "",
		"Mark each node's progress with this `name`, so that a second run carries on from there")
	flags.Var(widthInto(&r.MaxUnavailable), "max-unavailable",
		"Have at most `N|N%` of the nodes out at once, from the cordon until they have settled (default 1)")
	flags.BoolVar(&r.InOrder, "in-order", false, "Take the nodes in the order in which they are named")
	flags.Var(deadlineInto(&r.Until), "until",
		"Start no node that would not be back by this `time`: 05:00 by the local clock, an RFC 3339 time, "+
			"or a duration such as 4h")
	flags.DurationVar(&r.RebootTime, "reboot-time", 0,
		"Expect a node's command and reboot to take this long, until one has been measured (default 10m, "+
			"or none with --no-reboot)")
	flags.BoolVar(&r.SkipBlocked, "skip-blocked", false, "Leave out the nodes that cannot be drained, and do the rest")
	flags.IntVar(&r.MaxFailures, "max-failures", 0,
		"Go on although `N` nodes have failed; they stay out, beyond --max-unavailable")
	flags.BoolVar(&r.NoReboot, "no-reboot", false, "Do not wait for the node to reboot after the command")
	flags.DurationVar(&r.SettleTimeout, "settle-timeout", engine.DefaultSettleTimeout,
		"Give up if a node has not come back and settled this long after the command, "+
			"or its precheck has not passed; 0 means never")
	flags.Var(parsed{set: func(value string) (err error) {
		r.gate, err = command.Parse(value)
		return err
	}}, "gate",
		"Once a node is back, repeat this `command` until it succeeds. It is split into words, and no shell runs it")
	flags.Var(commandInto(&r.precheck), "precheck",
		"Like --gate, but repeat this `command` before each node is touched, the first included")
}

// check fails now for what would otherwise fail with a node drained.
func (r *rollFlags) check(dryRun bool) error {
	if err := cmp.Or(notNegative("settle-timeout", r.SettleTimeout), notNegative("reboot-time", r.RebootTime),
		notNegative("max-failures", r.MaxFailures)); err != nil || dryRun {
		return err
	}
	if len(r.maintain) == 0 {
		return errors.New("give the command to run on each node after --")
	}
	for _, c := range []command.Command{r.maintain, r.precheck, r.gate} {
		if len(c) == 0 {
			continue
		}
		if err := c.Find(); err != nil {
			return err
		}
	}
	return nil
}

func (r *rollFlags) withCommands(display render.Display) engine.RollOptions {
	options := r.RollOptions
	options.SettleTimeout = zeroMeansNone(options.SettleTimeout)
	options.Maintain = shown(r.maintain, display)
	if len(r.precheck) > 0 {
		options.Precheck = r.precheck.Check
	}
	if len(r.gate) > 0 {
		options.Gate = r.gate.Check
	}
	return options
}

// shown runs a command with its output on the display.
func shown(c command.Command, display render.Display) func(context.Context, string) error {
	return func(ctx context.Context, node string) error {
		defer display.Lend()()
		return c.Run(ctx, node, func(line string) {
			display.Show(report.Event{
				Time:    time.Now(),
				Type:    report.EventOutput,
				Node:    node,
				Object:  report.Object{Kind: report.KindNode, Name: node},
				Message: line,
			})
		})
	}
}

func commandInto(target *command.Command) parsed {
	return parsed{set: func(value string) (err error) {
		*target, err = command.Parse(value)
		if err == nil && len(*target) == 0 {
			return errors.New("must be a command")
		}
		return err
	}}
}

func widthInto(target *intstr.IntOrString) parsed {
	return parsed{set: func(value string) error {
		*target = intstr.Parse(value)
		if _, err := engine.Width(*target, 1); err != nil || *target == intstr.FromInt32(0) {
			return errors.New("must be a number from 1, or a percentage from 1% to 100%")
		}
		return nil
	}}
}

func deadlineInto(target *time.Time) parsed {
	return parsed{set: func(value string) (err error) {
		*target, err = parseDeadline(value, time.Now())
		return err
	}}
}

// parseDeadline takes a clock time for its next coming, unless it has only lately passed:
// a roll that is started again at 05:10 must not run until tomorrow's 05:00.
func parseDeadline(value string, now time.Time) (time.Time, error) {
	const lately = 8 * time.Hour
	if clock, err := time.Parse("15:04", value); err == nil {
		for day := now.Day() - 1; ; day++ {
			if t := time.Date(now.Year(), now.Month(), day, clock.Hour(), clock.Minute(), 0, 0, now.Location()); now.Sub(t) < lately {
				return t, nil
			}
		}
	}
	if t, err := time.Parse(time.RFC3339, value); err == nil && !t.IsZero() {
		return t, nil
	}
	if d, err := time.ParseDuration(value); err == nil && d > 0 {
		return now.Add(d), nil
	}
	return time.Time{},
		fmt.Errorf("must be a clock time such as 05:00, a time such as %s, or a duration such as 4h",
			now.Truncate(time.Hour).Add(time.Hour).Format(time.RFC3339))
}
