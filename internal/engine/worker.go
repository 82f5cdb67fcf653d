package engine

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/vmdrain/kubectl-vmdrain/internal/act/eviction"
	"github.com/vmdrain/kubectl-vmdrain/internal/act/migration"
	"github.com/vmdrain/kubectl-vmdrain/internal/act/power"
	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/kube"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// cleanupTimeout bounds each part of the tidying up after a run has been cut short.
const cleanupTimeout = 30 * time.Second

// worker is what the steps of a drain, a restore or a roll work with.
type worker struct {
	client client
	steps  *reconcile.Loop
	// locks is nil for work that needs none.
	locks   locks
	options *plan.Options
	log     reconcile.Log
	user    string
	// origin is when the whole run or roll began.
	origin time.Time
	// rank is its place among the nodes of a roll.
	rank int
	// beside is set if another tool has the node. The cordon and the note are then left alone.
	beside bool
}

// client is what the steps ask of a live.Cluster.
type client interface {
	reconcile.Source
	migration.Client
	power.Client
	eviction.Client
	EditNode(context.Context, *corev1.Node, func(*corev1.Node)) error
	RecordEvent(ctx context.Context, node *corev1.Node, reason, message string) error
	Refresh(context.Context, cluster.Kind, metav1.ListOptions) error
	Reload(ctx context.Context, kind cluster.Kind, namespace string) error
	LookUp(context.Context, cluster.Query, time.Time) (bool, error)
}

// locks is what the steps ask of kube.Locks.
type locks interface {
	Check(nodes ...string) error
	WhileHeld(ctx context.Context, node string) (context.Context, context.CancelFunc)
	Since(node string) metav1.Time
	WithShutdowns(context.Context, func(held func() error) error) error
	Release(context.Context)
}

// nodeTask is the work on one node.
type nodeTask struct {
	*worker
	reconcile.Task
	name string
	// log speaks of this node.
	log      reconcile.Log
	backoff  *reconcile.Backoff
	progress report.Progress
	timeline timeline
}

func (w *worker) newTask(node string) *nodeTask {
	return &nodeTask{
		worker: w, Task: reconcile.Task{Timeout: w.options.Timeout, Rank: w.rank},
		name: node, log: w.log.For(node), backoff: reconcile.NewBackoff(), timeline: timeline{origin: w.origin},
	}
}

func (n *nodeTask) task() *nodeTask { return n }

func tasksOf[T interface{ task() *nodeTask }](nodes []T) (tasks []*nodeTask) {
	for _, n := range nodes {
		tasks = append(tasks, n.task())
	}
	return tasks
}

// loop repeats a step over any number of nodes, and reports their progress.
func (w *worker) loop(ctx context.Context, stallTimeout time.Duration, step reconcile.Step, nodes ...*nodeTask) error {
	tasks := make([]*reconcile.Task, len(nodes))
	for i, n := range nodes {
		tasks[i] = &n.Task
	}
	return w.steps.Run(ctx, stallTimeout, func(ctx context.Context, s *cluster.Snapshot) error {
		if err := step(ctx, s); err != nil {
			return err
		}
		for _, n := range nodes {
			n.log.Progress(n.progress, n.Waits)
		}
		return nil
	}, tasks...)
}

func (n *nodeTask) ref() report.Object { return reconcile.NodeRef(n.name) }

// awaitLock is for a lock that is not safely held. It holds the node up if that may pass, and otherwise fails.
func (n *nodeTask) awaitLock(cause error) error {
	if !errors.Is(cause, kube.ErrLockStale) {
		return cause
	}
	n.progress = report.Progress{Stage: "Waiting for the API server"}
	n.Waits = append(n.Waits,
		reconcile.WaitFor(n.ref(), reconcile.Waiting, report.ReasonLocked, "%v; starting nothing until it can", cause))
	return nil
}

// mayWork reports whether a step may begin on one more object. Requests outlive
// a cancellation, so a step over many VMs would otherwise go on to the last.
func (n *nodeTask) mayWork(ctx context.Context) bool {
	return ctx.Err() == nil && (n.locks == nil || n.locks.Check(n.name) == nil)
}

// editNode returns no hold if the edit has been made.
func (n *nodeTask) editNode(
	ctx context.Context, s *cluster.Snapshot, doing string, edit func(*corev1.Node),
) []reconcile.Wait {
	if !n.mayWork(ctx) {
		return []reconcile.Wait{notBegun(n.ref())}
	}
	if wait, ok := n.backoff.Try(n.ref(), doing, func() error {
		return n.client.EditNode(ctx, s.Node(n.name), edit)
	}); !ok {
		return []reconcile.Wait{wait}
	}
	return nil
}

// announce leaves an Event on the node, for those who do not see our output. The work does not depend on it.
func (n *nodeTask) announce(ctx context.Context, s *cluster.Snapshot, reason, format string, args ...any) {
	node := s.Node(n.name)
	if node == nil {
		return
	}
	if err := n.client.RecordEvent(ctx, node, reason, fmt.Sprintf(format, args...)); err != nil {
		klog.FromContext(ctx).V(1).Info("Could not record an event", "node", n.name, "reason", reason, "err", err)
	}
}

// closeAll is the last word on a node's budgets, even after a cancellation.
func (w *worker) closeAll(ctx context.Context, evictor *eviction.Evictor) []report.Finding {
	ctx, cancel := cleanupContext(ctx)
	defer cancel()
	return evictor.CloseAll(ctx, w.client.Snapshot())
}

func notBegun(object report.Object) reconcile.Wait {
	return reconcile.WaitFor(object, reconcile.Queued, report.ReasonQueued, "its turn had not come")
}

func cleanupContext(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
}
