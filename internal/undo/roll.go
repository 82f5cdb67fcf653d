package undo

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// RollAnnotation holds a node's place in a roll. It undoes nothing, and outlives a restore.
const RollAnnotation = "vmdrain.io/roll"

// Stage is what a roll has to do next on a node.
type Stage string

// The stages of a roll, in order.
const (
	// StageMaintain drains the node and runs the command.
	StageMaintain Stage = "maintain"
	// StageReturn waits for the node to come back, and restores it.
	StageReturn Stage = "return"
	// StageSettle waits for the budgets and the gate.
	StageSettle Stage = "settle"
	// StageFinished leaves nothing to do.
	StageFinished Stage = "finished"
)

// Roll is a node's place in a roll, and what the cluster was like before the roll took it.
type Roll struct {
	Header
	ID    string      `json:"id"`
	Stage Stage       `json:"stage"`
	Time  metav1.Time `json:"time"`
	// Total is how many nodes the roll has.
	Total int `json:"total,omitempty"`
	// Position counts the nodes in the order in which they were taken, so that a later run keeps it.
	Position int `json:"turn,omitempty"`
	// Down are the VMs that its drain restarted or stopped, as "namespace/name".
	Down []string `json:"down,omitempty"`
	// Closed is set once the whole roll has finished, or has been given up by a restore of this node. The status
	// then no longer lists the roll for this node's sake.
	Closed bool `json:"closed,omitempty"`
	// MayPutBack is set if the roll found the node in service, until its drain is over. A roll that stops meanwhile
	// restores it.
	MayPutBack bool `json:"mayPutBack,omitempty"`
	// Boot is the node as it was just before the command ran.
	Boot Boot `json:"boot,omitzero"`
	// NoHandler is set if the node had no live virt-handler, so that none is waited for.
	NoHandler bool `json:"noHandler,omitempty"`
	// DaemonSets had a Ready pod on the node.
	DaemonSets []string `json:"daemonSets,omitempty"`
	// UnhealthyBudgets are not waited for. Those that have pods come first.
	UnhealthyBudgets []string `json:"unhealthyBudgets,omitempty"`
	// CutShort is set if the record had no room for all of those.
	CutShort bool `json:"cutShort,omitempty"`
	// CephClusters are the namespaces whose Rook budgets have to be back to normal.
	CephClusters []string `json:"cephClusters,omitempty"`
	// History is nil in the record of an earlier release.
	History *History `json:"history,omitempty"`
}

// Boot is what shows whether a node has rebooted.
type Boot struct {
	ID         string      `json:"id"`
	ReadySince metav1.Time `json:"readySince"`
	Heartbeat  metav1.Time `json:"heartbeat"`
}

func (r Roll) validate() error {
	switch r.Stage {
	case StageMaintain, StageReturn, StageSettle, StageFinished:
		return nil
	}
	return fmt.Errorf("unknown stage %q", r.Stage)
}

// ReadRoll returns a node's place in the last roll that had an ID, or nil.
func ReadRoll(node *corev1.Node) (*Roll, *UnreadableError) { return read[Roll](node, RollAnnotation) }

// Write stores the record on the node, in the present format.
func (r *Roll) Write(node *corev1.Node) {
	stored := *r
	stored.Version = Version
	stored.UnhealthyBudgets = firstThatFit(r.UnhealthyBudgets)
	stored.CutShort = r.CutShort || len(stored.UnhealthyBudgets) < len(r.UnhealthyBudgets)
	writeOnNode(node, RollAnnotation, stored)
	for len(node.Annotations[RollAnnotation]) > maxRollBytes && stored.History != nil {
		stored.History = stored.History.shortened()
		writeOnNode(node, RollAnnotation, stored)
	}
}

// PlaceIn returns a node's place in the roll with an ID, or nil if it has none.
func PlaceIn(node *corev1.Node, id string) *Roll {
	place, _ := ReadRoll(node)
	if place == nil || id == "" {
		return nil
	}
	if place.ID != id {
		return nil
	}
	return place
}

// ClosePlace closes a node's record, if it is of the roll with an ID.
func ClosePlace(node *corev1.Node, id string) {
	if place := PlaceIn(node, id); place != nil && !place.Closed {
		place.Closed = true
		place.Write(node)
	}
}

// Owns reports whether a node's undo record is from this roll's drain of it, or from an earlier drain that the
// roll took over. The roll's annotation outlives a restore, so a later record is someone else's.
func (r *Roll) Owns(record *Node) bool {
	// The server's clock is known to a second.
	return !record.Time.After(r.Time.Add(time.Second))
}

// IsOvertakenBy reports whether someone else has taken the node out since the roll took it. The node's undo record
// may be nil.
func (r *Roll) IsOvertakenBy(record *Node) bool {
	if record == nil || record.IsGateCordon() {
		return false
	}
	return !r.Owns(record)
}

// PendingTaint is on the nodes that a roll has yet to take, so that the scheduler favours the others. It has no record.
const PendingTaint = "vmdrain.io/pending"

// NewPendingTaint returns the PendingTaint with its effect.
func NewPendingTaint() corev1.Taint {
	return corev1.Taint{Key: PendingTaint, Effect: corev1.TaintEffectPreferNoSchedule}
}

func isPendingTaint(taint corev1.Taint) bool {
	return taint.Key == PendingTaint && taint.Effect == corev1.TaintEffectPreferNoSchedule
}

// Pending reports whether a node has the PendingTaint.
func Pending(node *corev1.Node) bool { return slices.ContainsFunc(node.Spec.Taints, isPendingTaint) }

// SetPending adds or removes the PendingTaint.
func SetPending(node *corev1.Node, pending bool) {
	if !pending {
		node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, isPendingTaint)
		return
	}
	if !Pending(node) {
		node.Spec.Taints = append(node.Spec.Taints, NewPendingTaint())
	}
}
