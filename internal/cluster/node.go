package cluster

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// ReadyCondition returns a node's Ready condition, which is zero if it has none.
func ReadyCondition(node *corev1.Node) corev1.NodeCondition {
	for _, c := range node.Status.Conditions {
		if c.Type == corev1.NodeReady {
			return c
		}
	}
	return corev1.NodeCondition{}
}

// NodeReady reports whether a node's kubelet reports it as Ready.
func NodeReady(node *corev1.Node) bool { return ReadyCondition(node).Status == corev1.ConditionTrue }

// NodeShuttingDown reports whether a node's kubelet is ending its pods, because the machine is about to go down.
func NodeShuttingDown(node *corev1.Node) bool {
	return strings.Contains(ReadyCondition(node).Message, "node is shutting down")
}

// HasTaint reports whether a node has a taint with one of some keys.
func HasTaint(node *corev1.Node, keys ...string) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return slices.Contains(keys, t.Key) })
}

// HostnameSelector returns the selector that picks exactly one node, or nil if it has no such label.
func HostnameSelector(node *corev1.Node) map[string]string {
	if name, found := node.Labels[corev1.LabelHostname]; found {
		return map[string]string{corev1.LabelHostname: name}
	}
	return nil
}
