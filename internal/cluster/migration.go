package cluster

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	virtv1 "kubevirt.io/api/core/v1"
)

// MigrationsOf returns the migrations that name a VMI.
func (s *Snapshot) MigrationsOf(vmi *VMI) []*Migration {
	return s.migrationsByVMI[types.NamespacedName{Namespace: vmi.Namespace, Name: vmi.Name}]
}

// ActiveMigration returns the unfinished migration of a VMI, or nil. Two can
// slip past KubeVirt's admission; the one that has a target pod counts.
func (s *Snapshot) ActiveMigration(vmi *VMI) *Migration {
	var active *Migration
	for _, m := range s.MigrationsOf(vmi) {
		if m.IsFinal() {
			continue
		}
		if active == nil || s.TargetPod(vmi, m) != nil {
			active = m
		}
	}
	return active
}

// TargetPod returns the pod that a migration made for a VMI, or nil.
func (s *Snapshot) TargetPod(vmi *VMI, m *Migration) *corev1.Pod {
	for _, pod := range s.PodsOf(vmi.UID) {
		if pod.Labels[virtv1.MigrationJobLabel] == string(m.UID) {
			return pod
		}
	}
	return nil
}

// CopiedToTarget reports whether a VMI that still names its source has in fact been
// copied. Up to KubeVirt 1.5 a migration succeeds before the VMI's node changes.
func CopiedToTarget(vmi *VMI) bool {
	state := vmi.Status.MigrationState
	if state == nil || state.TargetNode == "" {
		return false
	}
	succeeded := state.Completed && !state.Failed
	return succeeded && state.TargetNode != vmi.Status.NodeName
}

// MigrationInProgress reports whether a migration has been handed a VMI, and has not ended.
func MigrationInProgress(vmi *VMI) bool {
	state := vmi.Status.MigrationState
	if state == nil || state.TargetNode == "" {
		return false
	}
	ended := state.Completed || state.Failed || state.EndTimestamp != nil
	return !ended
}

// MigrationFinalizing reports whether a VMI names the target of a migration that has yet to complete.
// From KubeVirt 1.6, the target's virt-handler changes the VMI's node a moment before it completes the migration.
func MigrationFinalizing(vmi *VMI) bool {
	state := vmi.Status.MigrationState
	if state == nil {
		return false
	}
	ended := state.Completed || state.Failed
	return !ended && state.TargetNode == vmi.Status.NodeName
}
