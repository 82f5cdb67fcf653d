package run

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
)

// cleanupTimeout bounds each part of the clean-up after a run has been cut short.
const cleanupTimeout = 30 * time.Second

// CleanupContext returns a context that outlasts the cancellation of ctx, for a limited time.
func CleanupContext(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
}

// RestartTimeout gives the session its whole timeout again.
func (s *Session) RestartTimeout() { s.timeoutStart = time.Now() }

// TimeSpent returns how much of the timeout has been used.
func (s *Session) TimeSpent() time.Duration { return time.Since(s.timeoutStart) }

// WithinTimeout runs work that is no step of the loop, within what is left of the timeout. If the timeout or the
// context ends the work, the error says so, and is an ErrIncomplete unless the cluster was never read.
func (s *Session) WithinTimeout(ctx context.Context, work func(context.Context) error) error {
	limited := ctx
	if timeout := s.Options.Timeout; timeout > 0 {
		var cancel context.CancelFunc
		limited, cancel = context.WithDeadlineCause(ctx, s.timeoutStart.Add(timeout), reconcile.TimeoutError(timeout))
		defer cancel()
	}
	err := work(limited)
	cutShort := err != nil && limited.Err() != nil
	if !cutShort || errors.Is(err, ErrIncomplete) {
		return err
	}
	neverRead := s.Client == nil && s.saved == nil
	if neverRead && ctx.Err() == nil {
		return fmt.Errorf("cannot read the cluster: %w", context.Cause(limited))
	}
	return Incomplete(context.Cause(limited))
}

// Sleep waits for a while. If the context ends first, it returns the cause.
func Sleep(ctx context.Context, duration time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(duration):
		return nil
	}
}

// untilCancelled runs work that cannot be cancelled, such as planning, and stops waiting for it when the context
// ends. The work may then go on in the background, so it must write nothing that the caller can see.
func untilCancelled[T any](ctx context.Context, work func() (T, error)) (T, error) {
	type outcome struct {
		result T
		err    error
	}
	done := make(chan outcome, 1)
	go func() {
		result, err := work()
		done <- outcome{result, err}
	}()
	select {
	case o := <-done:
		if ctx.Err() == nil {
			return o.result, o.err
		}
	case <-ctx.Done():
	}
	var none T
	return none, Incomplete(context.Cause(ctx))
}
