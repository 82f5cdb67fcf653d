// Package reconcile is the one way in which vmdrain waits: take a snapshot, do what
// can be done, say what the rest waits for, and repeat when anything changes.
package reconcile

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

const (
	// defaultTick is the default of Loop.Tick.
	defaultTick = 200 * time.Millisecond
	// restFactor is how many times as long as a round took the loop rests after it.
	restFactor = 8
	// longestRest limits that, since a step may have spent its time on a request rather than on work.
	longestRest = 100 * time.Millisecond
)

// Source supplies snapshots.
type Source interface {
	Snapshot() *cluster.Snapshot
	Changed() <-chan struct{}
}

// Step does what it can without waiting, and sets the Waits of each task.
type Step func(context.Context, *cluster.Snapshot) error

// Loop serves any number of Runs at once. In each round it takes one snapshot,
// and gives it to their steps one after another, so no two steps ever overlap.
type Loop struct {
	// Tick is the time between two rounds while nothing changes. It serves the steps' own timers, such as a
	// back-off. Set it before the first Run.
	Tick time.Duration

	source Source
	wake   chan struct{}

	mu      sync.Mutex
	runs    []*run
	serving bool
}

// run is the loop's side of one call of Run.
type run struct {
	rank int
	// snapshots starts a step, and stepped says that it has returned.
	snapshots chan *cluster.Snapshot
	stepped   chan struct{}
	// ended is closed when Run returns.
	ended chan struct{}
}

// NewLoop does nothing until a Run begins.
func NewLoop(source Source) *Loop {
	return &Loop{Tick: defaultTick, source: source, wake: make(chan struct{}, 1)}
}

// Run repeats a step until no task has a Wait. It ends early when any task's
// timeout runs out, and gives up when none has made progress for stallTimeout.
func (l *Loop) Run(ctx context.Context, stallTimeout time.Duration, step Step, tasks ...*Task) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	r := &run{snapshots: make(chan *cluster.Snapshot), stepped: make(chan struct{}), ended: make(chan struct{})}
	for _, task := range tasks {
		r.rank = task.Rank
		task.startClock(cancel)
		defer task.stopClock()
	}
	l.join(r)
	defer l.leave(r)
	watchdog := newWatchdog(stallTimeout, time.Now())
	for {
		var snapshot *cluster.Snapshot
		select {
		case snapshot = <-r.snapshots:
		case <-ctx.Done():
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		err := step(ctx, snapshot)
		r.stepped <- struct{}{}
		waits := allWaits(tasks)
		if err == nil && len(waits) == 0 {
			return nil
		}
		if err == nil {
			if allYielding(tasks) {
				watchdog = newWatchdog(stallTimeout, time.Now())
			} else {
				err = watchdog.check(waits, time.Now())
			}
		}
		// After a cancellation, the next pass returns its cause instead.
		if err != nil && ctx.Err() == nil {
			return err
		}
		updateClocks(tasks, anyActive(waits), cancel)
	}
}

func allWaits(tasks []*Task) []Wait {
	var waits []Wait
	for _, task := range tasks {
		waits = append(waits, task.Waits...)
	}
	return waits
}

func allYielding(tasks []*Task) bool {
	return !slices.ContainsFunc(tasks, func(task *Task) bool { return !task.TimeoutsPaused })
}

// updateClocks stops the clock of each task that is done or only waits for other tasks, and starts that of the rest.
func updateClocks(tasks []*Task, anyTaskActive bool, cancel context.CancelCauseFunc) {
	for _, task := range tasks {
		done := len(task.Waits) == 0
		waitsForOthers := task.TimeoutsPaused || anyTaskActive && !anyActive(task.Waits)
		if done || waitsForOthers {
			task.stopClock()
		} else {
			task.startClock(cancel)
		}
	}
}

// Wake begins the next round at once, for news that is not in the cluster.
func (l *Loop) Wake() {
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

// join adds a run to the next round, and starts the goroutine that serves the rounds if there is none.
func (l *Loop) join(r *run) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.runs = append(l.runs, r)
	slices.SortStableFunc(l.runs, func(a, b *run) int { return cmp.Compare(a.rank, b.rank) })
	l.Wake()
	if !l.serving {
		l.serving = true
		go l.serve()
	}
}

// leave takes a run out of the loop.
func (l *Loop) leave(r *run) {
	l.mu.Lock()
	defer l.mu.Unlock()
	close(r.ended)
	l.runs = slices.DeleteFunc(l.runs, func(other *run) bool { return other == r })
	l.Wake()
}

// nextRound returns the runs to serve. If there is none, serve has to return.
func (l *Loop) nextRound() []*run {
	l.mu.Lock()
	defer l.mu.Unlock()
	select {
	case <-l.wake: // This round answers it.
	default:
	}
	l.serving = len(l.runs) > 0
	return slices.Clone(l.runs)
}

// serve runs round after round, until no run is left.
func (l *Loop) serve() {
	for {
		runs := l.nextRound()
		if len(runs) == 0 {
			return
		}
		began := time.Now()
		snapshot := l.source.Snapshot()
		snapshotTime := time.Since(began)
		for _, r := range runs {
			r.stepWith(snapshot)
		}
		l.awaitNextRound(snapshotTime, time.Since(began))
	}
}

// stepWith hands a run a snapshot, and returns when its step has returned or the run has ended.
func (r *run) stepWith(snapshot *cluster.Snapshot) {
	select {
	case r.snapshots <- snapshot:
	case <-r.ended:
		return
	}
	select {
	case <-r.stepped:
	case <-r.ended:
	}
}

// awaitNextRound rests, and then waits for a change in the cluster or for the tick. Wake cuts both short.
func (l *Loop) awaitNextRound(snapshotTime, roundTime time.Duration) {
	// A busy cluster changes all the time. Resting in proportion to the work
	// keeps the loop from taking a whole core, and lets changes add up.
	rest := max(2*snapshotTime, min(restFactor*roundTime, longestRest))
	select {
	case <-l.wake:
		return
	case <-time.After(rest):
	}
	select {
	case <-l.wake:
	case <-l.source.Changed():
	case <-time.After(max(l.Tick, 20*snapshotTime)):
	}
}
