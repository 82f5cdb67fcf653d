package run

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/kube"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// NodeTask is the work on one node. Each step of the loop sets its Waits and its Progress.
type NodeTask struct {
	*Session
	reconcile.Task
	// Name is that of the node. It is empty for work that concerns no single node.
	Name string
	// Log speaks of this node.
	Log      reconcile.Log
	Backoff  *reconcile.Backoff
	Progress report.Progress
	Timeline Timeline
}

// NewTask returns the work on a node, with the whole of the session's timeout to itself.
func (s *Session) NewTask(node string) *NodeTask {
	return &NodeTask{
		Session:  s,
		Task:     reconcile.Task{Timeout: s.Options.Timeout, Rank: s.rank},
		Name:     node,
		Log:      s.Log.For(node),
		Backoff:  reconcile.NewBackoff(),
		Timeline: Timeline{origin: s.StartedAt},
	}
}

// NewCleanupTask returns a task for the clean-up after this one. It has no timeout, and leaves this one's waits alone.
func (n *NodeTask) NewCleanupTask(progress report.Progress) *NodeTask {
	return &NodeTask{Session: n.Session, Name: n.Name, Log: n.Log, Progress: progress}
}

// Repeat runs a step until no task waits for anything, and logs the tasks' progress after each. It gives up if
// none has made progress for stallTimeout.
func (s *Session) Repeat(
	ctx context.Context, stallTimeout time.Duration, step reconcile.Step, nodes ...*NodeTask,
) error {
	tasks := make([]*reconcile.Task, len(nodes))
	for i, n := range nodes {
		tasks[i] = &n.Task
	}
	stepAndLog := func(ctx context.Context, snapshot *cluster.Snapshot) error {
		if err := step(ctx, snapshot); err != nil {
			return err
		}
		for _, n := range nodes {
			n.Log.Progress(n.Progress, n.Waits)
		}
		return nil
	}
	return s.Loop.Run(ctx, stallTimeout, stepAndLog, tasks...)
}

// Ref names the node.
func (n *NodeTask) Ref() report.Object { return reconcile.NodeRef(n.Name) }

// AddWaitIfLockIsStale takes the error of a check of the node's lock. If the lock is only overdue for renewal,
// it makes the task wait and returns nil. Any other error is final, and is returned.
func (n *NodeTask) AddWaitIfLockIsStale(lockErr error) error {
	if !errors.Is(lockErr, kube.ErrLockStale) {
		return lockErr
	}
	n.Progress = report.Progress{Stage: "Waiting for the API server"}
	n.Waits = append(n.Waits, WaitForLock(n.Ref(), lockErr))
	return nil
}

// MayWork reports whether a step may begin on one more object: the run has not been cancelled, and still has its
// lock. Requests outlive a cancellation, so a step over many VMs would otherwise go on to the last.
func (n *NodeTask) MayWork(ctx context.Context) bool {
	hasLock := n.Locks == nil || n.Locks.Check(n.Name) == nil
	return ctx.Err() == nil && hasLock
}

// EditNode patches the node. It returns nothing if that has been done, and otherwise one wait that says why not.
// doing describes the edit for that wait.
func (n *NodeTask) EditNode(
	ctx context.Context, s *cluster.Snapshot, doing string, edit func(*corev1.Node),
) []reconcile.Wait {
	if !n.MayWork(ctx) {
		return []reconcile.Wait{NotBegun(n.Ref())}
	}
	failure, ok := n.Backoff.Try(n.Ref(), doing, func() error { return n.Client.EditNode(ctx, s.Node(n.Name), edit) })
	if !ok {
		return []reconcile.Wait{failure}
	}
	return nil
}

// RecordOn returns the undo record on a node, or a new one in the user's name if it has none.
func (n *NodeTask) RecordOn(node *corev1.Node) *undo.Node {
	if record, _ := undo.ReadNode(node); record != nil {
		return record
	}
	return &undo.Node{Header: undo.For(node.Name), User: n.User, Time: n.Locks.Since(n.Name)}
}

// RecordEvent leaves an Event on the node, for those who do not see our output. The work does not depend on it.
func (n *NodeTask) RecordEvent(ctx context.Context, s *cluster.Snapshot, reason, format string, args ...any) {
	node := s.Node(n.Name)
	if node == nil {
		return
	}
	if err := n.Client.RecordEvent(ctx, node, reason, fmt.Sprintf(format, args...)); err != nil {
		klog.FromContext(ctx).V(1).Info("Could not record an event", "node", n.Name, "reason", reason, "err", err)
	}
}
