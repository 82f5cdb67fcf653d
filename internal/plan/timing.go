package plan

import (
	"cmp"
	"slices"
	"strings"

	"github.com/vmdrain/kubectl-vmdrain/internal/plan/estimate"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// Timing is when the work on a node is forecast to happen, from the start of the run.
type Timing struct {
	// Spans are the stages of the work, in order.
	Spans []report.Span
	// End is when the last of it ends.
	End estimate.Range
	// Moves are the migrations, in the order in which they begin.
	Moves []TimedMove
	// VMsGone is when the last VM has left.
	VMsGone estimate.Range
	// bases say what the estimate rests on.
	bases []string
}

// TimedMove is a migration, and when it ends.
type TimedMove struct {
	estimate.Move
	end estimate.Range
}

// Add extends the timeline to the end of some work. If that begins a new stage, basis says what its time rests on.
func (t *Timing) Add(stage report.Stage, start, end estimate.Range, basis string) {
	t.End = t.End.Max(end)
	last := len(t.Spans) - 1
	if last >= 0 && t.Spans[last].Stage == stage {
		t.Spans[last].End = max(t.Spans[last].End, end.Seconds())
		return
	}
	t.Spans = append(t.Spans, report.Span{Stage: stage, Start: start.Seconds(), End: end.Seconds()})
	t.bases = append(t.bases, basis)
}

// shifted returns the spans as they are if the work begins later.
func (t *Timing) shifted(by estimate.Range) []report.Span {
	spans := slices.Clone(t.Spans)
	for i, span := range spans {
		spans[i].Start = estimate.Round(span.Start + by.Seconds())
		spans[i].End = estimate.Round(span.End + by.Seconds())
	}
	return spans
}

// report returns the total time, with a run's overhead, as it is shown to users.
func (t *Timing) report() report.Estimate {
	basis := cmp.Or(strings.Join(t.bases, "; "), "nothing has to move")
	return t.End.Plus(estimate.Overhead()).Report(basis)
}

// SecondsLeft returns the likely number of seconds until the node's drain ends.
func (n *Node) SecondsLeft() float64 { return n.Timing.End.Seconds() }
