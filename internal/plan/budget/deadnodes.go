package budget

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
)

// onDeadNode reports whether a pod's node is not Ready, and is in no maintenance from which it is due back.
func (e *evaluation) onDeadNode(pod *corev1.Pod) bool {
	node := e.snapshot.Node(pod.Spec.NodeName)
	if node == nil || cluster.NodeReady(node) {
		return false
	}
	return !undo.InMaintenance(e.snapshot, node)
}

// startingReplacements counts the pods that are about to become Ready. One on a dead node is not,
// though it may come back.
func (e *evaluation) startingReplacements() int {
	onDeadNodes := cluster.Filter(e.podsThatAre(podStarting), e.onDeadNode)
	return e.maxReady() - e.readyCount - len(onDeadNodes)
}

// stuckOnDeadNodes counts the pods that a StatefulSet cannot replace, since no kubelet is left to end them.
func (e *evaluation) stuckOnDeadNodes() int {
	count := 0
	for _, pod := range e.pods {
		blocksReplacement := cluster.Terminating(pod) && cluster.ControlledBy(pod, cluster.KindStatefulSet)
		if blocksReplacement && e.onDeadNode(pod) {
			count++
		}
	}
	return count
}

// describeDeadNodes returns a clause, to append to a message, that names the dead nodes on which the
// budget has pods. It returns "" if there are none.
func (e *evaluation) describeDeadNodes() string {
	var nodes []string
	for _, pod := range cluster.Filter(e.pods, e.onDeadNode) {
		nodes = append(nodes, pod.Spec.NodeName)
	}
	if len(nodes) == 0 {
		return ""
	}
	slices.Sort(nodes)
	return "; it has pods on nodes that are not Ready (" + text.ShortList(slices.Compact(nodes)) + ")"
}
