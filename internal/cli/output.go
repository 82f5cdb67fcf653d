package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/kballard/go-shellquote"
	"github.com/spf13/pflag"
	"golang.org/x/term"
	"sigs.k8s.io/yaml"

	"github.com/vmdrain/kubectl-vmdrain/internal/render"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// textView words a report for people.
type textView func(*report.Report, render.Style) string

// present does a command's work under a display of its progress, and prints the outcome.
func (a *app) present(view textView, dryRun bool, work func() (*report.Report, error)) error {
	display := a.newDisplay()
	a.options.OnEvent = display.Show
	r, err := work()
	display.Close()
	r.DryRun = dryRun
	return a.finish(r, err, view)
}

func (a *app) newDisplay() render.Display {
	switch file, ok := a.terminal(a.Streams.ErrOut); {
	case a.logFormat.value == "json":
		return render.JSONLines{Out: a.Streams.ErrOut}
	case ok && a.verbosity == 0:
		return render.NewTerminal(file, a.style(file))
	}
	return render.Lines{Out: a.Streams.ErrOut}
}

func (a *app) terminal(w io.Writer) (*os.File, bool) {
	file, ok := w.(*os.File)
	return file, ok && term.IsTerminal(int(file.Fd())) && a.Getenv("TERM") != "dumb"
}

func (a *app) style(w io.Writer) render.Style {
	style := render.Style{Tool: a.tool}
	if file, ok := a.terminal(w); ok {
		style.Width, _, _ = term.GetSize(int(file.Fd())) // With no size, nothing is wrapped.
		style.Color = a.Getenv("NO_COLOR") == ""
	}
	return style
}

// finish prints an outcome and returns its error. Failing to print a success is an error too.
func (a *app) finish(r *report.Report, outcome error, view textView) error {
	a.reported = true
	var err error
	switch {
	case a.output.value != "":
		err = printDocument(a, r)
	case outcome == nil || len(r.Nodes) > 0 && r.Result != report.Error:
		_, err = io.WriteString(a.Streams.Out, view(r, a.style(a.Streams.Out)))
	}
	if outcome == nil && err != nil {
		outcome, r.Result = fmt.Errorf("printing the report: %w", err), report.Error
	}
	if r.Result == report.Error || outcome != nil && len(r.Nodes) == 0 {
		a.printError(outcome)
	}
	return outcome
}

func (a *app) printError(err error) {
	if a.logFormat.value == "json" {
		render.JSONLines{Out: a.Streams.ErrOut}.Show(report.Event{Time: time.Now(), Type: report.EventError, Message: err.Error()})
		return
	}
	lines := strings.Split(err.Error(), "\n")
	for i, line := range lines {
		lines[i] = render.Clean(line)
	}
	_, _ = fmt.Fprintln(a.Streams.ErrOut, "error: "+strings.Join(lines, "\n  ")) // There is nowhere else to say it.
}

// document is something that -o can print.
type document interface {
	*report.Report | versionInfo
}

func printDocument[T document](a *app, value T) error {
	if a.output.value == "yaml" {
		text, err := yaml.Marshal(value)
		if err == nil {
			_, err = a.Streams.Out.Write(text)
		}
		return err
	}
	encoder := json.NewEncoder(a.Streams.Out)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

// salvageOutputFlag finds -o on a command line that did not parse as a whole, so
// that a script gets its document even then.
func (a *app) salvageOutputFlag(args []string) {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.ParseErrorsAllowlist.UnknownFlags = true
	flags.SetOutput(io.Discard)
	flags.VarP(&a.output, "output", "o", "")
	_ = flags.Parse(args) // The first error is the one to report.
}

// retry returns the command line as it was typed, with more flags.
func (a *app) retry(flags []string) string {
	args := a.Args[1:]
	end := slices.Index(args, "--")
	if end < 0 {
		end = len(args)
	}
	return "kubectl vmdrain " + shellquote.Join(slices.Concat(withoutSecrets(args[:end]), flags, args[end:])...)
}

// withoutSecrets keeps credentials out of output that may end up in a log.
func withoutSecrets(args []string) []string {
	const hidden = "REDACTED"
	args = slices.Clone(args)
	for i, arg := range args {
		switch flag, _, joined := strings.Cut(arg, "="); {
		case flag != "--token" && flag != "--password":
		case joined:
			args[i] = flag + "=" + hidden
		case i+1 < len(args):
			args[i+1] = hidden
		}
	}
	return args
}
