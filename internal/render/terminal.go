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

	// drawing guards closed, and the starting and stopping of the spinner.
	drawing sync.Mutex
	closed  bool

	mu      sync.Mutex
	history strings.Builder
	written bool
	// nodes are those of the work in hand. The progress of a roll as a whole comes first.
	nodes []NodeProgress
	// lent counts the commands that are running.
	lent int
}

// NewTerminal starts a display on a terminal.
func NewTerminal(out *os.File, style Style) *Terminal {
	t := &Terminal{
		out:   out,
		style: style,
		began: time.Now(),
		nodes: []NodeProgress{{Progress: report.Progress{Stage: "Reading the cluster"}}},
	}
	// The cursor stays visible: a killed process could not bring it back.
	t.spinner = spinner.New(spinner.CharSets[dotsCharSet], frameInterval, spinner.WithWriterFile(out),
		spinner.WithHiddenCursor(false))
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
	latest := NodeProgress{Node: event.Node, Progress: *event.Progress}
	i := slices.IndexFunc(t.nodes, func(n NodeProgress) bool { return n.Node == event.Node })
	switch {
	case latest.Roll != nil:
		t.nodes = slices.Insert(only(t.nodes, func(n NodeProgress) bool {
			return slices.Contains(latest.Roll.Out, n.Node)
		}), 0, latest)
	case i >= 0:
		t.nodes[i] = latest
	default:
		t.nodes = append(only(t.nodes, func(n NodeProgress) bool { return n.Node != "" || n.Roll != nil }), latest)
	}
}

// Lend implements Display. The live status would wipe out a prompt, so it stands still while only one node is out.
func (t *Terminal) Lend() func() {
	count := func(change int) {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.lent += change
	}
	count(1)
	ready := make(chan struct{})
	takenBack := make(chan struct{})
	go func() {
		defer t.adjust()
		t.adjust()
		close(ready)
		for {
			select {
			case <-takenBack:
				return
			case <-time.After(frameInterval):
				t.adjust()
			}
		}
	}()
	select {
	case <-ready:
	case <-time.After(time.Second): // A stopped terminal must not hold up the work.
	}
	return func() {
		count(-1)
		close(takenBack)
	}
}

// adjust starts or stops the spinner, and does its work on the history while it stands still.
func (t *Terminal) adjust() {
	t.drawing.Lock()
	defer t.drawing.Unlock()
	t.mu.Lock()
	roll := t.nodes[0]
	still := t.lent > 0 && (roll.Roll == nil || len(roll.Roll.Out) <= 1)
	t.mu.Unlock()
	switch {
	case t.closed:
	case !still:
		t.spinner.Start()
	case t.spinner.Active():
		t.spinner.Stop()
		t.flush()
		show(t.out, text.Clean(headline(roll, clock(time.Since(t.began)), time.Now()))+"\n")
	default:
		t.flush()
	}
}

// redraw runs between the spinner's erasing of one frame and its printing of the next.
func (t *Terminal) redraw(s *spinner.Spinner) {
	t.flush()
	t.mu.Lock()
	defer t.mu.Unlock()
	height := 0
	if w, h, err := term.GetSize(int(t.out.Fd())); err == nil {
		t.style.Width = w
		height = h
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
	t.drawing.Lock()
	defer t.drawing.Unlock()
	t.closed = true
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
