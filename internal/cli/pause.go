package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/vmdrain/kubectl-vmdrain/internal/text"
)

// pauseInfo is what roll --pause prints as JSON or YAML.
type pauseInfo struct {
	ID string `json:"id"`
	// Paused names each run that has been paused, with its user and its machine.
	Paused []string `json:"paused"`
}

// pauseRoll is roll --pause. args are the nodes and the command, of which there must be none.
func (a *app) pauseRoll(ctx context.Context, id string, args []string, values *flagValues) error {
	switch {
	case id == "":
		return errors.New("--pause needs the --id of the roll; a roll without one is stopped by Ctrl-C in its terminal")
	case len(args) > 0 || values.selector != nil:
		return errors.New("--pause stops the whole roll, so give it only --id, with no nodes and no command")
	case values.isDryRun():
		return errors.New("--pause acts on a live roll, so it takes neither --dry-run nor -f")
	}
	if err := values.complete(); err != nil {
		return err
	}
	e, err := a.newEngine(nil)
	if err != nil {
		return err
	}
	limited := ctx
	if timeout := a.options.Timeout; timeout > 0 {
		var cancel context.CancelFunc
		limited, cancel = context.WithTimeoutCause(ctx, timeout, fmt.Errorf("timed out after %s", timeout))
		defer cancel()
	}
	runs, err := e.PauseRoll(limited, id)
	if err != nil {
		return err
	}
	return a.printPause(ctx, pauseInfo{ID: id, Paused: runs})
}

func (a *app) printPause(ctx context.Context, info pauseInfo) error {
	if a.wantsDocument() {
		return printDocument(ctx, a, info)
	}
	const message = `Paused the roll %q, run by %s.
It begins no further command, finishes the nodes whose command has begun, and
puts back those that it was still draining. Once it has ended, run the roll
again with the same --id to carry on.
`
	return a.print(ctx, fmt.Appendf(nil, message, info.ID, text.Clean(strings.Join(info.Paused, " and by "))))
}
