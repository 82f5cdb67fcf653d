package cli

import (
	"context"
	"errors"
	"time"

	"github.com/vmdrain/kubectl-vmdrain/internal/engine"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

var errCtrlC = errors.New("Ctrl-C was pressed")

// rollUntilCtrlC runs a real roll, which the first Ctrl-C stops in good order. Until the roll has begun there is
// nothing to see through, so Ctrl-C then interrupts it as it does any other command.
func (a *app) rollUntilCtrlC(
	ctx context.Context, e engine.Engine, nodes engine.Nodes, roll engine.RollOptions,
) (*report.Report, error) {
	if a.DivertInterrupt == nil {
		return e.Roll(ctx, nodes, a.options, roll)
	}
	stop := make(chan error, 1)
	roll.Stop = stop
	onCtrlC := func() {
		a.display.Show(report.Event{
			Time:    time.Now(),
			Type:    report.EventWarning,
			Message: "a second Ctrl-C, like SIGTERM, interrupts the roll at once, and terminates any command that runs",
		})
		stop <- errCtrlC
	}
	options := a.options
	options.OnEvent = func(event report.Event) {
		if event.Type == report.EventRollPlanned {
			a.DivertInterrupt(onCtrlC)
		}
		a.options.OnEvent(event)
	}
	defer a.DivertInterrupt(nil)
	return e.Roll(ctx, nodes, options, roll)
}
