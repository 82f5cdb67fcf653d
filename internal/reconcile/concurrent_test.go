package reconcile

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// stepThatWaits is a step that gives its task a Wait for a while.
func stepThatWaits(task *Task, lasts time.Duration, each func(*cluster.Snapshot)) Step {
	began := time.Now()
	return func(_ context.Context, s *cluster.Snapshot) error {
		each(s)
		if time.Since(began) < lasts {
			task.Waits = []Wait{waitOn("a", Waiting)}
		} else {
			task.Waits = nil
		}
		return nil
	}
}

func TestRunsShareEachSnapshotInTheOrderOfTheirRanks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		loop := NewLoop(stillSource{})
		rounds := map[*cluster.Snapshot][]int{} // It needs no mutex, since no steps overlap.
		var runs sync.WaitGroup
		for _, rank := range []int{2, 0, 1} {
			task := &Task{Rank: rank}
			runs.Go(func() {
				recordRank := func(s *cluster.Snapshot) { rounds[s] = append(rounds[s], rank) }
				step := stepThatWaits(task, time.Minute, recordRank)
				if err := loop.Run(t.Context(), NoLimit, step, task); err != nil {
					t.Error(err)
				}
			})
		}
		runs.Wait()
		whole := 0
		for _, ranks := range rounds {
			if !slices.IsSorted(ranks) {
				t.Fatalf("a round went in the order %v", ranks)
			}
			if len(ranks) == 3 {
				whole++
			}
		}
		if whole < int(time.Minute/defaultTick)-1 {
			t.Errorf("only %d of %d rounds served every run", whole, len(rounds))
		}
	})
}

func TestARunEndsAlone(t *testing.T) {
	const stall = time.Minute
	const ages = 10 * time.Minute
	tests := map[string]struct {
		task  Task
		want  error
		after time.Duration
	}{
		"it stalls":           {Task{}, ErrStalled, stall},
		"it times out":        {Task{Timeout: stall / 2}, context.DeadlineExceeded, stall / 2},
		"it waits for others": {Task{Timeout: stall / 2, TimeoutsPaused: true}, nil, ages},
	}
	synctest.Test(t, func(t *testing.T) {
		loop := NewLoop(stillSource{})
		began := time.Now()
		var runs sync.WaitGroup
		for name, test := range tests {
			runs.Go(func() {
				step := stepThatWaits(&test.task, ages, func(*cluster.Snapshot) {})
				err := loop.Run(t.Context(), stall, step, &test.task)
				if took := time.Since(began); !errors.Is(err, test.want) || (took-test.after).Abs() > defaultTick {
					t.Errorf("%s: got %v after %v, want %v after %v", name, err, took, test.want, test.after)
				}
			})
		}
		runs.Wait()
	})
}
