package engine

import (
	"context"
	"slices"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/kube"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// pendingTaints keeps the taint on the nodes that a roll has yet to take. It needs no node's lock.
type pendingTaints struct {
	*worker
	backoff *reconcile.Backoff
}

func (w *worker) newPendingTaints() *pendingTaints {
	return &pendingTaints{worker: w, backoff: reconcile.NewBackoff()}
}

// apply returns a hold for each node that is not yet as wanted. The roll does not wait for those: the taint
// only saves moves.
func (p *pendingTaints) apply(
	ctx context.Context, s *cluster.Snapshot, names []string, want func(string) (wanted, decided bool),
) (waits []reconcile.Wait) {
	const concurrency = 8
	var edits errgroup.Group
	edits.SetLimit(concurrency)
	errs := make([]error, len(names))
	for i, name := range names {
		node := s.Node(name)
		wanted, decided := want(name)
		if node == nil || !decided || wanted == undo.Pending(node) || wanted && node.Spec.Unschedulable {
			continue
		}
		if wait, delayed := p.backoff.Delayed(reconcile.NodeRef(name)); delayed {
			waits = append(waits, wait)
			continue
		}
		edits.Go(func() error {
			errs[i] = context.Cause(ctx)
			if errs[i] == nil {
				errs[i] = p.client.EditNode(ctx, node, func(node *corev1.Node) { undo.SetPending(node, wanted) })
			}
			return nil
		})
	}
	_ = edits.Wait() // Each has its own error.
	for i, err := range errs {
		if err != nil {
			wait := p.backoff.Delay(reconcile.RequestFailed(reconcile.NodeRef(names[i]),
				"changing the taint "+undo.PendingTaint, err))
			waits = append(waits, wait)
			if wait.State == reconcile.Failed {
				p.log.For(names[i]).WarnOnce(wait.Object, "%s", wait.Message)
			}
		}
	}
	return waits
}

// remove takes the taint off some nodes, even after a cancellation. It returns those on which it is left.
func (p *pendingTaints) remove(ctx context.Context, names []string) []report.Finding {
	ctx, cancel := cleanupContext(ctx)
	defer cancel()
	p.backoff = reconcile.NewBackoff()
	var task reconcile.Task
	// The holds say why it has ended.
	_ = p.steps.Run(ctx, reconcile.NoLimit, func(ctx context.Context, s *cluster.Snapshot) error {
		task.Waits = p.apply(ctx, s, names, func(string) (bool, bool) { return false, true })
		return nil
	}, &task)
	for i, wait := range task.Waits {
		task.Waits[i] = wait.WithRemedy(remedy.Kubectl("taint", "node", wait.Name, undo.PendingTaint+"-"))
	}
	return reconcile.Findings(task.Waits)
}

// findStaleTaints returns the nodes that have the taint and that no live roll has, and the rolls that left them so.
func (s *session) findStaleTaints(ctx context.Context) (names []string, rolls []kube.OtherRoll) {
	for _, node := range s.client.Snapshot().Nodes {
		if undo.Pending(node) {
			names = append(names, node.Name)
		}
	}
	if len(names) == 0 {
		return nil, nil
	}
	rolls, err := s.live.OtherRolls(ctx, names, nil, func(kube.OtherRoll) {})
	if err != nil {
		return nil, nil
	}
	return slices.DeleteFunc(names, func(name string) bool {
		return slices.ContainsFunc(rolls, func(roll kube.OtherRoll) bool {
			return roll.Live && slices.Contains(roll.Nodes, name)
		})
	}), rolls
}

// dropStaleTaints tidies up after a roll that was killed, on all nodes but some. It says in a node's report
// what it did.
func (s *session) dropStaleTaints(ctx context.Context, except []string, n *report.Node) {
	names, rolls := s.findStaleTaints(ctx)
	names = slices.DeleteFunc(names, func(name string) bool { return slices.Contains(except, name) })
	s.live.ForgetRolls(ctx, rolls)
	if len(names) == 0 {
		return
	}
	left := s.newPendingTaints().remove(ctx, names)
	n.Unrestored = append(n.Unrestored, left...)
	for _, name := range names {
		if !slices.ContainsFunc(left, func(f report.Finding) bool { return f.Name == name }) {
			n.Undone = append(n.Undone, untainted(name))
		}
	}
}

// tidyTaints is dropStaleTaints for a roll, to which a taint that stays is only worth a warning.
func (s *session) tidyTaints(ctx context.Context, except []string, planned *report.Report) {
	var tidied report.Node
	s.dropStaleTaints(ctx, except, &tidied)
	for _, f := range tidied.Undone {
		s.log.For(f.Name).Did(f.Object, "%s", f.Message)
	}
	for _, f := range tidied.Unrestored {
		planned.Warnings = append(planned.Warnings, f.String())
	}
}

func untainted(node string) report.Finding {
	return report.Finding{
		Object: reconcile.NodeRef(node),
		Why: report.Why{
			Reason:  report.ReasonOurChange,
			Message: "taint " + undo.PendingTaint + " of a killed roll removed",
		},
	}
}
