package roll

import (
	"context"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// taintState is how a node's soft taint, undo.PendingTaint, should stand.
type taintState int

const (
	taintAbsent taintState = iota
	taintPresent
	taintAsItIs
)

// pendingTaints puts the soft taint on the nodes that a roll has yet to take, and takes it off. It needs no
// node's lock.
type pendingTaints struct {
	session *run.Session
	backoff *reconcile.Backoff
}

func newPendingTaints(s *run.Session) *pendingTaints {
	return &pendingTaints{session: s, backoff: reconcile.NewBackoff()}
}

// apply brings the taints of some nodes to how they are wanted, and returns a wait for each that it could not. A roll
// does not wait for those, since the taint only saves migrations.
func (p *pendingTaints) apply(
	ctx context.Context, s *cluster.Snapshot, names []string, wanted func(node string) taintState,
) []reconcile.Wait {
	const concurrency = 8
	var edits errgroup.Group
	edits.SetLimit(concurrency)
	errs := make([]error, len(names))
	var waits []reconcile.Wait
	for i, name := range names {
		node := s.Node(name)
		state := wanted(name)
		if node == nil || !needsEdit(node, state) {
			continue
		}
		if wait, delayed := p.backoff.Delayed(reconcile.NodeRef(name)); delayed {
			waits = append(waits, wait)
			continue
		}
		edits.Go(func() error {
			errs[i] = p.edit(ctx, node, state)
			return nil
		})
	}
	_ = edits.Wait() // Each edit has its own error.
	for i, err := range errs {
		if err != nil {
			wait := p.noteFailure(names[i], err)
			waits = append(waits, wait)
		}
	}
	return waits
}

// needsEdit reports whether a node's taint is not as wanted. A cordoned node gets no VMs anyway, and needs none.
func needsEdit(node *corev1.Node, wanted taintState) bool {
	switch wanted {
	case taintPresent:
		return !undo.Pending(node) && !node.Spec.Unschedulable
	case taintAbsent:
		return undo.Pending(node)
	default:
		return false
	}
}

func (p *pendingTaints) edit(ctx context.Context, node *corev1.Node, wanted taintState) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return p.session.Client.EditNode(ctx, node, func(node *corev1.Node) {
		undo.SetPending(node, wanted == taintPresent)
	})
}

// noteFailure delays the next edit of a node, warns if there will be none, and returns the wait for it.
func (p *pendingTaints) noteFailure(node string, err error) reconcile.Wait {
	failure := reconcile.RequestFailed(reconcile.NodeRef(node), "changing the taint "+undo.PendingTaint, err)
	wait := p.backoff.Delay(failure)
	if wait.State == reconcile.Failed {
		p.session.Log.For(node).WarnOnce(wait.Object, "%s", wait.Message)
	}
	return wait
}

// remove takes the taint off some nodes, even after a cancellation. It returns those on which it is left.
func (p *pendingTaints) remove(ctx context.Context, names []string) []report.Finding {
	ctx, cancel := run.CleanupContext(ctx)
	defer cancel()
	p.backoff = reconcile.NewBackoff() // An edit that was refused earlier gets another try.
	var task reconcile.Task
	step := func(ctx context.Context, s *cluster.Snapshot) error {
		task.Waits = p.apply(ctx, s, names, func(string) taintState { return taintAbsent })
		return nil
	}
	_ = p.session.Loop.Run(ctx, reconcile.NoLimit, step, &task) // The waits say why it has ended.
	left := reconcile.Findings(task.Waits)
	for i := range left {
		left[i].Remedies = remedy.List(remedy.Kubectl("taint", "node", left[i].Name, undo.PendingTaint+"-"))
	}
	return left
}
