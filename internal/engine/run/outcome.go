package run

import (
	"errors"
	"fmt"
	"slices"

	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// The ways in which a run can fall short. Package pkg/drain documents them.
var (
	ErrBlocked     = errors.New("blocked")
	ErrIncomplete  = errors.New("incomplete")
	ErrNotRestored = errors.New("not everything could be put back")
	ErrInterrupted = errors.New("interrupted")
)

// Incomplete marks an error, which may be nil, as one after which it is safe to run again. The text stays the same.
func Incomplete(err error) error {
	if err == nil || errors.Is(err, ErrIncomplete) {
		return err
	}
	return incompleteError{err}
}

type incompleteError struct{ cause error }

func (e incompleteError) Error() string   { return e.cause.Error() }
func (e incompleteError) Unwrap() []error { return []error{ErrIncomplete, e.cause} }

// Conclude makes a report and an error agree: a report that is blocked or has something unrestored gets its error,
// and an error sets the report's result. The report may be nil, but the one that is returned never is.
func Conclude(r *report.Report, err error) (*report.Report, error) {
	if r == nil {
		r = plan.NewReport(report.Error)
	}
	if slices.ContainsFunc(r.Nodes, func(n report.Node) bool { return len(n.Unrestored) > 0 }) {
		err = withNotRestored(err)
	}
	if err == nil && r.Result == report.Blocked {
		return r, ErrBlocked
	}
	if err == nil || errors.Is(err, ErrBlocked) {
		return r, err
	}
	r.Error = err.Error()
	r.Result = report.Error
	if errors.Is(err, ErrIncomplete) || errors.Is(err, ErrNotRestored) {
		r.Result = report.Incomplete
	}
	return r, err
}

func withNotRestored(err error) error {
	switch {
	case err == nil:
		return ErrNotRestored
	case errors.Is(err, ErrNotRestored):
		return err
	default:
		return fmt.Errorf("%w, and %w", err, ErrNotRestored)
	}
}

// HasFinding reports whether one of the findings is about an object.
func HasFinding(findings []report.Finding, object report.Object) bool {
	return slices.ContainsFunc(findings, func(f report.Finding) bool { return f.Object == object })
}

// HasReason reports whether one of the findings has a reason.
func HasReason(findings []report.Finding, reason report.Reason) bool {
	return slices.ContainsFunc(findings, func(f report.Finding) bool { return f.Reason == reason })
}
