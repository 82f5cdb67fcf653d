package roll

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

var (
	// ErrPaused is why a roll stops when someone pauses it.
	ErrPaused = errors.New("paused")
	// errAskedToStop is why it stops if Options.Stop gives no cause.
	errAskedToStop = errors.New("it was asked to stop")
)

// heedStopRequests calls stop whenever Options.Stop says so or someone pauses the roll, until end is called.
func (r *roll) heedStopRequests(ctx context.Context, stop func(cause error)) (end func()) {
	// A request that has come already must be seen before the caller begins anything.
	select {
	case cause := <-r.options.Stop:
		stop(cmp.Or(cause, errAskedToStop))
	default:
	}
	ctx, cancel := context.WithCancel(ctx)
	var listeners sync.WaitGroup
	listeners.Go(func() {
		select {
		case cause := <-r.options.Stop:
			stop(cmp.Or(cause, errAskedToStop))
		case <-ctx.Done():
		}
	})
	// A run that has no node to take has no lease.
	if r.lease != nil {
		pause := func(requester string) { stop(fmt.Errorf("%w by %s", ErrPaused, requester)) }
		listeners.Go(func() { r.lease.AnswerPauses(ctx, pause) })
	}
	return func() {
		cancel()
		listeners.Wait()
	}
}

// untilStopRequest returns a context that a request to stop interrupts. It is for the work that follows the last
// node, in which there is no command to see through.
func (r *roll) untilStopRequest(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	interrupt := func(cause error) { cancel(fmt.Errorf("%w (%w)", run.ErrInterrupted, cause)) }
	endHeeding := r.heedStopRequests(ctx, interrupt)
	return ctx, func() {
		endHeeding()
		cancel(nil)
	}
}

// stopOnRequest stops the roll, and says what it will still do. Only the first request counts.
func (r *roll) stopOnRequest(cause error) {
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
