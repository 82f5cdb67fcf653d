package run

import (
	"slices"
	"time"

	"github.com/vmdrain/kubectl-vmdrain/internal/plan/estimate"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// Timeline notes when a node's stages really happen, in seconds from the start of the whole run.
type Timeline struct {
	origin time.Time
	spans  []report.Span
	// open is set while the last span is still going on.
	open bool
}

// Enter extends the current stage up to now, and begins another if stage differs from it. With "", none follows.
func (t *Timeline) Enter(stage report.Stage) {
	now := estimate.Round(time.Since(t.origin).Seconds())
	last := len(t.spans) - 1
	if t.open {
		t.spans[last].End = now
	}
	t.open = stage != ""
	sameAsLast := last >= 0 && t.spans[last].Stage == stage
	if t.open && !sameAsLast {
		t.spans = append(t.spans, report.Span{Stage: stage, Start: now, End: now})
	}
}

// SoFar returns the stages up to now, and lets the current one go on.
func (t *Timeline) SoFar() []report.Span {
	copied := Timeline{origin: t.origin, spans: slices.Clone(t.spans), open: t.open}
	return copied.Close()
}

// Close ends the current stage, and returns them all.
func (t *Timeline) Close() []report.Span {
	t.Enter("")
	return t.spans
}

// Period returns two times in UTC, rounded to what the loop can tell apart.
func Period(from, to time.Time) report.Period {
	const precision = 100 * time.Millisecond
	return report.Period{StartedAt: from.UTC().Round(precision), FinishedAt: to.UTC().Round(precision)}
}

// Duration converts the seconds of an estimate.
func Duration(seconds float64) time.Duration { return time.Duration(seconds * float64(time.Second)) }
