package cluster

import (
	"strconv"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	virtv1 "kubevirt.io/api/core/v1"
)

// HeartbeatLimit is the silence after which KubeVirt itself gives a node up.
const HeartbeatLimit = 5 * time.Minute

// HeartbeatTime is a timestamp that a program on a node renews to show that it is running.
type HeartbeatTime struct {
	// Value is by the node's clock, which may be wrong. It serves only to see a change.
	Value time.Time
	// Written is by the API server's clock. It is zero if the server keeps no such time for the object.
	Written time.Time
}

// NodeHeartbeats has the last renewal of a kubelet's Lease, and the last heartbeat of the node's virt-handler.
// Either may be zero.
type NodeHeartbeats struct {
	Lease, Heartbeat HeartbeatTime
}

// HeartbeatsOf reads a node and its Lease, which must not have been trimmed. Either may be nil.
func HeartbeatsOf(node *corev1.Node, lease *coordinationv1.Lease) NodeHeartbeats {
	var heartbeats NodeHeartbeats
	if node != nil {
		heartbeats.Heartbeat = HeartbeatTime{
			Value:   Heartbeat(node),
			Written: lastWrite(node, virtv1.VirtHandlerHeartbeat),
		}
	}
	if lease != nil && lease.Spec.RenewTime != nil {
		heartbeats.Lease = HeartbeatTime{Value: lease.Spec.RenewTime.Time, Written: lastWrite(lease, "renewTime")}
	}
	return heartbeats
}

// Heartbeat returns when a node's virt-handler last reported, or zero if it never has.
func Heartbeat(node *corev1.Node) time.Time {
	beat, _ := time.Parse(time.RFC3339, node.Annotations[virtv1.VirtHandlerHeartbeat])
	return beat
}

// lastWrite returns when the program that owns a field last changed the object, or zero.
func lastWrite(o Object, field string) time.Time {
	var last time.Time
	for _, entry := range o.GetManagedFields() {
		if entry.FieldsV1 == nil || entry.Time == nil {
			continue
		}
		owns := strings.Contains(entry.FieldsV1.GetRawString(), strconv.Quote("f:"+field))
		if owns && entry.Time.After(last) {
			last = entry.Time.Time
		}
	}
	return last
}

// UnreachableSince returns when the control plane gave up waiting for a node's kubelet, or zero if it has not.
// Any other time in a node's conditions is by the node's own clock.
func UnreachableSince(node *corev1.Node) time.Time {
	if ready := ReadyCondition(node); ready.Status == corev1.ConditionUnknown {
		return ready.LastTransitionTime.Time
	}
	return time.Time{}
}
