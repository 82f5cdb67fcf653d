package budget

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
)

// onDeadNode reports whether a pod's node is not Ready, and is in no maintenance from which it is due back.
func (c *evaluation) onDeadNode(pod *corev1.Pod) bool {
	node := c.snapshot.Node(pod.Spec.NodeName)
	return node != nil && !cluster.NodeReady(node) && !undo.InMaintenance(c.snapshot, node)
}

// replacements counts the pods that are on their way to being Ready. One on a dead node is not, though it may
// come back.
func (c *evaluation) replacements() int {
	return c.potential() - c.ready - len(cluster.Filter(c.with(starting), c.onDeadNode))
}

// stuckOnDeadNodes counts the pods that a StatefulSet cannot replace, since no kubelet is left to end them.
func (c *evaluation) stuckOnDeadNodes() int {
	return len(cluster.Filter(c.pods, func(pod *corev1.Pod) bool {
		return cluster.Terminating(pod) && cluster.ControlledBy(pod, cluster.KindStatefulSet) && c.onDeadNode(pod)
	}))
}

// describeDeadNodes returns the end of a sentence, or "" if the budget has no pod on a dead node.
func (c *evaluation) describeDeadNodes() string {
	var nodes []string
	for _, pod := range cluster.Filter(c.pods, c.onDeadNode) {
		nodes = append(nodes, pod.Spec.NodeName)
	}
	if len(nodes) == 0 {
		return ""
	}
	slices.Sort(nodes)
	return "; it has pods on nodes that are not Ready (" + text.Some(slices.Compact(nodes)) + ")"
}
