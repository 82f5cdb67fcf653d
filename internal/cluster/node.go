package cluster

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// NodeReady reports whether a node's kubelet reports it as Ready.
func NodeReady(node *corev1.Node) bool {
	for _, c := range node.Status.Conditions {
		if c.Type == corev1.NodeReady {
			return c.Status == corev1.ConditionTrue
		}
	}
	return false
}

// NodeShuttingDown reports whether a node's kubelet is ending its pods, because the machine is about to go down.
func NodeShuttingDown(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && strings.Contains(c.Message, "node is shutting down")
	})
}

// HostnameSelector returns the selector that picks exactly one node, or nil if it has no such label.
func HostnameSelector(node *corev1.Node) map[string]string {
	if name, found := node.Labels[corev1.LabelHostname]; found {
		return map[string]string{corev1.LabelHostname: name}
	}
	return nil
}
