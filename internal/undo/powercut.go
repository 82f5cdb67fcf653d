package undo

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// PowerCut is the part of a node's record that the command shutdown writes.
type PowerCut struct {
	// WasOut is set if an earlier maintenance had the node out when the shutdown began. A restore of all nodes then
	// leaves it out.
	WasOut bool `json:"wasOut,omitempty"`
	// VMs are, on a node that was out, those that the shutdown stops, as "namespace/name". They are started again
	// although the node stays out, and those that the earlier maintenance has stopped are not.
	VMs []string `json:"vms,omitempty"`
	// Volumes are the PersistentVolumes of the VMs that go down. Once a VM is off, nothing else tells a later run
	// which attachments were its own.
	Volumes []string `json:"volumes,omitempty"`
	// Done is set once no guest runs on the node and those volumes have detached, and until a run finds more to do.
	Done bool `json:"done,omitempty"`
}

// BeginPowerCut returns the record's PowerCut, and adds one if it has none. Call it before the shutdown's cordon, and
// before a new record is first written.
func (r *Node) BeginPowerCut(node *corev1.Node) *PowerCut {
	if r.PowerCut == nil {
		r.PowerCut = &PowerCut{WasOut: IsOut(node)}
	}
	return r.PowerCut
}

// IsOut reports whether a node has a readable record, and is still cordoned, fenced or being drained.
func IsOut(node *corev1.Node) bool {
	record, _ := ReadNode(node)
	if record == nil {
		return false
	}
	return node.Spec.Unschedulable || record.Fence != nil || record.CordonPending
}

// OutForPowerCut reports whether it is a shutdown that has taken the node out. The record may be nil.
func (r *Node) OutForPowerCut() bool { return r != nil && r.PowerCut != nil && !r.PowerCut.WasOut }

// OutBeforePowerCut reports whether the node was out already when a shutdown began. The record may be nil.
func (r *Node) OutBeforePowerCut() bool { return r != nil && r.PowerCut != nil && r.PowerCut.WasOut }

// ReadyForPowerCut reports whether a shutdown has finished on the node. The record may be nil.
func (r *Node) ReadyForPowerCut() bool { return r != nil && r.PowerCut != nil && r.PowerCut.Done }

// Stops reports whether the shutdown stops a VM, given as "namespace/name", on a node that was out already.
func (p *PowerCut) Stops(vm string) bool { return slices.Contains(p.VMs, vm) }
