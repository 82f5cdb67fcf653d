package undo

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// Fence says that a node's out-of-service taint stands for its having been powered off.
type Fence struct {
	// BootID is the one that the node died with.
	BootID string `json:"bootID"`
}

// OutOfService is the taint that makes Kubernetes give up a dead node's pods and volumes.
func OutOfService() *corev1.Taint {
	return &corev1.Taint{Key: corev1.TaintNodeOutOfService, Value: "nodeshutdown", Effect: corev1.TaintEffectNoExecute}
}

func isOutOfService(taint corev1.Taint) bool { return OutOfService().MatchTaint(&taint) }

// SetFence gives the node the out-of-service taint, and notes its boot ID.
// A taint that is there already is taken over, so that a restore removes it.
func (r *Node) SetFence(node *corev1.Node) {
	r.Fence = &Fence{BootID: node.Status.NodeInfo.BootID}
	r.CordonPending = false
	taint := *OutOfService()
	if i := slices.IndexFunc(node.Spec.Taints, isOutOfService); i >= 0 {
		taint = node.Spec.Taints[i]
		node.Spec.Taints = slices.Delete(slices.Clone(node.Spec.Taints), i, i+1)
	}
	r.SetTaint(node, taint)
}

// Fenced reports whether the taint is on a node and has to stay: only a new boot proves that its old guests
// are gone. The record may be nil.
func (r *Node) Fenced(node *corev1.Node) bool {
	if r == nil || r.Fence == nil {
		return false
	}
	tainted := slices.ContainsFunc(node.Spec.Taints, isOutOfService)
	rebooted := cluster.NodeReady(node) && node.Status.NodeInfo.BootID != r.Fence.BootID
	return tainted && !rebooted
}
