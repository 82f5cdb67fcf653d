package roll

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

var (
	// ErrPaused is why a roll stops when someone pauses it.
	ErrPaused = errors.New("paused")
	// errAskedToStop is why it stops if Options.Stop gives no cause.
	errAskedToStop = errors.New("it was asked to stop")
)

// heedStopRequests stops the roll when Options.Stop says so or someone pauses it, from now until end is called.
func (r *roll) heedStopRequests(ctx context.Context) (end func()) {
	// A request that came during the planning has to be seen before the first node is taken.
	select {
	case cause := <-r.options.Stop:
		r.stopOnRequest(cause)
	default:
	}
	ctx, cancel := context.WithCancel(ctx)
	var listeners sync.WaitGroup
	listeners.Go(func() {
		select {
		case cause := <-r.options.Stop:
			r.stopOnRequest(cause)
		case <-ctx.Done():
		}
	})
	listeners.Go(func() {
		r.lease.AnswerPauses(ctx, func(requester string) {
			r.stopOnRequest(fmt.Errorf("%w by %s", ErrPaused, requester))
		})
	})
	return func() {
		cancel()
		listeners.Wait()
	}
}

// stopOnRequest stops the roll, and says what it will still do. Only the first request counts.
func (r *roll) stopOnRequest(cause error) {
	if cause == nil {
		cause = errAskedToStop
	}
	r.locked(func() {
		if r.stopCause != nil {
			return
		}
		r.stopCause = cause
		r.Log.Say(report.EventStep, report.Object{}, "the roll is stopping (%v): %s", cause, r.describeStopping())
		r.stop()
	})
	r.Loop.Wake()
}

// describeStopping says what a roll that stops now does with the nodes that are out. Hold the mutex.
func (r *roll) describeStopping() string {
	var begun, notBegun []string
	for _, out := range r.schedule.Out() {
		if out.Drained {
			begun = append(begun, out.Node)
		} else {
			notBegun = append(notBegun, out.Node)
		}
	}
	parts := []string{"it begins no further command"}
	if len(begun) > 0 {
		parts = append(parts, "finishes "+text.ShortList(begun))
	}
	if len(notBegun) > 0 {
		parts = append(parts, "calls off the drain of "+text.ShortList(notBegun))
	}
	return strings.Join(parts, "; it ")
}
