package roll

import (
	"context"
	"sync"
	"time"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/schedule"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

const (
	// forecastInterval is the time between two forecasts while no node finishes.
	forecastInterval = 30 * time.Second
	// pausePerForecast is how many times its own duration must pass after a forecast, so that forecasts take only a
	// share of a core.
	pausePerForecast = 10
)

// endForecast keeps a roll's expected end current. A forecast of hundreds of nodes takes seconds, so it is made in
// the background.
type endForecast struct {
	running sync.WaitGroup

	mu  sync.Mutex
	end time.Time
	// The next forecast begins once both dueAt and pausedUntil have passed.
	dueAt, pausedUntil time.Time
	// cancel is set while a forecast is being made.
	cancel context.CancelFunc
}

func newEndForecast(first report.Estimate) *endForecast {
	now := time.Now()
	return &endForecast{end: now.Add(run.Duration(first.Seconds)), dueAt: now.Add(forecastInterval)}
}

// expectedEnd returns that of the latest forecast.
func (f *endForecast) expectedEnd() time.Time {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.end
}

// refreshIfDue begins a new forecast, from a copy of the schedule, if one is due and none is being made.
func (f *endForecast) refreshIfDue(ctx context.Context, s *cluster.Snapshot, current *schedule.Roll) {
	f.mu.Lock()
	defer f.mu.Unlock()
	began := time.Now()
	due := began.After(f.dueAt) && began.After(f.pausedUntil)
	if !due || f.cancel != nil {
		return
	}
	ctx, cancel := context.WithCancel(ctx)
	f.cancel = cancel
	f.dueAt = began.Add(forecastInterval)
	copied := current.Clone()
	f.running.Go(func() {
		defer cancel()
		forecast, err := copied.Forecast(ctx, s, func(*plan.Node) {})
		f.mu.Lock()
		defer f.mu.Unlock()
		if err == nil {
			f.end = began.Add(run.Duration(forecast.Estimate.Seconds))
		}
		f.cancel = nil
		f.pausedUntil = time.Now().Add(pausePerForecast * time.Since(began))
	})
}

// expire makes the next forecast due now.
func (f *endForecast) expire() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.dueAt = time.Time{}
}

// stop cancels any forecast that is being made, and waits for it.
func (f *endForecast) stop() {
	f.mu.Lock()
	if f.cancel != nil {
		f.cancel()
	}
	f.mu.Unlock()
	f.running.Wait()
}
