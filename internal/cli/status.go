package cli

import (
	"context"
	"errors"
	"reflect"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/vmdrain/kubectl-vmdrain/internal/engine"
	"github.com/vmdrain/kubectl-vmdrain/internal/render"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

func (a *app) newStatusCommand() *cobra.Command {
	values := newFlagValues(&a.options)
	var watch bool
	cmd := &cobra.Command{
		Use:   "status [NODE... | -l SELECTOR]",
		Short: "Show the nodes that are out of service",
		Long: `Show the nodes that are out of service: who took each out, when and why, its
migrations, the VMs that are off, the PDBs that are open, and how far each roll
has come. It only reads, and works from any machine.`,
		Example: a.examples("Follow a colleague's drain", "status -w"),
		RunE: func(cmd *cobra.Command, args []string) error {
			if a.output.value == outputCSV || a.output.value == outputHTML {
				return errors.New("status has no -o " + a.output.value + "; it takes wide, json and yaml")
			}
			nodes := engine.Nodes{}
			err := values.complete()
			if len(args) > 0 || values.selector != nil {
				nodes, err = values.parse(args)
			}
			if err != nil {
				return err
			}
			e, err := a.newEngine(nil)
			if err != nil {
				return err
			}
			if watch {
				return e.WatchStatus(cmd.Context(), nodes, a.options, a.statusWatcher(cmd.Context()))
			}
			status, err := e.Status(cmd.Context(), nodes, a.options)
			if err != nil {
				return err
			}
			return a.printStatus(cmd.Context(), status, "")
		},
	}
	values.in(sectionGeneral).BoolVarP(&watch, "watch", "w", false,
		"Go on showing it until Ctrl-C; in a pipe, print it again at each change")
	values.addSelection()
	values.addTo(cmd.Flags())
	return cmd
}

// printStatus puts lead before text, and nothing before a document.
func (a *app) printStatus(ctx context.Context, status *report.Status, lead string) error {
	if a.wantsDocument() {
		return printDocument(ctx, a, status)
	}
	return a.print(ctx, []byte(lead+render.Status(status, a.style(a.Streams.Out))))
}

// statusWatcher redraws a terminal. Anywhere else it prints what has changed in more than its time.
func (a *app) statusWatcher(ctx context.Context) func(*report.Status) error {
	var last report.Status
	return func(status *report.Status) (err error) {
		clock := status.Time.Local().Format(time.TimeOnly)
		file, isTerminal := a.terminal(a.Streams.Out)
		last.Time = status.Time
		switch {
		case isTerminal && !a.wantsDocument():
			_, rows, _ := term.GetSize(int(file.Fd())) // With no size, nothing is cut.
			err = a.print(ctx,
				[]byte(render.Screen(clock+"  Ctrl-C ends this view, and no drain\n\n"+
					render.Status(status, a.style(file)), rows)))
		case reflect.DeepEqual(&last, status):
		case a.output.value == outputYAML:
			err = errors.Join(a.print(ctx, []byte("---\n")), a.printStatus(ctx, status, ""))
		default:
			err = a.printStatus(ctx, status, "--- "+clock+"\n")
		}
		last = *status
		return err
	}
}
