package engine

import (
	"context"
	"sync"
	"time"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/schedule"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// outlook keeps a roll's expected end current. A forecast of hundreds of nodes takes seconds, so it is made
// beside the loop.
type outlook struct {
	forecasts sync.WaitGroup

	mu       sync.Mutex
	expected time.Time
	// The next forecast waits for both due and rested, so that forecasts take only a share of a core.
	due, rested time.Time
	// cancel is set while one is being made.
	cancel context.CancelFunc
}

// outlookInterval is the time between two forecasts while no node finishes.
const outlookInterval = 30 * time.Second

func newOutlook(first report.Estimate) *outlook {
	return &outlook{expected: time.Now().Add(duration(first.Seconds)), due: time.Now().Add(outlookInterval)}
}

// end returns the latest expectation, and begins a new forecast if one is due.
func (o *outlook) end(ctx context.Context, s *cluster.Snapshot, schedule *schedule.Roll) time.Time {
	o.mu.Lock()
	defer o.mu.Unlock()
	if began := time.Now(); o.cancel == nil && began.After(o.due) && began.After(o.rested) {
		ctx, o.cancel = context.WithCancel(ctx)
		o.due = began.Add(outlookInterval)
		schedule := schedule.Clone()
		o.forecasts.Go(func() {
			forecast, err := schedule.Forecast(ctx, s, func(*plan.Node) {})
			o.mu.Lock()
			defer o.mu.Unlock()
			o.cancel()
			if err == nil {
				o.expected = began.Add(duration(forecast.Estimate.Seconds))
			}
			const restFactor = 10
			o.cancel = nil
			o.rested = time.Now().Add(restFactor * time.Since(began))
		})
	}
	return o.expected
}

// expire has the next forecast made as soon as may be.
func (o *outlook) expire() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.due = time.Time{}
}

// stop waits until no forecast is being made.
func (o *outlook) stop() {
	o.mu.Lock()
	if o.cancel != nil {
		o.cancel()
	}
	o.mu.Unlock()
	o.forecasts.Wait()
}
