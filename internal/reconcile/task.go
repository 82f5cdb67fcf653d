package reconcile

import (
	"context"
	"fmt"
	"time"
)

// Task is the work on one node, with a deadline of its own.
type Task struct {
	// Timeout bounds Spent. Zero means no limit.
	Timeout time.Duration
	// Spent is the time that has gone into the task, over every Run.
	Spent time.Duration
	// Waits are those of the last step.
	Waits []Wait
	// TimeoutsPaused is set by a step that only waits for another node of its roll. That time counts against neither
	// the timeout nor the stall timeout.
	TimeoutsPaused bool
	// Rank orders the steps of one round. The lower goes first, and so gets the free migration slots first.
	Rank int

	// timer is set while the clock runs.
	timer   *time.Timer
	started time.Time
}

// TimeoutError is a timeout that has run out.
type TimeoutError time.Duration

func (e TimeoutError) Error() string { return fmt.Sprintf("timed out after %s", time.Duration(e)) }
func (e TimeoutError) Unwrap() error { return context.DeadlineExceeded }

// Expired reports, between one Run and the next, whether the timeout has run out.
func (t *Task) Expired() bool { return t.Timeout > 0 && t.Spent >= t.Timeout }

// startClock begins to count time as Spent, and calls cancel when the timeout runs out.
func (t *Task) startClock(cancel context.CancelCauseFunc) {
	expired := TimeoutError(t.Timeout)
	switch {
	case t.Expired():
		cancel(expired)
	case t.Timeout > 0 && t.timer == nil:
		t.started = time.Now()
		t.timer = time.AfterFunc(t.Timeout-t.Spent, func() { cancel(expired) })
	}
}

// stopClock adds the time since startClock to Spent, and stops counting.
func (t *Task) stopClock() {
	if t.timer != nil {
		t.timer.Stop()
		t.timer = nil
		t.Spent += time.Since(t.started)
	}
}
