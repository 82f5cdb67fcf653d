package roll

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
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
type pendingTaints struct{ editor *nodeEditor }

func newPendingTaints(s *run.Session) *pendingTaints {
	return &pendingTaints{editor: newNodeEditor(s, "changing the taint "+undo.PendingTaint)}
}

// apply brings the taints of some nodes to how they are wanted. A roll does not wait for an edit that fails, since
// the taint only saves migrations.
func (p *pendingTaints) apply(
	ctx context.Context, s *cluster.Snapshot, names []string, wanted func(node string) taintState,
) {
	p.editor.apply(ctx, s, names, nodeEdit{
		needed: func(node *corev1.Node) bool { return needsEdit(node, wanted(node.Name)) },
		change: func(node *corev1.Node) { undo.SetPending(node, !undo.Pending(node)) },
	})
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

// remove takes the taint off some nodes, even after a cancellation. It returns those on which it is left.
func (p *pendingTaints) remove(ctx context.Context, names []string) []report.Finding {
	left := p.editor.finish(ctx, names, nodeEdit{
		needed: undo.Pending,
		change: func(node *corev1.Node) { undo.SetPending(node, false) },
	})
	for i := range left {
		left[i].Remedies = remedy.List(remedy.Kubectl("taint", "node", left[i].Name, undo.PendingTaint+"-"))
	}
	return left
}
