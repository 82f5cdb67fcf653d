package kube

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

const (
	startupPoll = 500 * time.Millisecond
	// readyTimeout is how long a server may answer that it is not ready. One check that has nothing to do with us can
	// keep it so for good.
	readyTimeout = time.Minute
)

// AwaitServer returns nil once the API server has started. Until then it may forbid everything, or not know KubeVirt's
// kinds. onWait is told each new cause of the wait. If the context ends first, the error has the last one.
func (c *Client) AwaitServer(ctx context.Context, onWait func(cause error)) error {
	var last error
	var answeringSince time.Time
	err := wait.PollUntilContextCancel(ctx, startupPoll, true, func(ctx context.Context) (bool, error) {
		code, cause := c.readiness(ctx)
		switch code {
		case http.StatusOK, http.StatusUnauthorized, http.StatusNotFound:
			return true, nil // With the last two there is nothing to learn here, and the first real request says more.
		case http.StatusInternalServerError, http.StatusForbidden:
			if answeringSince.IsZero() {
				answeringSince = time.Now()
			}
			cause = fmt.Errorf("the API server at %s is still starting", c.host)
		default:
			answeringSince = time.Time{}
			cause = fmt.Errorf("cannot reach the API server at %s: %w", c.host, cause)
		}
		isNew := last == nil || cause.Error() != last.Error()
		if isNew && ctx.Err() == nil {
			last = cause
			onWait(cause)
		}
		return !answeringSince.IsZero() && time.Since(answeringSince) >= readyTimeout, nil
	})
	switch {
	case err == nil:
		return nil
	case last == nil:
		return context.Cause(ctx)
	}
	return fmt.Errorf("%w: %w", context.Cause(ctx), last)
}

// readiness asks the server whether it is ready. The code is zero if there was no answer.
func (c *Client) readiness(ctx context.Context) (code int, err error) {
	if !c.interactive {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, pingTimeout)
		defer cancel()
	}
	err = c.Discovery().RESTClient().Get().AbsPath("/readyz").MaxRetries(0).Do(ctx).StatusCode(&code).Error()
	return code, err
}
