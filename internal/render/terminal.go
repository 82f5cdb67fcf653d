package render

import (
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/briandowns/spinner"
	"golang.org/x/term"

	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

const (
	frameInterval = 100 * time.Millisecond
	dotsCharSet   = 14
)

// Terminal is a Display with a live status below a history of what has happened.
type Terminal struct {
	out     *os.File
	style   Style
	spinner *spinner.Spinner
	began   time.Time

	mu      sync.Mutex
	history strings.Builder
	written bool
	// nodes are those of the work in hand.
	nodes []NodeProgress
}

// NewTerminal starts a display on a terminal.
func NewTerminal(out *os.File, style Style) *Terminal {
	t := &Terminal{out: out, style: style, began: time.Now(), nodes: []NodeProgress{{Progress: report.Progress{Stage: "Reading the cluster"}}}}
	// The cursor stays visible: a killed process could not bring it back.
	t.spinner = spinner.New(spinner.CharSets[dotsCharSet], frameInterval, spinner.WithWriterFile(out), spinner.WithHiddenCursor(false))
	t.spinner.PreUpdate = t.redraw
	t.spinner.Start()
	return t
}

// Show implements Display.
func (t *Terminal) Show(event report.Event) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if event.Type != report.EventProgress {
		t.history.WriteString(History(event, t.style))
		return
	}
	// The nodes of one step share their count. A roll's next node has another, and takes the place of the last.
	t.nodes = only(t.nodes, func(n NodeProgress) bool { return n.Node != "" && n.Nodes == event.Progress.Nodes })
	if i := slices.IndexFunc(t.nodes, func(n NodeProgress) bool { return n.Node == event.Node }); i >= 0 {
		t.nodes[i].Progress = *event.Progress
	} else {
		t.nodes = append(t.nodes, NodeProgress{Node: event.Node, Progress: *event.Progress})
	}
}

// redraw runs between the spinner's erasing of one frame and its printing of the next.
func (t *Terminal) redraw(s *spinner.Spinner) {
	t.flush()
	t.mu.Lock()
	defer t.mu.Unlock()
	height := 0
	if w, h, err := term.GetSize(int(t.out.Fd())); err == nil {
		t.style.Width, height = w, h
	}
	s.Suffix = " " + Live(t.nodes, t.began, time.Now(), t.style.Width, height)
}

// flush writes without the lock, or a stopped terminal would hold up Show and so the
// work. It reports whether there has ever been any history.
func (t *Terminal) flush() bool {
	t.mu.Lock()
	text := t.history.String()
	t.history.Reset()
	t.written = t.written || text != ""
	written := t.written
	t.mu.Unlock()
	show(t.out, text)
	return written
}

// Close implements Display.
func (t *Terminal) Close() {
	t.spinner.Stop()
	if t.flush() {
		show(t.out, "\n") // It sets the result apart.
	}
}

// History returns what stays on a terminal of an event. What the live status
// shows anyway, and each routine eviction, would only push the rest off the screen.
func History(event report.Event, style Style) string {
	p := &page{Style: style}
	stamp := event.Time.Format(time.TimeOnly) + " "
	switch event.Type {
	case report.EventPlanned:
		for _, n := range event.Plan.Nodes {
			p.plan(n)
		}
		p.WriteString("\n")
	case report.EventRollPlanned:
		p.rollPlan(event.Plan)
		p.WriteString("\n")
	case report.EventWaiting:
		if event.Object.Kind == report.KindNode {
			p.text(plain, stamp, describe(event))
		}
	case report.EventDone:
		if event.Object.Kind != report.KindPod {
			p.text(green, stamp, describe(event))
		}
	case report.EventAction:
		p.text(plain, stamp, describe(event))
	case report.EventWarning, report.EventError:
		p.text(yellow, stamp, describe(event))
	case report.EventStep:
		p.text(bold, stamp, describe(event))
	case report.EventOutput:
		p.WriteString(p.paint(faint, text.Clean(describe(event))) + "\n")
	case report.EventProgress, report.EventMigrating:
	}
	return p.String()
}
