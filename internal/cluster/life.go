package cluster

import (
	"strconv"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	virtv1 "kubevirt.io/api/core/v1"
)

// LifeSign is a timestamp that a program on a node writes again and again.
type LifeSign struct {
	// Value is by the node's clock, which may be wrong. It serves only to see a change.
	Value time.Time
	// Written is by the API server's clock. It is zero if the server keeps no such time for the object.
	Written time.Time
}

// LifeSigns are the last that were heard from a node's kubelet and its virt-handler. Either may be zero.
type LifeSigns struct {
	Lease, Heartbeat LifeSign
}

// LifeSignsOf reads a node and its Lease, which must not have been trimmed. Either may be nil.
func LifeSignsOf(node *corev1.Node, lease *coordinationv1.Lease) LifeSigns {
	var signs LifeSigns
	if node != nil {
		signs.Heartbeat = LifeSign{Value: Heartbeat(node), Written: lastWrite(node, virtv1.VirtHandlerHeartbeat)}
	}
	if lease != nil && lease.Spec.RenewTime != nil {
		signs.Lease = LifeSign{Value: lease.Spec.RenewTime.Time, Written: lastWrite(lease, "renewTime")}
	}
	return signs
}

// lastWrite returns when the program that owns a field last changed the object, or zero.
func lastWrite(o Object, field string) time.Time {
	var last time.Time
	for _, entry := range o.GetManagedFields() {
		owns := entry.FieldsV1 != nil && strings.Contains(entry.FieldsV1.GetRawString(), strconv.Quote("f:"+field))
		if owns && entry.Time != nil && entry.Time.After(last) {
			last = entry.Time.Time
		}
	}
	return last
}

// UnreachableSince returns when the control plane gave up waiting for a node's kubelet, or zero if it has not.
// Any other time in a node's conditions is by the node's own clock.
func UnreachableSince(node *corev1.Node) time.Time {
	for _, c := range node.Status.Conditions {
		if c.Type == corev1.NodeReady && c.Status == corev1.ConditionUnknown {
			return c.LastTransitionTime.Time
		}
	}
	return time.Time{}
}
