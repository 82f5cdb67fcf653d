package run

import (
	"context"
	"errors"
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/kube"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// Lock watches the cluster, checks the permission to lock, and takes the locks of some nodes. If a live run
// holds one of them, the error is an ErrIncomplete that wraps a kube.LockHeldError.
func (s *Session) Lock(ctx context.Context, request kube.LockRequest, nodes ...string) error {
	if err := s.Watch(ctx, nodes[0]); err != nil {
		return err
	}
	if err := s.Require(ctx, LockPermissions()); err != nil {
		return err
	}
	return s.WithinTimeout(ctx, func(ctx context.Context) error { return s.acquireLocks(ctx, request, nodes) })
}

func (s *Session) acquireLocks(ctx context.Context, request kube.LockRequest, nodes []string) error {
	s.IdentifyUser(ctx)
	s.Locks = s.Client.NewLocks(s.User, request)
	message := "locked by %s; waiting to see whether that run is alive"
	if request.TakeOver {
		message = "taking it over from %s; waiting for that run to stop"
	}
	var hadHolder atomic.Bool
	err := s.Locks.Acquire(ctx, nodes, func(node, holder string) {
		hadHolder.Store(true)
		if !request.Quiet {
			s.Log.For(node).Say(report.EventWaiting, reconcile.NodeRef(node), message, holder)
		}
	})
	if IsLockHeld(err) || errors.Is(err, kube.ErrLockLost) {
		return Incomplete(err)
	}
	if err != nil || !hadHolder.Load() {
		return err
	}
	return s.rereadAfterOtherRun(ctx, nodes)
}

// IsLockHeld reports whether an error says that a live run has a lock.
func IsLockHeld(err error) bool {
	_, held := errors.AsType[*kube.LockHeldError](err)
	return held
}

// rereadAfterOtherRun reads afresh whatever the last holder of the locks may have written. Its last writes may be
// later than our lists, and the watches may be behind.
func (s *Session) rereadAfterOtherRun(ctx context.Context, nodes []string) error {
	for _, kind := range []cluster.Kind{
		cluster.KindNode, cluster.KindBudget, cluster.KindVM, cluster.KindMigration, cluster.KindPolicy,
	} {
		if err := s.Client.Refresh(ctx, kind, metav1.ListOptions{}); err != nil {
			return err
		}
	}
	for _, node := range nodes {
		if err := s.Client.Refresh(ctx, cluster.KindPod, Where("spec.nodeName", node)); err != nil {
			return err
		}
	}
	return nil
}
