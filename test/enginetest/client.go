package enginetest

import (
	"context"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/internal/kube"
	"github.com/vmdrain/kubectl-vmdrain/test/fixture"
)

// This file has the methods of run.Client that package fake lacks. Locks and permissions are the API server's
// business, so they are only what a test says that they are.

// Watch has nothing to start, since the fake's snapshots are never behind.
func (*Cluster) Watch(context.Context, func(string)) (func(), error) { return func() {}, nil }

// ReadUnwatched has nothing to catch up with.
func (*Cluster) ReadUnwatched(context.Context) error { return nil }

// ForgetLookups has nothing to forget.
func (*Cluster) ForgetLookups() {}

// Ping always gets an answer.
func (*Cluster) Ping(context.Context) error { return nil }

// User is always admin.
func (*Cluster) User(context.Context) string { return "admin" }

// RecordWarning keeps nothing.
func (*Cluster) RecordWarning(context.Context, *corev1.Node, string, string) error { return nil }

// ReadHeartbeats returns what Heartbeats does or, without that, the heartbeat on the node, undated.
func (c *Cluster) ReadHeartbeats(_ context.Context, node string) (cluster.NodeHeartbeats, error) {
	if c.Heartbeats != nil {
		return c.Heartbeats(), nil
	}
	return cluster.HeartbeatsOf(c.Snapshot().Node(node), nil), nil
}

// Require allows everything, unless CheckPermissions is set.
func (c *Cluster) Require(_ context.Context, _ *kube.PermissionCache, needs []kube.Permission) error {
	if c.CheckPermissions == nil {
		return nil
	}
	return c.CheckPermissions(needs)
}

// NewLocks returns locks that stand as LockError says.
func (c *Cluster) NewLocks(string, kube.LockRequest) run.Locks { return locks{c} }

// RemoveDeadLock deletes the Lease at once, unless Refuse refuses "unlock".
func (c *Cluster) RemoveDeadLock(_ context.Context, lease *coordinationv1.Lease) error {
	if c.Refuse != nil {
		if err := c.Refuse("unlock"); err != nil {
			return err
		}
	}
	c.Delete(lease)
	return nil
}

// AnnounceRoll returns a lease that is never lost, and on which Pauses arrive.
func (c *Cluster) AnnounceRoll(context.Context, string, string, []string) (run.RollLease, error) {
	return rollLease{c.Pauses}, nil
}

// OtherRolls returns Rolls.
func (c *Cluster) OtherRolls(context.Context, []string, run.RollLease, func(kube.OtherRoll)) ([]kube.OtherRoll, error) {
	return c.Rolls, nil
}

// ForgetRolls leaves Rolls as they are.
func (*Cluster) ForgetRolls(context.Context, []kube.OtherRoll) {}

type locks struct{ cluster *Cluster }

func (locks) Acquire(context.Context, []string, func(node, holder string)) error { return nil }
func (locks) Release(context.Context)                                            {}
func (locks) Since(string) metav1.Time {
	return metav1.NewTime(fixture.Now())
}

func (l locks) Check(...string) error {
	if l.cluster.LockError == nil {
		return nil
	}
	return l.cluster.LockError()
}

func (locks) WhileHeld(ctx context.Context, _ string) (context.Context, context.CancelFunc) {
	return context.WithCancel(ctx)
}

func (locks) WithShutdowns(_ context.Context, work func(func() error) error) error {
	return work(func() error { return nil })
}

type rollLease struct{ pauses <-chan string }

func (rollLease) Check() error            { return nil }
func (rollLease) Release(context.Context) {}

func (l rollLease) AnswerPauses(ctx context.Context, pause func(requester string)) {
	for {
		select {
		case requester := <-l.pauses:
			pause(requester)
		case <-ctx.Done():
			return
		}
	}
}
