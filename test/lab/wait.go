package lab

import (
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// defaultTimeout bounds a wait whose context has no deadline.
const defaultTimeout = time.Minute

// Eventually calls check until it returns nil. If the context ends first, or
// a minute passes and it has no deadline, the error includes check's last one.
func Eventually(ctx context.Context, check func(context.Context) error) error {
	if _, bounded := ctx.Deadline(); !bounded {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, defaultTimeout)
		defer cancel()
	}
	var last error
	// Short waits end promptly, and long ones do not load the API server.
	backoff := wait.Backoff{Duration: 20 * time.Millisecond, Factor: 1.15, Steps: 100, Cap: 500 * time.Millisecond}
	err := backoff.DelayFunc().Until(ctx, true, true, func(ctx context.Context) (bool, error) {
		err := check(ctx)
		if ctx.Err() == nil {
			last = err
		}
		return err == nil, nil
	})
	if err != nil {
		return errors.Join(err, last)
	}
	return nil
}

// Expect returns nil if a condition holds, and otherwise the formatted error.
func Expect(condition bool, format string, args ...any) error {
	if condition {
		return nil
	}
	return fmt.Errorf(format, args...)
}
