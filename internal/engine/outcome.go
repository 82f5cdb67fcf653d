package engine

import (
	"errors"
	"fmt"
	"slices"

	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// The ways in which a run can fall short. Package drain documents them.
var (
	ErrBlocked     = errors.New("blocked")
	ErrIncomplete  = errors.New("incomplete")
	ErrNotRestored = errors.New("not everything could be put back")
	ErrInterrupted = errors.New("interrupted")
)

// incomplete marks an error as one after which it is safe to run again.
func incomplete(err error) error {
	if err == nil || errors.Is(err, ErrIncomplete) {
		return err
	}
	return incompleteError{err}
}

type incompleteError struct{ cause error }

func (e incompleteError) Error() string   { return e.cause.Error() }
func (e incompleteError) Unwrap() []error { return []error{ErrIncomplete, e.cause} }

// Conclude makes a report, which may be nil, and an error agree.
func Conclude(r *report.Report, err error) (*report.Report, error) {
	if r == nil {
		r = plan.NewReport(report.Error)
	}
	if slices.ContainsFunc(r.Nodes, func(n report.Node) bool { return len(n.Unrestored) > 0 }) &&
		!errors.Is(err, ErrNotRestored) {
		if err == nil {
			err = ErrNotRestored
		} else {
			err = fmt.Errorf("%w, and %w", err, ErrNotRestored)
		}
	}
	switch {
	case err == nil && r.Result == report.Blocked:
		err = ErrBlocked
	case err == nil, errors.Is(err, ErrBlocked):
	case errors.Is(err, ErrIncomplete), errors.Is(err, ErrNotRestored):
		r.Result = report.Incomplete
		r.Error = err.Error()
	default:
		r.Result = report.Error
		r.Error = err.Error()
	}
	return r, err
}
