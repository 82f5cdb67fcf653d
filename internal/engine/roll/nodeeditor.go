package roll

import (
	"context"
	"maps"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// nodeEdit is a change to make on each node that needs it.
type nodeEdit struct {
	needed func(*corev1.Node) bool
	change func(*corev1.Node)
}

// annotationEdit returns an edit that is needed wherever it makes a difference to the annotations.
func annotationEdit(change func(*corev1.Node)) nodeEdit {
	needed := func(node *corev1.Node) bool { return changesAnnotations(node, change) }
	return nodeEdit{needed: needed, change: change}
}

func changesAnnotations(node *corev1.Node, change func(*corev1.Node)) bool {
	changed := node.DeepCopy()
	change(changed)
	return !maps.Equal(node.Annotations, changed.Annotations)
}

// nodeEditor edits many nodes at once. It is for changes that need no node's lock.
type nodeEditor struct {
	session *run.Session
	// doing describes the edits, for a failure.
	doing   string
	backoff *reconcile.Backoff
}

func newNodeEditor(s *run.Session, doing string) *nodeEditor {
	return &nodeEditor{session: s, doing: doing, backoff: reconcile.NewBackoff()}
}

// apply makes an edit on those of some nodes that need it, and returns a wait for each on which it could not.
func (e *nodeEditor) apply(ctx context.Context, s *cluster.Snapshot, names []string, edit nodeEdit) []reconcile.Wait {
	const concurrency = 8
	var patches errgroup.Group
	patches.SetLimit(concurrency)
	errs := make([]error, len(names))
	var waits []reconcile.Wait
	for i, name := range names {
		node := s.Node(name)
		if node == nil || !edit.needed(node) {
			continue
		}
		if wait, delayed := e.backoff.Delayed(reconcile.NodeRef(name)); delayed {
			waits = append(waits, wait)
			continue
		}
		patches.Go(func() error {
			errs[i] = e.patch(ctx, node, edit)
			return nil
		})
	}
	_ = patches.Wait() // Each patch has its own error.
	for i, err := range errs {
		if err != nil {
			wait := e.noteFailure(names[i], err)
			waits = append(waits, wait)
		}
	}
	return waits
}

func (e *nodeEditor) patch(ctx context.Context, node *corev1.Node, edit nodeEdit) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return e.session.Client.EditNode(ctx, node, edit.change)
}

// noteFailure delays the next edit of a node, warns if there will be none, and returns the wait for it.
func (e *nodeEditor) noteFailure(node string, err error) reconcile.Wait {
	wait := e.backoff.Delay(reconcile.RequestFailed(reconcile.NodeRef(node), e.doing, err))
	if wait.State == reconcile.Failed {
		e.session.Log.For(node).WarnOnce(wait.Object, "%s", wait.Message)
	}
	return wait
}

// finish applies an edit until no node needs it, even after a cancellation. It returns the nodes that still do.
func (e *nodeEditor) finish(ctx context.Context, names []string, edit nodeEdit) []report.Finding {
	ctx, cancel := run.CleanupContext(ctx)
	defer cancel()
	e.backoff = reconcile.NewBackoff() // An edit that was refused earlier gets another try.
	var task reconcile.Task
	step := func(ctx context.Context, s *cluster.Snapshot) error {
		task.Waits = e.apply(ctx, s, names, edit)
		return nil
	}
	_ = e.session.Loop.Run(ctx, reconcile.NoLimit, step, &task) // The waits say why it has ended.
	return reconcile.Findings(task.Waits)
}
