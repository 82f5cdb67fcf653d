package plan

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// HasLiveHandler reports whether a virt-handler is at work on a node. The label and the last heartbeat of one that
// has been taken off the node stay there for good.
func HasLiveHandler(s *cluster.Snapshot, node *corev1.Node) bool {
	return !cluster.Heartbeat(node).IsZero() && !handlerIsDead(s, node)
}
