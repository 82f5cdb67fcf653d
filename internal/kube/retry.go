package kube

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
)

const (
	// callTimeout leaves room for an admission webhook's 10 s.
	callTimeout = 20 * time.Second
	// retryTimeout outlasts the restart of an API server.
	retryTimeout = time.Minute
)

// Transient reports whether the same request might succeed later.
func Transient(err error) bool {
	var answer apierrors.APIStatus
	if !errors.As(err, &answer) {
		return err != nil
	}
	code := answer.Status().Code
	busy := code == http.StatusTooManyRequests || code == http.StatusRequestTimeout
	return busy || code >= http.StatusInternalServerError
}

// Refused reports whether the API server will not have a write as it stands. A webhook may answer with any code.
func Refused(err error) bool {
	if err == nil || apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		return false
	}
	return !Transient(err) || strings.Contains(err.Error(), "webhook")
}

// WebhookDown reports whether a request failed because an admission webhook did not answer.
func WebhookDown(err error) bool {
	return err != nil && strings.Contains(err.Error(), "failed calling webhook")
}

// Call makes one request and sees it through even if ctx is cancelled: a write
// that was abandoned could land after the clean-up that should have undone it.
func Call[T any](ctx context.Context, request func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), callTimeout)
	defer cancel()
	return request(ctx)
}

// Do is Call for a request with no result.
func Do(ctx context.Context, request func(context.Context) error) error {
	_, err := Call(ctx, func(ctx context.Context) (struct{}, error) { return struct{}{}, request(ctx) })
	return err
}

// Retry repeats an idempotent request while its error is Transient or a conflict, for up to retryTimeout.
func Retry[T any](ctx context.Context, request func(context.Context) (T, error)) (T, error) {
	backoff := wait.Backoff{Duration: 50 * time.Millisecond, Factor: 2, Jitter: 0.2, Steps: 6}
	deadline := time.Now().Add(retryTimeout)
	for {
		limited, cancel := context.WithTimeout(ctx, retryTimeout)
		result, err := request(limited)
		cancel()
		worthRetrying := Transient(err) || apierrors.IsConflict(err)
		if !worthRetrying || time.Now().After(deadline) {
			return result, err
		}
		select {
		case <-ctx.Done():
			return result, err
		case <-time.After(backoff.Step()):
		}
	}
}
