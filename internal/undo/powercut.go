package undo

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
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
	// Guests are the VMIs that would not start again by themselves, and BootID is the boot that they ran in. If the
	// power goes before their turn, they tell a restore that such a VMI is lost although it still says that it runs.
	Guests []types.UID `json:"guests,omitempty"`
	BootID string      `json:"bootID,omitempty"`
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

// TakeFromPowerCut notes that a maintenance of its own has begun on a node that a shutdown had taken out. A later
// shutdown then finds it out already.
func (r *Node) TakeFromPowerCut() {
	if r.OutForPowerCut() {
		r.PowerCut = nil
	}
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

// BackWithAll reports whether a restore of all nodes starts a VM that went down on the node. On a node that stays out,
// that is only one that the shutdown has stopped. The record may be nil.
func (r *Node) BackWithAll(vm string) bool {
	return !r.OutBeforePowerCut() || slices.Contains(r.PowerCut.VMs, vm)
}

// AwaitedPowerCut reports whether a VMI was waiting for its turn in a shutdown. The record may be nil.
func (r *Node) AwaitedPowerCut(vmi types.UID) bool {
	return r != nil && r.PowerCut != nil && slices.Contains(r.PowerCut.Guests, vmi)
}
