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
	// Pause leaves the terminal to a command that may ask for a password, until resume is called.
	Pause() (resume func())
	Close()
}

// write ignores any error, as a Display must.
func write(out io.Writer, text string) { _, _ = io.WriteString(out, text) }

// Lines is a Display for a pipe: one line for each change of state.
type Lines struct {
	Out io.Writer
}

// Show implements Display.
func (l Lines) Show(event report.Event) {
	if event.Type == report.EventProgress {
		return
	}
	log := func(line string) { write(l.Out, event.Time.Format(time.TimeOnly)+" "+text.Clean(line)+"\n") }
	if event.Plan == nil {
		log(describe(event))
		return
	}
	nodes := withoutLeftOut(event.Plan)
	if event.Plan.Command == report.CommandShutdown {
		log(shutdownSummary(event.Plan))
		for _, warning := range event.Plan.Warnings {
			log("warning: " + warning)
		}
	} else {
		log(event.Message + ": " + plannedSummary(nodes))
	}
	if event.Type == report.EventRollPlanned {
		return // Each node's warnings come with the plan of its own drain.
	}
	for _, w := range warningsOf(nodes) {
		where := "node "
		if len(w.nodes) > 1 {
			where = "nodes "
		}
		log("warning: " + where + text.ShortList(w.nodes) + ": " + w.text)
	}
}

// Pause implements Display.
func (Lines) Pause() func() { return func() {} }

// Close implements Display.
func (Lines) Close() {}

// describe returns an event as one line, without its time.
func describe(event report.Event) string {
	message := event.Message
	if event.Object.Name != "" {
		message = label(event.Object) + ": " + message
	}
	switch event.Type {
	case report.EventOutput:
		return event.Node + " | " + event.Message
	case report.EventWarning:
		return "warning: " + message
	default:
		return message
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

// Pause implements Display.
func (JSONLines) Pause() func() { return func() {} }

// Close implements Display.
func (JSONLines) Close() {}
