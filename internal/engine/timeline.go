package engine

import (
	"time"

	"github.com/vmdrain/kubectl-vmdrain/internal/plan/estimate"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// timeline notes when a node's stages really happen.
type timeline struct {
	// origin is the start of the whole run or roll.
	origin time.Time
	spans  []report.Span
	// open is set while the last span is still going on.
	open bool
}

// enter extends the stage in hand up to now, and begins another if that differs. With "", none follows.
func (t *timeline) enter(stage report.Stage) {
	now := estimate.Round(time.Since(t.origin).Seconds())
	last := len(t.spans) - 1
	if t.open {
		t.spans[last].End = now
	}
	t.open = stage != ""
	if t.open && (last < 0 || t.spans[last].Stage != stage) {
		t.spans = append(t.spans, report.Span{Stage: stage, Start: now, End: now})
	}
}

// close ends the stage in hand, and returns them all.
func (t *timeline) close() []report.Span {
	t.enter("")
	return t.spans
}

// period is in UTC, and no more exact than the loop that sees things happen.
func period(from, to time.Time) report.Period {
	const precision = 100 * time.Millisecond
	return report.Period{StartedAt: from.UTC().Round(precision), FinishedAt: to.UTC().Round(precision)}
}

func duration(seconds float64) time.Duration { return time.Duration(seconds * float64(time.Second)) }
