package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/pflag"
	"golang.org/x/term"

	"github.com/vmdrain/kubectl-vmdrain/internal/command"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine"
	"github.com/vmdrain/kubectl-vmdrain/internal/render"
	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// The forms that -o takes.
const (
	outputJSON       = "json"
	outputYAML       = "yaml"
	outputWide       = "wide"
	outputCSV        = "csv"
	outputHTML       = "html"
	outputPrometheus = "prometheus"
)

// reportOutputs returns the forms in which any report can be printed.
func reportOutputs() []string {
	return []string{outputJSON, outputYAML, outputWide, outputCSV, outputHTML}
}

// runAndReport does a command's work under a display of its progress, and prints the outcome.
func (a *app) runAndReport(
	ctx context.Context, values *flagValues, work func(engine.Engine) (*report.Report, error),
) error {
	if err := values.readApproved(a.Streams.In); err != nil {
		return err
	}
	a.invocation.DryRun = values.isDryRun()
	a.invocation.FromFiles = len(values.files) > 0
	origin := a.newOrigin()
	a.display = a.newDisplay()
	a.options.OnEvent = origin.addToPlans(a.display.Show)
	var r *report.Report
	e, err := a.newEngine(values.files)
	if err == nil {
		r, err = work(e)
	} else {
		r, _ = engine.Conclude(nil, err)
		r.DryRun = a.invocation.DryRun
	}
	origin.addTo(r, err)
	a.timedOut = errors.Is(err, context.DeadlineExceeded)
	_ = a.awaitReader(ctx, func() error { // Progress that nobody reads is no failure.
		a.display.Close()
		return a.stderr.flush()
	})
	return a.finish(ctx, r, err)
}

func (a *app) newDisplay() render.Display {
	file, isTerminal := a.terminal(a.Streams.ErrOut)
	wantsLog := a.verbosity != 0 || a.logFormat.value == "json"
	if isTerminal && !wantsLog {
		return render.NewTerminal(file, a.style(file), func() bool { return command.HasLent(file) })
	}
	return a.newLog()
}

func (a *app) newLog() render.Display {
	if a.logFormat.value == "json" {
		return render.JSONLines{Out: a.stderr}
	}
	return render.Lines{Out: a.stderr}
}

// terminal returns a stream as a file, and whether it is a terminal that can be redrawn.
func (a *app) terminal(w io.Writer) (*os.File, bool) {
	file, ok := w.(*os.File)
	if !ok {
		return nil, false
	}
	return file, term.IsTerminal(int(file.Fd())) && a.Getenv("TERM") != "dumb"
}

func (a *app) style(w io.Writer) render.Style {
	style := render.Style{Invocation: a.invocation, Wide: a.output.value == outputWide, Now: time.Now()}
	if file, ok := a.terminal(w); ok {
		style.Width, _, _ = term.GetSize(int(file.Fd())) // With no size, nothing is wrapped.
		style.Color = a.Getenv("NO_COLOR") == ""
	}
	return style
}

// finish prints an outcome and returns its error. Failing to print a success is an error too.
func (a *app) finish(ctx context.Context, r *report.Report, outcome error) error {
	a.reported = true
	var err error
	if a.wantsDocument() || !render.Failed(r) {
		err = a.printReport(ctx, r)
	}
	if outcome == nil && err != nil {
		outcome = fmt.Errorf("printing the report: %w", err)
		r.Result = report.Error
	}
	if render.Failed(r) {
		a.printError(outcome)
		a.flushStderr(ctx)
	} else {
		a.printVerdict(ctx, r)
	}
	return outcome
}

// printVerdict ends stderr with a report's verdict if the report is for a program or a file, where nobody may see it.
func (a *app) printVerdict(ctx context.Context, r *report.Report) {
	if a.output.value == "" || a.output.value == outputWide {
		return
	}
	if a.logFormat.value == "json" {
		a.logJSON(report.EventResult, render.Verdict(r))
	} else {
		_, _ = fmt.Fprintln(a.stderr, render.Verdict(r)) // An asyncWriter never fails.
	}
	a.flushStderr(ctx)
}

// flushStderr ignores an error, since there is nowhere left to report it.
func (a *app) flushStderr(ctx context.Context) { _ = a.awaitReader(ctx, a.stderr.flush) }

func (a *app) logJSON(kind report.EventType, message string) {
	render.JSONLines{Out: a.stderr}.Show(report.Event{Time: time.Now(), Type: kind, Message: message})
}

// wantsDocument reports whether -o asks for JSON or YAML.
func (a *app) wantsDocument() bool {
	return a.output.value == outputJSON || a.output.value == outputYAML
}

func (a *app) printReport(ctx context.Context, r *report.Report) error {
	var text []byte
	var err error
	switch a.output.value {
	case outputJSON, outputYAML:
		return printDocument(ctx, a, r)
	case outputCSV:
		text, err = render.CSV(r)
	case outputHTML:
		text, err = render.HTML(r, a.style(a.Streams.Out))
	case outputPrometheus:
		text, err = render.CheckMetrics(r)
	default:
		text = []byte(render.Text(r, a.style(a.Streams.Out)))
	}
	if err != nil {
		return err
	}
	return a.print(ctx, text)
}

func (a *app) printError(err error) {
	if a.logFormat.value == "json" {
		a.logJSON(report.EventError, err.Error())
		return
	}
	lines := strings.Split(err.Error(), "\n")
	for i, line := range lines {
		lines[i] = text.Clean(line)
	}
	_, _ = fmt.Fprintln(a.stderr, "error: "+strings.Join(lines, "\n  ")) // An asyncWriter never fails.
}

// document is something that -o can print.
type document interface {
	*report.Report | *report.Status | versionInfo | pauseInfo
}

func printDocument[T document](ctx context.Context, a *app, value T) error {
	encode := render.JSON[T]
	if a.output.value == outputYAML {
		encode = render.YAML[T]
	}
	text, err := encode(value)
	if err != nil {
		return err
	}
	return a.print(ctx, text)
}

func (a *app) print(ctx context.Context, text []byte) error {
	return a.awaitReader(ctx, func() error {
		_, err := a.Streams.Out.Write(text)
		return err
	})
}

// parseOutputFlag finds -o on a command line that did not parse as a whole, so
// that a script gets its document even then.
func (a *app) parseOutputFlag(args []string) {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.ParseErrorsAllowlist.UnknownFlags = true
	flags.SetOutput(io.Discard)
	flags.VarP(&a.output, "output", "o", "")
	_ = flags.Parse(args) // The first error is the one to report.
}
