package roll

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/platform"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/text"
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
		needed: func(node *corev1.Node) bool { return needsEdit(s, node, wanted(node.Name)) },
		change: func(node *corev1.Node) {
			present := wanted(node.Name) == taintPresent && mayTaint(s, node.Name)
			undo.SetPending(node, present)
		},
	})
}

// needsEdit reports whether a node's taint is not as wanted. A cordoned node gets no VMs anyway, and needs none.
func needsEdit(s *cluster.Snapshot, node *corev1.Node, wanted taintState) bool {
	switch wanted {
	case taintPresent:
		if !mayTaint(s, node.Name) {
			return undo.Pending(node)
		}
		return !undo.Pending(node) && !node.Spec.Unschedulable
	case taintAbsent:
		return undo.Pending(node)
	default:
		return false
	}
}

// mayTaint reports whether the soft taint does no harm on a node.
func mayTaint(s *cluster.Snapshot, node string) bool {
	return !slices.ContainsFunc(s.PodsOn(node), func(pod *corev1.Pod) bool {
		return platform.StrandedBySoftTaint(pod, undo.NewPendingTaint())
	})
}

// warnOfUntaintedNodes adds a warning to a roll's plan if it restarts VMs, and cannot keep them off all the nodes
// that are still to come.
func warnOfUntaintedNodes(s *cluster.Snapshot, planned *report.Report) {
	var untainted []string
	anyRestarted := false
	for _, n := range planned.Nodes {
		if anyRestarted && !mayTaint(s, n.Name) {
			untainted = append(untainted, n.Name)
		}
		if slices.ContainsFunc(n.VMs, func(vm report.VM) bool { return vm.Action == report.VMRestart }) {
			anyRestarted = true
		}
	}
	if len(untainted) > 0 {
		warning := fmt.Sprintf("a restarted VM may land on %s and reboot again, since Rook would take the taint %s "+
			"for a hard one; to have it set, tolerate it in the CephCluster's placement",
			text.ShortList(untainted), undo.PendingTaint)
		planned.Warnings = append(planned.Warnings, warning)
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
