// Package reconcile is the one way in which vmdrain waits: take a snapshot, do what
// can be done, say what holds the rest, and repeat when anything changes.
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
	// tick serves the steps' own timers, such as a back-off.
	tick = 200 * time.Millisecond
	// A step may have spent its time on a request rather than on work, so its rest has a limit.
	restFactor, longestRest = 8, 100 * time.Millisecond
)

// Source supplies snapshots.
type Source interface {
	Snapshot() *cluster.Snapshot
	Changed() <-chan struct{}
}

// Step does what it can without waiting, and sets the Holds of each task.
type Step func(context.Context, *cluster.Snapshot) error

// Loop serves any number of Runs at once. In each round it takes one snapshot,
// and gives it to their steps one after another, so no two steps ever overlap.
type Loop struct {
	source Source
	wake   chan struct{}

	mu      sync.Mutex
	runs    []*run
	serving bool
}

type run struct {
	rank           int
	snapshots      chan *cluster.Snapshot
	stepped, ended chan struct{}
}

// NewLoop does nothing until a Run begins.
func NewLoop(source Source) *Loop { return &Loop{source: source, wake: make(chan struct{}, 1)} }

// Run repeats a step until no task has a hold. It ends early when any task's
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
		var waits []Wait
		for _, task := range tasks {
			waits = append(waits, task.Waits...)
		}
		switch {
		case err != nil:
		case len(waits) == 0:
			return nil
		case !slices.ContainsFunc(tasks, func(task *Task) bool { return !task.Yielding }):
			watchdog = newWatchdog(stallTimeout, time.Now())
		default:
			err = watchdog.check(waits, time.Now())
		}
		if err != nil && ctx.Err() == nil {
			return err
		}
		for _, task := range tasks {
			// A node does not pay for the time in which it only waits for the others.
			if task.Yielding || len(task.Waits) == 0 || !active(task.Waits) && active(waits) {
				task.stopClock()
			} else {
				task.startClock(cancel)
			}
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
	case <-l.wake:
	default:
	}
	l.serving = len(l.runs) > 0
	return slices.Clone(l.runs)
}

func (l *Loop) serve() {
	for runs := l.nextRound(); len(runs) > 0; runs = l.nextRound() {
		began := time.Now()
		snapshot := l.source.Snapshot()
		cost := time.Since(began)
		for _, r := range runs {
			select {
			case r.snapshots <- snapshot:
				select {
				case <-r.stepped:
				case <-r.ended:
				}
			case <-r.ended:
			}
		}
		// A busy cluster changes all the time. Resting in proportion to the work
		// keeps the loop from taking a whole core, and lets changes add up.
		if l.pause(max(2*cost, min(restFactor*time.Since(began), longestRest)), nil) {
			l.pause(max(tick, 20*cost), l.source.Changed())
		}
	}
}

// pause reports false if the loop was woken.
func (l *Loop) pause(limit time.Duration, changed <-chan struct{}) bool {
	select {
	case <-l.wake:
		return false
	case <-changed:
	case <-time.After(limit):
	}
	return true
}
