package drain

import (
	"context"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apimachinery/pkg/util/sets"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// verify is for a node whose plan has nothing left in it. That counts only straight after a fresh read, so it takes
// two steps: the first reads, and the second marks the node as drained.
func (n *nodeDrain) verify(ctx context.Context, s *cluster.Snapshot) []reconcile.Wait {
	if !n.MayWork(ctx) {
		return []reconcile.Wait{run.NotBegun(n.Ref())}
	}
	if !n.verified {
		failure, ok := n.Backoff.Try(n.Ref(), "verifying it", func() error { return n.reread(ctx) })
		if !ok {
			return []reconcile.Wait{failure}
		}
		n.verified = true
		nextStep := reconcile.WaitFor(n.Ref(), reconcile.Waiting, report.ReasonSettling, "verifying it")
		return []reconcile.Wait{nextStep.Quiet()}
	}
	waits := n.markNode(ctx, s, verifiedEmpty)
	n.drained = len(waits) == 0
	n.verified = n.drained
	return waits
}

// reread reads the node, its pods, its guests and the budgets straight from the API server.
func (n *nodeDrain) reread(ctx context.Context) error {
	// The guests that have left are read too, since one may have died or frozen on its new node.
	var vmis metav1.ListOptions
	hosts := sets.List(n.guests.Nodes().Insert(n.Name))
	// A node's name may be too long for a label. All VMIs are read then.
	if onHosts, err := labels.NewRequirement(virtv1.NodeNameLabel, selection.In, hosts); err == nil {
		vmis.LabelSelector = onHosts.String()
	}
	nodes := run.Where("metadata.name", n.Name)
	if n.plan.InQuorum {
		nodes = metav1.ListOptions{} // Of two runs that read after their own cordon, one sees the other's.
	}
	var reads errgroup.Group
	for kind, options := range map[cluster.Kind]metav1.ListOptions{
		cluster.KindNode:   nodes,
		cluster.KindPod:    run.Where("spec.nodeName", n.Name),
		cluster.KindVMI:    vmis,
		cluster.KindBudget: {},
	} {
		reads.Go(func() error { return n.Client.Refresh(ctx, kind, options) })
	}
	return reads.Wait()
}
