package render

import (
	"cmp"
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
	// isLent reports whether another process group has the terminal, as a command does while it prompts.
	isLent func() bool

	// drawing guards closed, and the starting and stopping of the spinner.
	drawing sync.Mutex
	closed  bool

	mu      sync.Mutex
	history strings.Builder
	// withheld is the history that would have pushed a command's prompt off its line.
	withheld strings.Builder
	// hasHistory is set once any history has been written.
	hasHistory bool
	// nodes are those being worked on. The progress of a roll as a whole comes first.
	nodes []NodeProgress
	// rollWarnings has, by node, the warnings that were shown with the plan of a roll.
	rollWarnings map[string][]string
	// commands counts the user's commands that are running.
	commands int
}

// NewTerminal starts a display on a terminal. isLent reports whether another process group has that.
func NewTerminal(out *os.File, style Style, isLent func() bool) *Terminal {
	t := &Terminal{
		out:    out,
		style:  style,
		began:  time.Now(),
		isLent: isLent,
		nodes:  []NodeProgress{{Progress: report.Progress{Stage: "Reading the cluster"}}},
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
		t.addToHistory(event)
	} else {
		t.updateProgress(event)
	}
}

// addToHistory needs the lock.
func (t *Terminal) addToHistory(event report.Event) {
	switch event.Type {
	case report.EventRollPlanned:
		t.rollWarnings = map[string][]string{}
		for _, n := range withoutLeftOut(event.Plan) {
			t.rollWarnings[n.Name] = slices.Clone(n.Warnings)
		}
	case report.EventPlanned:
		event.Plan = withoutWarnings(event.Plan, t.rollWarnings)
	}
	mayWait := event.Type != report.EventOutput && event.Type != report.EventWarning
	if mayWait && t.commandIsPrompting() {
		t.withheld.WriteString(History(event, t.style))
		return
	}
	t.releaseWithheld()
	t.history.WriteString(History(event, t.style))
}

// commandIsPrompting needs the lock.
func (t *Terminal) commandIsPrompting() bool { return t.commands > 0 && t.isLent() }

// releaseWithheld adds to the history what has been withheld, once the prompt is over. It needs the lock.
func (t *Terminal) releaseWithheld() {
	if !t.commandIsPrompting() {
		t.history.WriteString(t.withheld.String())
		t.withheld.Reset()
	}
}

// withoutWarnings returns a copy of a plan in which each node lacks the warnings that are given for it.
func withoutWarnings(plan *report.Report, byNode map[string][]string) *report.Report {
	copied := *plan
	copied.Nodes = transform(plan.Nodes, func(n report.Node) report.Node {
		n.Warnings = filter(n.Warnings, func(warning string) bool { return !slices.Contains(byNode[n.Name], warning) })
		return n
	})
	return &copied
}

// updateProgress keeps the latest progress of each node that is being worked on. It needs the lock.
func (t *Terminal) updateProgress(event report.Event) {
	latest := NodeProgress{Node: event.Node, Progress: *event.Progress}
	i := slices.IndexFunc(t.nodes, func(n NodeProgress) bool { return n.Node == event.Node })
	switch {
	case latest.Roll != nil:
		busy := slices.Concat(latest.Roll.Out, latest.Roll.Ahead)
		stillBusy := filter(t.nodes, func(n NodeProgress) bool { return slices.Contains(busy, n.Node) })
		t.nodes = append([]NodeProgress{latest}, stillBusy...)
	case i >= 0:
		t.nodes[i] = latest
	default:
		isPlaceholder := func(n NodeProgress) bool { return n.Node == "" && n.Roll == nil }
		t.nodes = append(slices.DeleteFunc(t.nodes, isPlaceholder), latest)
	}
}

// Pause implements Display. The live status would wipe out a prompt, so it stops while only one node is out.
func (t *Terminal) Pause() func() {
	t.countCommands(1)
	ready := make(chan struct{})
	resumed := make(chan struct{})
	go func() {
		defer t.syncSpinner()
		t.syncSpinner()
		close(ready)
		for {
			select {
			case <-resumed:
				return
			case <-time.After(frameInterval):
				t.syncSpinner()
			}
		}
	}()
	select {
	case <-ready:
	case <-time.After(time.Second): // A stopped terminal must not delay the work.
	}
	return func() {
		t.countCommands(-1)
		close(resumed)
	}
}

func (t *Terminal) countCommands(change int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.commands += change
}

// syncSpinner stops the spinner while a command has the terminal, and starts it otherwise. While the spinner is
// stopped, syncSpinner writes the history in its place.
func (t *Terminal) syncSpinner() {
	t.drawing.Lock()
	defer t.drawing.Unlock()
	if t.closed {
		return
	}
	t.mu.Lock()
	first := t.nodes[0]
	severalNodesOut := first.Roll != nil && len(first.Roll.Out) > 1
	paused := t.commands > 0 && !severalNodesOut
	columns := cmp.Or(t.style.Width, standardColumns)
	t.mu.Unlock()
	switch {
	case !paused:
		t.spinner.Start()
	case t.spinner.Active():
		t.spinner.Stop()
		t.flush()
		p := &printer{}
		p.headline("", headlineParts(first, clock(time.Since(t.began)), time.Now()), columns)
		write(t.out, p.String())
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

// flush writes the history that has come since the last time, and reports whether there has ever been any.
// It writes without the lock, or a stopped terminal would block Show and so the work.
func (t *Terminal) flush() bool {
	t.mu.Lock()
	t.releaseWithheld()
	pending := t.history.String()
	t.history.Reset()
	t.hasHistory = t.hasHistory || pending != ""
	hasHistory := t.hasHistory
	t.mu.Unlock()
	write(t.out, pending)
	return hasHistory
}

// Close implements Display.
func (t *Terminal) Close() {
	t.drawing.Lock()
	defer t.drawing.Unlock()
	t.closed = true
	t.spinner.Stop()
	hasHistory := t.flush()
	if hasHistory {
		write(t.out, "\n") // It sets the result apart.
	}
}

// History returns what stays on a terminal of an event. What the live status
// shows anyway, and each routine eviction, would only push the rest off the screen.
func History(event report.Event, style Style) string {
	p := &printer{Style: style}
	stamp := event.Time.Format(time.TimeOnly) + " "
	switch event.Type {
	case report.EventPlanned:
		if event.Plan.Command == report.CommandShutdown {
			p.shutdownPlan(event.Plan)
			p.warnings(event.Plan, event.Plan.Nodes)
		} else {
			p.plan(event.Plan.Nodes)
			p.warningList(warningLines(event.Plan, event.Plan.Nodes))
		}
		p.WriteString("\n")
	case report.EventRollPlanned:
		p.rollPlan(event.Plan)
		p.warningList(warningLines(event.Plan, withoutLeftOut(event.Plan)))
		p.WriteString("\n")
	case report.EventWaiting:
		if event.Object.Kind == report.KindNode {
			p.paragraph(plain, stamp, describe(event))
		}
	case report.EventDone:
		if event.Object.Kind != report.KindPod {
			p.paragraph(green, stamp, describe(event))
		}
	case report.EventAction:
		p.paragraph(plain, stamp, describe(event))
	case report.EventWarning, report.EventError:
		p.paragraph(yellow, stamp, describe(event))
	case report.EventStep:
		p.paragraph(bold, stamp, describe(event))
	case report.EventOutput:
		p.WriteString(p.paint(faint, text.Clean(describe(event))) + "\n")
	}
	return p.String()
}
