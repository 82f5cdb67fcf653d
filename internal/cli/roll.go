package cli

import (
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
	pause                    bool
}

func (a *app) newRollCommand() *cobra.Command {
	values := a.newFlagValues()
	var roll rollFlags
	cmd := &cobra.Command{
		Use:   "roll (NODE... | -l SELECTOR) -- COMMAND [ARG...]",
		Short: "Take many nodes through a drain, your own command and a restore",
		Long: `Take many nodes through their maintenance. It drains each node, runs your
command, waits until the node has rebooted and the cluster is as healthy as
before, and puts the node back in service.

It checks the whole roll first, and moves VMs to finished nodes where it can.
It stops at the first failure, unless --max-failures allows that, and at Ctrl-C
or --pause. It then still finishes the nodes whose command has begun.

Your command is run directly, not by a shell. It finds the node's name in
$VMDRAIN_NODE, and should patch the node and reboot it.`,
		Example: a.examples(
			helpExample{"See the schedule for every node", "roll -l kubernetes.io/hostname --dry-run"},
			helpExample{
				"Patch and reboot these nodes; a second run skips the finished ones",
				"roll -l pool=a --id=march -- ./patch.sh",
			},
			helpExample{
				"Three at a time, and start none that would end after five o'clock",
				"roll -l pool=a --max-unavailable=3 --until=05:00 -- ./patch.sh",
			},
		),
		RunE: func(cmd *cobra.Command, args []string) error { return a.roll(cmd, args, values, roll) },
	}
	setCommonFlags(cmd, `
  --dry-run                Print the schedule, and change nothing
  -l, --selector=SELECTOR  Choose the nodes by label
  --id=NAME                Name the roll, so that a second run carries on
  --pause                  Stop the live roll with this --id, from any machine
  --max-unavailable=N      Have up to N nodes out at once (default 1)
  --until=TIME             Start no node that would not be back by this time
  --no-reboot              Do not wait for a reboot after the command
  --gate=COMMAND           Once a node is back, wait until this command succeeds
  --skip-blocked           Leave out the nodes that cannot be drained
  --unmovable=restart      Let a VM that cannot move be rebooted elsewhere;
                           with =stop, let it be off until its node is back
  --delete-emptydir-data   Also evict pods that have an emptyDir, and lose it
  -o, --output=FORMAT      Print the report as json, yaml, wide, csv or html`)
	roll.add(values)
	values.addDryRun("Only print the schedule", "client")
	values.addFiles()
	values.addDrain()
	values.describeTimeout("Give up on a node after this long, not counting the command and the waits after it; " +
		"0 means never")
	values.addTo(cmd)
	return cmd
}

func (a *app) roll(cmd *cobra.Command, args []string, values *flagValues, roll rollFlags) error {
	if roll.pause {
		return a.pauseRoll(cmd.Context(), roll.ID, args, values)
	}
	if dash := cmd.ArgsLenAtDash(); dash >= 0 {
		roll.maintain = args[dash:]
		args = args[:dash]
	}
	nodes, err := values.parse(args)
	if err != nil {
		return err
	}
	if err := roll.check(values.isDryRun()); err != nil {
		return err
	}
	return a.runAndReport(cmd.Context(), values, func(e engine.Engine) (*report.Report, error) {
		if values.isDryRun() {
			return e.PlanRoll(cmd.Context(), nodes, a.options, roll.RollOptions)
		}
		return a.rollUntilCtrlC(cmd.Context(), e, nodes, roll.withCommands(a.display))
	})
}

func (r *rollFlags) add(values *flagValues) {
	flags := values.in(sectionRoll)
	flags.StringVar(&r.ID, "id", "",
		"Mark each node's progress with this `name`, so that a second run carries on from there")
	flags.BoolVar(&r.pause, "pause", false,
		"Stop the live roll with this --id, as its first Ctrl-C would; give no nodes and no command")
	flags.Var(maxUnavailableInto(&r.MaxUnavailable), "max-unavailable",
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
	flags.BoolVar(&r.BringBack, "bring-back", false,
		"At the end, migrate each VM back to the node on which it ran before the roll")
	flags.BoolVar(&r.NoReboot, "no-reboot", false, "Do not wait for the node to reboot after the command")
	flags.DurationVar(&r.SettleTimeout, "settle-timeout", engine.DefaultSettleTimeout,
		"Give up if a node has not come back and settled this long after the command, "+
			"or its precheck has not passed; 0 means never")
	flags.Var(commandInto(&r.gate), "gate",
		"Once a node is back, repeat this `command` until it succeeds. It is split into words, and no shell runs it")
	flags.Var(commandInto(&r.precheck), "precheck",
		"Like --gate, but repeat this `command` before each node is touched, the first included")
}

// check fails now for what would otherwise fail with a node drained.
func (r *rollFlags) check(dryRun bool) error {
	err := firstError(
		notNegative("settle-timeout", r.SettleTimeout),
		notNegative("reboot-time", r.RebootTime),
		notNegative("max-failures", r.MaxFailures),
	)
	if err != nil {
		return err
	}
	if len(r.maintain) > 0 && isBlank(r.maintain[0]) {
		return errors.New("the command after -- is blank; give the program to run on each node")
	}
	if dryRun {
		return nil
	}
	if len(r.maintain) == 0 {
		return errors.New("give the command to run on each node after --")
	}
	return findPrograms(r.maintain, r.precheck, r.gate)
}

// findPrograms fails if the program of a command does not exist. It skips the commands that were not given.
func findPrograms(commands ...command.Command) error {
	for _, c := range commands {
		if len(c) == 0 {
			continue
		}
		if err := c.Find(); err != nil {
			return err
		}
	}
	return nil
}

// withCommands returns the options for a real roll, with a function that runs each of the user's commands.
func (r *rollFlags) withCommands(display render.Display) engine.RollOptions {
	options := r.RollOptions
	options.SettleTimeout = zeroMeansNone(options.SettleTimeout)
	options.Maintain = runOnDisplay(r.maintain, display)
	if len(r.precheck) > 0 {
		options.Precheck = r.precheck.Check
	}
	if len(r.gate) > 0 {
		options.Gate = r.gate.Check
	}
	return options
}

// runOnDisplay returns a function that runs a command for a node, with its output on the display.
func runOnDisplay(c command.Command, display render.Display) func(context.Context, string) error {
	return func(ctx context.Context, node string) error {
		resume := display.Pause()
		defer resume()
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

func maxUnavailableInto(target *intstr.IntOrString) parsedValue {
	return parsedValue{set: func(value string) error {
		*target = intstr.Parse(value)
		if _, err := engine.Width(*target, 1); err != nil || *target == intstr.FromInt32(0) {
			return errors.New("must be a number from 1, or a percentage from 1% to 100%")
		}
		return nil
	}}
}

func deadlineInto(target *time.Time) parsedValue {
	return parsedValue{set: func(value string) error {
		deadline, err := parseDeadline(value, time.Now())
		*target = deadline
		return err
	}}
}

// parseDeadline reads a clock time, an RFC 3339 time, or a duration from now.
func parseDeadline(value string, now time.Time) (time.Time, error) {
	if clock, err := time.Parse("15:04", value); err == nil {
		return nextOnClock(clock, now), nil
	}
	if t, err := time.Parse(time.RFC3339, value); err == nil && !t.IsZero() {
		return t, nil
	}
	if d, err := time.ParseDuration(value); err == nil && d > 0 {
		return now.Add(d), nil
	}
	sample := now.Truncate(time.Hour).Add(time.Hour).Format(time.RFC3339)
	const forms = "must be a clock time such as 05:00, a time such as %s, or a duration such as 4h"
	return time.Time{}, fmt.Errorf(forms, sample)
}

// nextOnClock returns when the clock next shows a time, or when it last did if that was only lately:
// a roll that is started again at 05:10 must not run until tomorrow's 05:00.
func nextOnClock(clock, now time.Time) time.Time {
	const lately = 8 * time.Hour
	for day := now.Day() - 1; ; day++ {
		t := time.Date(now.Year(), now.Month(), day, clock.Hour(), clock.Minute(), 0, 0, now.Location())
		if now.Sub(t) < lately {
			return t
		}
	}
}
