package kube

import (
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// Contention rests on versions, which only a real server keeps. These tests are of the holder's timers.
func TestHowALockStandsWhenItsRenewalsFail(t *testing.T) {
	leases := coordinationv1.Resource("leases")
	for name, test := range map[string]struct {
		failure             error
		soon, late, further error
	}{
		"they succeed":         {nil, nil, nil, nil},
		"the server is away":   {errors.New("EOF"), nil, ErrLockStale, nil},
		"the token has lapsed": {apierrors.NewUnauthorized(""), nil, ErrUnauthorized, nil},
		"the lease is gone":    {apierrors.NewNotFound(leases, ""), ErrLockLost, ErrLockLost, ErrLockLost},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				server := fake.NewSimpleClientset()
				var mended atomic.Bool
				server.PrependReactor("patch", leases.Resource,
					func(action clienttesting.Action) (bool, runtime.Object, error) {
						patch, _ := action.(clienttesting.PatchAction)
						fails := test.failure != nil && patch.GetName() == cluster.LockName("n2") && !mended.Load()
						return fails, nil, test.failure
					})
				client := &Client{Interface: server, clock: &serverClock{}}
				locks := client.NewLocks("admin", LockRequest{Purpose: cluster.LockDrain})
				if err := locks.Acquire(t.Context(), []string{"n1", "n2"}, nil); err != nil {
					t.Fatal(err)
				}
				wantAfter := func(d time.Duration, want error) {
					t.Helper()
					time.Sleep(d)
					both := locks.Check("n1", "n2")
					first := locks.Check("n1")
					if !errors.Is(both, want) || first != nil {
						t.Errorf("got %v for both and %v for the first, want %v and nil", both, first, want)
					}
				}
				wantAfter(lockValidity-time.Second, test.soon)
				wantAfter(2*time.Second, test.late) // A contender would still be waiting.
				mended.Store(true)
				wantAfter(2*retryInterval, test.further)

				locks.Release(t.Context())
				left, err := server.CoordinationV1().Leases(corev1.NamespaceNodeLease).
					List(t.Context(), metav1.ListOptions{})
				if err != nil || len(left.Items) > 0 {
					t.Errorf("after the release got %v, %v", left, err)
				}
			})
		})
	}
}
