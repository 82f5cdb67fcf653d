package reconcile

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// stillSource never changes, so that only the clock drives a loop.
type stillSource struct{}

func (stillSource) Snapshot() *cluster.Snapshot { return cluster.New(time.Now()) }
func (stillSource) Changed() <-chan struct{}    { return nil }

func waitOn(name string, state State) Wait {
	return WaitFor(NodeRef(name), state, report.ReasonQueued, "waiting")
}

// phase is what a step returns for a while.
type phase struct {
	lasts time.Duration
	waits []Wait
}

func during(lasts time.Duration, waits ...Wait) phase { return phase{lasts, waits} }

// stepThrough returns a step that goes through the phases, and then has nothing to wait for.
func stepThrough(phases ...phase) func(context.Context, *cluster.Snapshot) ([]Wait, error) {
	began := time.Now()
	return func(_ context.Context, s *cluster.Snapshot) ([]Wait, error) {
		end := began
		for _, p := range phases {
			end = end.Add(p.lasts)
			if s.Now.Before(end) {
				return p.waits, nil
			}
		}
		return nil, nil
	}
}

func TestRun(t *testing.T) {
	const stall = time.Minute
	const ages = 10 * time.Minute
	a := waitOn("a", Waiting)
	b := waitOn("b", Waiting)
	failed := waitOn("c", Failed)
	for name, test := range map[string]struct {
		phases []phase
		want   error
		after  time.Duration
	}{
		"nothing to do":            {nil, nil, 0},
		"a wait stalls":            {[]phase{during(ages, a)}, ErrStalled, stall},
		"work never stalls":        {[]phase{during(ages, a, waitOn("b", Working))}, nil, ages},
		"fewer waits are progress": {[]phase{during(stall/2, a, b), during(ages, a)}, ErrStalled, stall * 3 / 2},
		"circling is no progress": {
			[]phase{during(stall/4, a), during(stall/4, b), during(stall/4, a), during(ages, b)},
			ErrStalled,
			stall * 5 / 4,
		},
		"a failure that stands": {[]phase{during(ages, failed, waitOn("a", Queued))}, ErrFailed, confirmAfter},
		"a failure that passes": {[]phase{during(confirmAfter/2, failed)}, nil, confirmAfter / 2},
		"a failure awaits the others": {
			[]phase{during(stall/2, failed, a), during(ages, failed)}, ErrFailed, stall/2 + confirmAfter,
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				began := time.Now()
				waits, err := runOneTask(t.Context(), stillSource{}, stall, stepThrough(test.phases...))
				if took := time.Since(began); !errors.Is(err, test.want) || (took-test.after).Abs() > defaultTick {
					t.Errorf("got %v after %v, want %v after %v", err, took, test.want, test.after)
				}
				if (len(waits) == 0) != (err == nil) {
					t.Errorf("got the waits %v with the error %v", waits, err)
				}
			})
		})
	}
}

func TestRunReturnsTheCauseOfACancellation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cause := errors.New("enough")
		ctx, cancel := context.WithTimeoutCause(t.Context(), time.Minute, cause)
		defer cancel()
		step := stepThrough(during(time.Hour, waitOn("a", Waiting)))
		waits, err := runOneTask(ctx, stillSource{}, NoLimit, step)
		if !errors.Is(err, cause) || len(waits) != 1 {
			t.Errorf("got %v and %v", waits, err)
		}
	})
}

func TestBackoff(t *testing.T) {
	for name, test := range map[string]struct {
		err         error
		state       State
		least, most int
	}{
		"a passing error backs off": {apierrors.NewTooManyRequests("busy", 0), Waiting, 10, 20},
		"a lost reply backs off":    {errors.New("EOF"), Waiting, 10, 20},
		"a refusal is final":        {apierrors.NewBadRequest("no"), Failed, 1, 1},
		"a denial is doubted first": {
			apierrors.NewForbidden(schema.GroupResource{}, "a", errors.New("no")), Failed, deniedTries, deniedTries,
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				backoff := NewBackoff()
				attempts := 0
				var last Wait
				for range time.Minute / defaultTick {
					last, _ = backoff.Try(NodeRef("a"), "trying", func() error {
						attempts++
						return test.err
					})
					time.Sleep(defaultTick)
				}
				if attempts < test.least || attempts > test.most || last.State != test.state {
					t.Errorf("%d attempts in a minute, and then %+v", attempts, last)
				}
				if _, delayed := backoff.Delayed(NodeRef("b")); delayed {
					t.Error("another object has to rest too")
				}
			})
		})
	}
}

func TestLogReportsAWaitOnlyOnce(t *testing.T) {
	var said []string
	log := NewLog(func(e report.Event) {
		if e.Type != report.EventProgress {
			said = append(said, e.Object.Name)
		}
	})
	for range 2 {
		log.Progress(report.Progress{}, []Wait{
			waitOn("queued", Queued),
			waitOn("routine", Waiting).Quiet(),
			waitOn("waiting", Waiting),
			waitOn("failed", Failed),
		})
	}
	if got := fmt.Sprint(said); got != "[waiting failed]" {
		t.Errorf("said %s", got)
	}
}

func TestLogRepeatsWhatHappensAgain(t *testing.T) {
	var said []string
	log := NewLog(func(e report.Event) {
		if e.Type != report.EventProgress {
			said = append(said, e.Object.Name)
		}
	})
	for range 2 {
		log.Say(report.EventAction, NodeRef("action"), "opened")
		log.WarnOnce(NodeRef("lasting"), "stuck")
		log.Progress(report.Progress{}, []Wait{waitOn("wait", Waiting)})
		log.For("other").Progress(report.Progress{}, nil)
		log.Progress(report.Progress{}, []Wait{waitOn("wait", Waiting)})
		log.Progress(report.Progress{}, nil)
	}
	if got := fmt.Sprint(said); got != "[action lasting wait action wait]" {
		t.Errorf("said %s", got)
	}
}

// runOneTask is Run for a single task with no timeout. It returns the last waits.
func runOneTask(
	ctx context.Context, source Source, stallTimeout time.Duration,
	step func(context.Context, *cluster.Snapshot) ([]Wait, error),
) ([]Wait, error) {
	var task Task
	err := NewLoop(source).Run(ctx, stallTimeout, func(ctx context.Context, s *cluster.Snapshot) (err error) {
		task.Waits, err = step(ctx, s)
		return err
	}, &task)
	return task.Waits, err
}

func TestATasksTimeoutCountsOnlyItsOwnWork(t *testing.T) {
	const minute = time.Minute
	waiting := waitOn("a", Working)
	queued := waitOn("b", Queued)
	for name, test := range map[string]struct {
		other, own []phase
		want       error
		after      time.Duration
	}{
		"at work with another": {
			[]phase{during(9*minute, waiting)},
			[]phase{during(9*minute, waiting)},
			context.DeadlineExceeded,
			2 * minute,
		},
		"done early": {
			[]phase{during(9*minute, waiting)}, []phase{during(minute, waiting)}, nil, 9 * minute,
		},
		"queued behind another": {
			[]phase{during(5*minute, waiting)},
			[]phase{during(5*minute, queued), during(9*minute, waiting)},
			context.DeadlineExceeded,
			7 * minute,
		},
		"queued behind nothing": {nil, []phase{during(9*minute, queued)}, context.DeadlineExceeded, 2 * minute},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				began := time.Now()
				other := &Task{}
				own := &Task{Timeout: 2 * minute}
				steps := map[*Task]func(context.Context, *cluster.Snapshot) ([]Wait, error){
					other: stepThrough(test.other...),
					own:   stepThrough(test.own...),
				}
				err := NewLoop(stillSource{}).Run(t.Context(), NoLimit,
					func(ctx context.Context, s *cluster.Snapshot) error {
						for task, step := range steps {
							task.Waits, _ = step(ctx, s)
						}
						return nil
					}, other, own)
				if took := time.Since(began); !errors.Is(err, test.want) || (took-test.after).Abs() > defaultTick {
					t.Errorf("got %v after %v, want %v after %v", err, took, test.want, test.after)
				}
			})
		})
	}
}
