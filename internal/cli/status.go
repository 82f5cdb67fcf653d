package cli

import (
	"context"
	"errors"
	"os"
	"reflect"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/vmdrain/kubectl-vmdrain/internal/engine"
	"github.com/vmdrain/kubectl-vmdrain/internal/render"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

func (a *app) newStatusCommand() *cobra.Command {
	values := a.newFlagValues()
	var watch bool
	cmd := &cobra.Command{
		Use:   "status [NODE... | -l SELECTOR]",
		Short: "Show the nodes that are out of service",
		Long: `Show the nodes that are out of service: who took each out, when and why, its
migrations, the VMs that are off, the PodDisruptionBudgets that are open, and
how far each roll has come.

It changes nothing, and works from any machine.`,
		Example: a.examples(
			helpExample{"See whether any node is still out", "status"},
			helpExample{"Follow a colleague's drain", "status -w"},
		),
		RunE: func(cmd *cobra.Command, args []string) error { return a.status(cmd.Context(), args, values, watch) },
	}
	setCommonFlags(cmd, `
  -w, --watch              Keep showing the status until Ctrl-C
  -l, --selector=SELECTOR  Choose the nodes by label
  -o, --output=FORMAT      Print the status as json, yaml or wide, or as metrics
                           with prometheus`)
	values.in(sectionGeneral).BoolVarP(&watch, "watch", "w", false,
		"Go on showing it until Ctrl-C; in a pipe, print it again at each change")
	values.addSelection()
	values.offerOutputs("the status", outputJSON, outputYAML, outputWide, outputPrometheus)
	values.explainOutputs(metricsOutputHelp)
	values.describeTimeout("Give up if reading the cluster takes this long; 0 means never")
	values.hide(sectionGeneral, "log-format")
	values.addTo(cmd)
	return cmd
}

func (a *app) status(ctx context.Context, args []string, values *flagValues, watch bool) error {
	if a.output.value == outputCSV || a.output.value == outputHTML {
		return errors.New("status has no -o " + a.output.value + "; it takes wide, json, yaml and prometheus")
	}
	if watch && a.output.value == outputPrometheus {
		return errors.New("--watch conflicts with -o prometheus, since a file of metrics has each series only once")
	}
	var nodes engine.Nodes
	var err error
	if len(args) > 0 || values.selector != nil {
		nodes, err = values.parse(args)
	} else {
		err = values.complete()
	}
	if err != nil {
		return err
	}
	e, err := a.newEngine(nil)
	if err != nil {
		return err
	}
	if watch {
		return e.WatchStatus(ctx, nodes, a.options, a.statusWatcher(ctx))
	}
	status, err := e.Status(ctx, nodes, a.options)
	if err != nil {
		return err
	}
	return a.printStatus(ctx, status)
}

func (a *app) printStatus(ctx context.Context, status *report.Status) error {
	if a.wantsDocument() {
		return printDocument(ctx, a, status)
	}
	if a.output.value == outputPrometheus {
		metrics, err := render.StatusMetrics(status)
		if err != nil {
			return err
		}
		return a.print(ctx, metrics)
	}
	return a.print(ctx, []byte(render.Status(status, a.style(a.Streams.Out))))
}

// statusWatcher returns a function that redraws a terminal with each status. Anywhere else, the function prints a
// status only if more than its time has changed.
func (a *app) statusWatcher(ctx context.Context) func(*report.Status) error {
	if file, isTerminal := a.terminal(a.Streams.Out); isTerminal && !a.wantsDocument() {
		return func(status *report.Status) error { return a.redrawStatus(ctx, file, status) }
	}
	var last report.Status
	return func(status *report.Status) error {
		last.Time = status.Time
		if reflect.DeepEqual(&last, status) {
			return nil
		}
		last = *status
		if err := a.print(ctx, []byte(a.statusSeparator(status))); err != nil {
			return err
		}
		return a.printStatus(ctx, status)
	}
}

// statusSeparator returns what stands before each status in a stream of them.
func (a *app) statusSeparator(status *report.Status) string {
	switch a.output.value {
	case outputJSON:
		return ""
	case outputYAML:
		return "---\n"
	}
	return "--- " + status.Time.Local().Format(time.TimeOnly) + "\n"
}

func (a *app) redrawStatus(ctx context.Context, terminal *os.File, status *report.Status) error {
	columns, rows, _ := term.GetSize(int(terminal.Fd())) // With no size, nothing is cut.
	header := status.Time.Local().Format(time.TimeOnly) + "  Ctrl-C closes this view; it stops no drain\n\n"
	frame := header + render.Status(status, a.style(terminal))
	return a.print(ctx, []byte(render.Screen(frame, columns, rows)))
}
