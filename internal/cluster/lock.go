package cluster

import (
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

// LockLabel is on each of vmdrain's Leases. Its value is a LockPurpose.
const LockLabel = "vmdrain.io/lock"

// LockPurpose says what a lock is held for.
type LockPurpose string

// The purposes of a lock.
const (
	LockDrain    LockPurpose = "drain"
	LockRestore  LockPurpose = "restore"
	LockShutdown LockPurpose = "shutdown"
	LockRoll     LockPurpose = "roll"
)

// Annotations on the Lease of a roll.
const (
	// RollIDAnnotation has the roll's ID, or is empty. An ID may be any text, so it cannot be a label.
	RollIDAnnotation = "vmdrain.io/roll-id"
	// PausedByAnnotation names who has paused the roll, once the roll has heard of it.
	PausedByAnnotation = "vmdrain.io/paused-by"
)

// LockName returns the name of the Lease that locks a node.
func LockName(node string) string { return "vmdrain-" + node }

// LockExpired reports whether a lock's Lease has gone unrenewed for its duration, by the API server's clock.
func LockExpired(lease *coordinationv1.Lease, now time.Time) bool {
	duration := time.Duration(ptr.Deref(lease.Spec.LeaseDurationSeconds, 0)) * time.Second
	return lease.Spec.RenewTime == nil || now.Sub(lease.Spec.RenewTime.Time) >= duration
}

// LockHolder names the live run that holds a node's lock, and says what for. Both are empty if none does.
func (s *Snapshot) LockHolder(node string) (string, LockPurpose) {
	lease := s.Leases.Get(corev1.NamespaceNodeLease, LockName(node))
	if lease == nil || LockExpired(lease, s.Now) {
		return "", ""
	}
	return ptr.Deref(lease.Spec.HolderIdentity, ""), LockPurpose(lease.Labels[LockLabel])
}

// Draining reports whether a live drain holds a node's lock.
func (s *Snapshot) Draining(node string) bool {
	_, purpose := s.LockHolder(node)
	return purpose == LockDrain
}

// RollPausedBy names who has paused the live roll with an ID. It is empty if nobody has, or if the roll has ended.
func (s *Snapshot) RollPausedBy(id string) string {
	for _, lease := range s.Leases {
		isOfRoll := lease.Namespace == corev1.NamespaceNodeLease && lease.Annotations[RollIDAnnotation] == id
		if isOfRoll && !LockExpired(lease, s.Now) {
			return lease.Annotations[PausedByAnnotation]
		}
	}
	return ""
}
