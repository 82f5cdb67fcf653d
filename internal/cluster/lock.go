package cluster

import (
	"time"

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

// LockName returns the name of the Lease that locks a node.
func LockName(node string) string { return "vmdrain-" + node }

// LockHolder names the live run that holds a node's lock, and says what for. Both are empty if none does.
func (s *Snapshot) LockHolder(node string) (string, LockPurpose) {
	lease := s.Leases.Get(corev1.NamespaceNodeLease, LockName(node))
	if lease == nil || lease.Spec.RenewTime == nil {
		return "", ""
	}
	duration := time.Duration(ptr.Deref(lease.Spec.LeaseDurationSeconds, 0)) * time.Second
	expired := s.Now.Sub(lease.Spec.RenewTime.Time) >= duration
	if expired {
		return "", ""
	}
	return ptr.Deref(lease.Spec.HolderIdentity, ""), LockPurpose(lease.Labels[LockLabel])
}

// Draining reports whether a live drain holds a node's lock.
func (s *Snapshot) Draining(node string) bool {
	_, purpose := s.LockHolder(node)
	return purpose == LockDrain
}
