package render

import (
	"strings"
	"testing"
	"time"

	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

func TestTheLiveViewShowsANodeWhoseVMsMoveAhead(t *testing.T) {
	terminal := &Terminal{}
	roll := report.Progress{Stage: "Rolling", Roll: &report.RollProgress{Out: []string{"n2"}, Ahead: []string{"n3"}}}
	terminal.Show(report.Event{Type: report.EventProgress, Node: "n3", Progress: &report.Progress{Stage: "Moving"}})
	terminal.Show(report.Event{Type: report.EventProgress, Progress: &roll})

	if view := Live(terminal.nodes, time.Now(), time.Now(), 80, 24); !strings.Contains(view, "n3: Moving") {
		t.Errorf("got\n%s", view)
	}
}

func TestRoutineLinesWaitForACommandsPrompt(t *testing.T) {
	prompting := true
	terminal := &Terminal{commands: 1, isLent: func() bool { return prompting }}
	terminal.Show(report.Event{Type: report.EventDone, Message: "migrated"})
	terminal.Show(report.Event{Type: report.EventOutput, Message: "enter the password"})
	if got := terminal.history.String(); strings.Contains(got, "migrated") || !strings.Contains(got, "password") {
		t.Errorf("during the prompt, the history is %q", got)
	}

	prompting = false
	terminal.Show(report.Event{Type: report.EventOutput, Message: "thanks"})
	if got := terminal.history.String(); !strings.HasSuffix(got, "migrated\n | thanks\n") {
		t.Errorf("after the prompt, the history is %q", got)
	}
}
