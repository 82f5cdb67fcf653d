package kube

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

func TestRetry(t *testing.T) {
	var pods schema.GroupResource
	for name, test := range map[string]struct {
		err     error
		retried bool
	}{
		"no answer":   {errors.New("EOF"), true},
		"too many":    {apierrors.NewTooManyRequests("", 0), true},
		"unavailable": {apierrors.NewServiceUnavailable(""), true},
		"a conflict":  {apierrors.NewConflict(pods, "a", errors.New("")), true},
		"forbidden":   {apierrors.NewForbidden(pods, "a", errors.New("")), false},
		"not found":   {apierrors.NewNotFound(pods, "a"), false},
	} {
		synctest.Test(t, func(t *testing.T) {
			tries := 0
			_, err := Retry(t.Context(), func(context.Context) (int, error) {
				tries++
				return 0, test.err
			})
			if !errors.Is(err, test.err) || (tries > 1) != test.retried {
				t.Errorf("%s: got %v after %d tries", name, err, tries)
			}
		})
	}
}

func TestAWriteOutlivesACancellation(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := Do(ctx, context.Context.Err); err != nil {
		t.Error(err)
	}
}
