package estimate

import (
	"cmp"
	"time"

	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// sample is a migration that has succeeded. Its times are whole seconds, so only their sums can be trusted.
type sample struct {
	ended time.Time
	// sourceEnded is zero if the source pod is gone, or has yet to end.
	sourceEnded time.Time
	bytes       float64
	// overheadSeconds is the rest of the time for which it held a slot.
	copySeconds, overheadSeconds float64
}

// migrationTimes says when a migration passed each of its steps.
type migrationTimes struct {
	gotSlot, copyStarted, copyEnded, ended time.Time
}

// samplesOf returns a sample for each of a VMI's successful migrations that copied only memory.
func samplesOf(s *cluster.Snapshot, vmi *cluster.VMI) []sample {
	bytes := float64(cluster.CopySize(vmi))
	if bytes <= 0 {
		return nil
	}
	var samples []sample
	add := func(state *virtv1.VirtualMachineInstanceMigrationState, t migrationTimes) {
		if t.copyStarted.IsZero() || t.copyEnded.Before(t.copyStarted) {
			return
		}
		copySeconds := t.copyEnded.Sub(t.copyStarted).Seconds()
		samples = append(samples, sample{
			ended:           t.ended,
			sourceEnded:     sourcePodEndedAt(s, vmi, state),
			bytes:           bytes,
			copySeconds:     copySeconds,
			overheadSeconds: max(t.ended.Sub(t.gotSlot).Seconds()-copySeconds, 0),
		})
	}
	for _, m := range s.MigrationsOf(vmi) {
		if m.Status.Phase == virtv1.MigrationSucceeded && !copiesDisks(m) {
			add(m.Status.MigrationState, timesOf(m))
		}
	}
	// The VMI remembers its last copy when the migrations have been deleted, or were not saved.
	if len(samples) == 0 && lastMigrationIsUsable(s, vmi) {
		add(vmi.Status.MigrationState, timesFromState(vmi.Status.MigrationState))
	}
	return samples
}

// timesOf reads the times of a successful migration: from its state where that has them, and otherwise from its phases.
func timesOf(m *cluster.Migration) migrationTimes {
	succeeded := phaseEnteredAt(m, virtv1.MigrationSucceeded)
	t := migrationTimes{
		gotSlot:     m.CreationTimestamp.Time,
		copyStarted: phaseEnteredAt(m, virtv1.MigrationRunning),
		copyEnded:   succeeded,
	}
	if state := m.Status.MigrationState; hasTimestamps(state) {
		t.copyStarted = state.StartTimestamp.Time
		t.copyEnded = state.EndTimestamp.Time
	}
	// Creating the target pod takes up to a second. A longer wait was one for a slot, which Schedule counts by itself.
	leftQueue := phaseEnteredAt(m, virtv1.MigrationScheduling).Add(-time.Second)
	if leftQueue.After(t.gotSlot) {
		t.gotSlot = leftQueue
	}
	t.gotSlot = cmp.Or(t.gotSlot, t.copyStarted)
	t.ended = cmp.Or(succeeded, t.copyEnded)
	return t
}

// timesFromState reads the times of a migration's copy, and assumes the usual overhead before it.
func timesFromState(state *virtv1.VirtualMachineInstanceMigrationState) migrationTimes {
	return migrationTimes{
		gotSlot:     state.StartTimestamp.Add(-assumedOverhead * time.Second),
		copyStarted: state.StartTimestamp.Time,
		copyEnded:   state.EndTimestamp.Time,
		ended:       state.EndTimestamp.Time,
	}
}

// lastMigrationIsUsable reports whether the migration in a VMI's status has succeeded, has its times, and
// is not known to have copied disks.
func lastMigrationIsUsable(s *cluster.Snapshot, vmi *cluster.VMI) bool {
	state := vmi.Status.MigrationState
	if !hasTimestamps(state) {
		return false
	}
	for _, m := range s.MigrationsOf(vmi) {
		if m.UID == state.MigrationUID && copiesDisks(m) {
			return false
		}
	}
	return state.Completed && !state.Failed
}

// copiesDisks reports whether a migration moves a VM's volumes too, which says nothing of how long memory takes.
func copiesDisks(m *cluster.Migration) bool {
	_, updatesVolumes := m.Labels[virtv1.VolumesUpdateMigration]
	return updatesVolumes || m.IsDecentralized()
}

// sourcePodEndedAt returns when the guest's container ended in a migration's source pod, or zero if that is unknown.
func sourcePodEndedAt(
	s *cluster.Snapshot, vmi *cluster.VMI, state *virtv1.VirtualMachineInstanceMigrationState,
) time.Time {
	if state == nil {
		return time.Time{}
	}
	pod := s.Pods.Get(vmi.Namespace, state.SourcePod)
	if pod == nil {
		return time.Time{}
	}
	return cluster.GuestContainerEndedAt(pod)
}

// hasTimestamps reports whether a migration's state, which may be nil, says when its copy started and ended.
func hasTimestamps(state *virtv1.VirtualMachineInstanceMigrationState) bool {
	return state != nil && state.StartTimestamp != nil && state.EndTimestamp != nil
}

// phaseEnteredAt returns when a migration reached a phase, or zero.
func phaseEnteredAt(m *cluster.Migration, phase virtv1.VirtualMachineInstanceMigrationPhase) time.Time {
	for _, t := range m.Status.PhaseTransitionTimestamps {
		if t.Phase == phase {
			return t.PhaseTransitionTimestamp.Time
		}
	}
	return time.Time{}
}
