package render

import (
	"encoding/json"
	"io"
	"time"

	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// Display shows events while a command runs. Failing to write does not stop the work.
type Display interface {
	Show(report.Event)
	// Lend leaves the terminal to a command that may ask for a password, until takeBack is called.
	Lend() (takeBack func())
	Close()
}

// show drops any error, as a Display must.
func show(out io.Writer, text string) { _, _ = io.WriteString(out, text) }

// Lines is a Display for a pipe: one line for each change of state.
type Lines struct {
	Out io.Writer
}

// Show implements Display.
func (l Lines) Show(event report.Event) {
	if event.Type == report.EventProgress {
		return
	}
	stamp := event.Time.Format(time.TimeOnly) + " "
	if event.Plan == nil {
		show(l.Out, stamp+text.Clean(describe(event))+"\n")
		return
	}
	nodes := only(event.Plan.Nodes, func(n report.Node) bool { return !leftOut(event.Plan, n) })
	show(l.Out, stamp+text.Clean(event.Message+": "+tally(nodes, false))+"\n")
	if event.Type == report.EventRollPlanned {
		return // Each node's warnings come with its turn.
	}
	for _, n := range nodes {
		for _, warning := range n.Warnings {
			show(l.Out, stamp+text.Clean("warning: node "+n.Name+": "+warning)+"\n")
		}
	}
}

// Lend implements Display.
func (Lines) Lend() func() { return func() {} }

// Close implements Display.
func (Lines) Close() {}

func describe(event report.Event) string {
	news := event.Message
	if event.Object.Name != "" {
		news = label(event.Object) + ": " + news
	}
	switch event.Type {
	case report.EventOutput:
		return event.Node + " | " + event.Message
	case report.EventWarning:
		return "warning: " + news
	default:
		return news
	}
}

// JSONLines is a Display for programs: one JSON object for each change of state.
type JSONLines struct {
	Out io.Writer
}

// Show implements Display.
func (l JSONLines) Show(event report.Event) {
	if event.Type != report.EventProgress {
		event.Message = text.Clean(event.Message)
		_ = json.NewEncoder(l.Out).Encode(event) // As for any Display.
	}
}

// Lend implements Display.
func (JSONLines) Lend() func() { return func() {} }

// Close implements Display.
func (JSONLines) Close() {}
