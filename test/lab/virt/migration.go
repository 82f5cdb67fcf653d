package virt

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/test/lab/internal/control"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/knob"
)

// syncMigration is virt-controller's part in a migration. It goes one phase a pass.
func (s *StandIn) syncMigration(ctx context.Context, key control.Key) error {
	m := s.migrations.Get(key)
	if m == nil || m.IsFinal() {
		s.releaseSlot(key)
	}
	if m == nil {
		return nil
	}
	vmi := s.vmis.Get(vmiKeyOf(m))
	if vmi == nil {
		_, err := s.virt.VirtualMachineInstances(m.Namespace).Get(ctx, m.Spec.VMIName, metav1.GetOptions{})
		if !apierrors.IsNotFound(err) {
			return err // If it does exist, its arrival in the cache queues m again.
		}
	}
	if m.IsFinal() {
		return s.finalize(ctx, m, vmi)
	}
	updated := m.DeepCopy()
	if err := s.advance(ctx, updated, vmi); err != nil {
		return err
	}
	return s.saveMigrationStatus(ctx, m, updated)
}

// advance takes a migration one step further. It changes the status of m, which the caller saves.
func (s *StandIn) advance(ctx context.Context, m *migration, vmi *instance) error {
	if vmi == nil || vmi.IsFinal() {
		return s.fail(ctx, m, "Migration failed vmi shutdown during migration")
	}
	target, err := s.findTarget(ctx, m, vmi)
	if err != nil {
		return err
	}
	if stateOf(m, vmi) != nil {
		return s.followTransfer(ctx, m, vmi, target)
	}

	phase := m.Status.Phase
	switch {
	case m.DeletionTimestamp != nil:
		deleteErr := s.deletePods(ctx, target)
		failErr := s.fail(ctx, m, "Migration failed due to being canceled")
		return errors.Join(deleteErr, failErr)
	case phase == virtv1.MigrationPhaseUnset && s.hasOtherActiveMigration(m):
		return s.fail(ctx, m, "VMI is not eligible for migration because another migration job is in progress")
	case phase == virtv1.MigrationPhaseUnset:
		setMigrationPhase(m, virtv1.MigrationPending)
	case phase == virtv1.MigrationPending && target == nil:
		setMigrationCondition(m, virtv1.VirtualMachineInstanceMigrationBlockedByBackup, backingUp(vmi))
		if backingUp(vmi) || knob.NoTargetPod.Of(vmi) {
			return nil
		}
		return s.createTarget(ctx, m, vmi)
	case target == nil:
		return s.fail(ctx, m, "Migration failed because the target pod was removed")
	case control.PodEnded(target) || target.DeletionTimestamp != nil:
		return s.fail(ctx, m, "Migration failed because target pod shutdown during migration")
	case phase == virtv1.MigrationPending && s.hasHotplugVolumes(target, vmi):
		setMigrationPhase(m, virtv1.MigrationScheduling)
	case target.Status.Phase == corev1.PodPending:
		return s.expireTarget(ctx, m, target)
	case phase == virtv1.MigrationScheduling && control.PodReady(target):
		setMigrationPhase(m, virtv1.MigrationScheduled)
	case phase == virtv1.MigrationScheduled:
		return s.handOff(ctx, m, vmi, target)
	}
	return nil
}

func backingUp(vmi *instance) bool {
	tracking := vmi.Status.ChangedBlockTracking
	return tracking != nil && tracking.BackupStatus != nil && !tracking.BackupStatus.Completed
}

// findTarget returns a migration's target pod, or nil. One without a slot has
// none, which spares a long queue from asking the API server.
func (s *StandIn) findTarget(ctx context.Context, m *migration, vmi *instance) (*corev1.Pod, error) {
	if _, held := s.slots[control.KeyOf(m)]; !held {
		return nil, nil
	}
	return s.findPod(ctx, launcherKey(vmi, m.UID))
}

// stateOf returns the VMI's migration state if that is about m, and so nil until the hand-off.
func stateOf(m *migration, vmi *instance) *virtv1.VirtualMachineInstanceMigrationState {
	if vmi == nil {
		return nil
	}
	state := vmi.Status.MigrationState
	if state == nil || state.MigrationUID != m.UID {
		return nil
	}
	return state
}

// hasOtherActiveMigration reports whether another migration of the same VMI has begun and not ended.
func (s *StandIn) hasOtherActiveMigration(m *migration) bool {
	return slices.ContainsFunc(s.migrationsOfVM(vmiKeyOf(m).String()), func(other *migration) bool {
		return other.UID != m.UID && other.Status.Phase != virtv1.MigrationPhaseUnset && !other.IsFinal()
	})
}

// expireTarget deletes a target pod that has been Pending for too long, which fails the migration.
func (s *StandIn) expireTarget(ctx context.Context, m *migration, target *corev1.Pod) error {
	limit := timeout(m, virtv1.MigrationPendingPodTimeoutSecondsAnnotation, 15*time.Minute)
	if control.PodUnschedulable(target) {
		limit = min(limit, timeout(m, virtv1.MigrationUnschedulablePodTimeoutSecondsAnnotation, 5*time.Minute))
	}
	if left := s.timers.Left(target.UID, "pending", limit); left > 0 {
		s.migrationLoop.AddAfter(control.KeyOf(m), left)
		return nil
	}
	return s.deletePods(ctx, target)
}

// timeout returns the limit in an annotation of the migration, or else the fallback.
func timeout(m *migration, annotation string, fallback time.Duration) time.Duration {
	if seconds, err := strconv.Atoi(m.Annotations[annotation]); err == nil {
		return time.Duration(seconds) * time.Second
	}
	return fallback
}

// handOff gives the migration to the virt-handlers, by writing its state into the VMI.
func (s *StandIn) handOff(ctx context.Context, m *migration, vmi *instance, target *corev1.Pod) error {
	source := s.activeLauncher(vmi)
	if source == nil { // The VMI is about to fail.
		return nil
	}
	updated := vmi.DeepCopy()
	updated.Labels[virtv1.MigrationTargetNodeNameLabel] = target.Spec.NodeName
	updated.Status.MigrationState = &virtv1.VirtualMachineInstanceMigrationState{
		MigrationUID: m.UID,
		SourceNode:   source.Spec.NodeName,
		SourcePod:    source.Name,
		TargetNode:   target.Spec.NodeName,
		TargetPod:    target.Name,
	}
	if err := s.setMigrationOptions(ctx, updated); err != nil {
		return err
	}
	return s.saveVMI(ctx, vmi, updated)
}

// followTransfer reflects what the handlers report once they have the migration.
func (s *StandIn) followTransfer(ctx context.Context, m *migration, vmi *instance, target *corev1.Pod) error {
	updated := vmi.DeepCopy()
	state := updated.Status.MigrationState
	if m.DeletionTimestamp != nil {
		setMigrationCondition(m, virtv1.VirtualMachineInstanceMigrationAbortRequested, true)
	}
	phase := m.Status.Phase
	targetIsDown := target == nil || control.PodEnded(target)
	switch {
	case state.Failed:
		return s.fail(ctx, m, "source node reported migration failed: "+state.FailureReason)
	case !state.Completed && targetIsDown:
		failTransfer(updated, "Target pod is down")
	case phase == virtv1.MigrationScheduled:
		setMigrationPhase(m, virtv1.MigrationPreparingTarget)
	case phase == virtv1.MigrationPreparingTarget && state.TargetNodeAddress != "":
		setMigrationPhase(m, virtv1.MigrationTargetReady)
	case phase == virtv1.MigrationTargetReady && state.StartTimestamp != nil:
		setMigrationPhase(m, virtv1.MigrationRunning)
	case phase == virtv1.MigrationRunning && state.Completed:
		setMigrationPhase(m, virtv1.MigrationSucceeded)
	case phase == virtv1.MigrationRunning && m.DeletionTimestamp != nil:
		state.AbortRequested = true
	}
	return s.saveVMI(ctx, vmi, updated)
}

// fail fails a migration. As in KubeVirt, only an Event tells why.
func (s *StandIn) fail(ctx context.Context, m *migration, message string) error {
	setMigrationPhase(m, virtv1.MigrationFailed)
	return s.warn(ctx, "failed-migration."+string(m.UID), m, virtv1.VirtualMachineInstanceMigrationGroupVersionKind,
		"FailedMigration", message)
}

// finalize copies the state to a finished migration, lets it be deleted, and collects garbage.
func (s *StandIn) finalize(ctx context.Context, m *migration, vmi *instance) error {
	const finalizer = virtv1.VirtualMachineInstanceMigrationFinalizer
	migrations := s.virt.VirtualMachineInstanceMigrations(m.Namespace)
	if slices.Contains(m.Finalizers, finalizer) {
		updated := m.DeepCopy()
		state := stateOf(m, vmi)
		hasOnlySourcePod := m.Status.MigrationState != nil && m.Status.MigrationState.MigrationUID == ""
		if state != nil && hasOnlySourcePod {
			updated.Status.MigrationState = state
			return s.saveMigrationStatus(ctx, m, updated)
		}
		updated.Finalizers = without(updated.Finalizers, finalizer)
		return control.IgnoreNotFound(s.migrations.Wrote(migrations.Update(ctx, updated, metav1.UpdateOptions{})))
	}

	const kept = 5
	newer := slices.DeleteFunc(s.migrationsOfVM(vmiKeyOf(m).String()), func(other *migration) bool {
		return !other.IsFinal() || !m.CreationTimestamp.Before(&other.CreationTimestamp)
	})
	isGarbage := vmi == nil || len(newer) >= kept
	if isGarbage && m.DeletionTimestamp == nil {
		return control.IgnoreNotFound(migrations.Delete(ctx, m.Name, control.Exactly(m)))
	}
	return nil
}

func (s *StandIn) saveMigrationStatus(ctx context.Context, before, after *migration) error {
	if equality.Semantic.DeepEqual(before.Status, after.Status) {
		return nil
	}
	return s.migrations.Wrote(s.virt.VirtualMachineInstanceMigrations(after.Namespace).
		UpdateStatus(ctx, after, metav1.UpdateOptions{}))
}

func setMigrationPhase(m *migration, phase virtv1.VirtualMachineInstanceMigrationPhase) {
	m.Status.Phase = phase
	m.Status.PhaseTransitionTimestamps = append(m.Status.PhaseTransitionTimestamps,
		virtv1.VirtualMachineInstanceMigrationPhaseTransitionTimestamp{
			Phase:                    phase,
			PhaseTransitionTimestamp: metav1.Now(),
		})
}

func setMigrationCondition(m *migration, kind virtv1.VirtualMachineInstanceMigrationConditionType, present bool) {
	matches := func(c virtv1.VirtualMachineInstanceMigrationCondition) bool { return c.Type == kind }
	if !present {
		m.Status.Conditions = slices.DeleteFunc(m.Status.Conditions, matches)
	} else if !slices.ContainsFunc(m.Status.Conditions, matches) {
		m.Status.Conditions = append(m.Status.Conditions,
			virtv1.VirtualMachineInstanceMigrationCondition{
				Type:          kind,
				Status:        corev1.ConditionTrue,
				LastProbeTime: metav1.Now(),
			})
	}
}
