package run

import (
	"context"
	"time"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// Planned is a plan in the form that a use case works with, its report, and the snapshot that both were made from.
type Planned[T any] struct {
	Plan     T
	Report   *report.Report
	Snapshot *cluster.Snapshot
}

// MakePlan calls planner on the latest snapshot. A plan may rest on facts that no list shows, such as whether a
// Secret exists, so it looks those up and plans again until no answer changes. The planner runs in a goroutine that
// is left behind if the context ends, so it must hand everything back through its results.
func MakePlan[T any](
	ctx context.Context, s *Session, planner func(*cluster.Snapshot) (T, *report.Report, error),
) (Planned[T], error) {
	began := time.Now()
	var latest Planned[T]
	err := s.WithinTimeout(ctx, func(ctx context.Context) error {
		for {
			snapshot := s.Snapshot()
			planned, err := untilCancelled(ctx, func() (Planned[T], error) {
				made, r, err := planner(snapshot)
				return Planned[T]{Plan: made, Report: r, Snapshot: snapshot}, err
			})
			if err != nil {
				return err
			}
			latest = planned
			if s.saved != nil {
				return nil // Saved objects have nothing more to tell.
			}
			changed, err := s.Client.LookUp(ctx, plan.QueryFor(snapshot, planned.Report, s.Options), began)
			if err != nil || !changed {
				return err
			}
		}
	})
	if err != nil {
		return Planned[T]{}, err
	}
	return latest, nil
}
