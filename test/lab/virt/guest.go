package virt

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/test/lab/internal/control"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/knob"
)

const (
	defaultShutdownTime = 30 * time.Millisecond
	// A guest that asks for the machine type machineAlias gets machineVersion.
	machineAlias   = "q35"
	machineVersion = "pc-q35-rhel9.6.0"
)

// syncGuest is virt-handler's part in a VMI's life: it boots the guest and shuts it down.
func (s *StandIn) syncGuest(ctx context.Context, key control.Key) error {
	vmi := s.vmis.Get(key)
	if vmi == nil || !s.handlerIsUp(vmi.Status.NodeName) {
		return nil
	}
	pod := s.activeLauncher(vmi)
	if pod == nil {
		return nil
	}
	updated := vmi.DeepCopy()
	ending := vmi.DeletionTimestamp != nil || pod.DeletionTimestamp != nil
	mustShutDown := ending && !finalizing(vmi)
	crashes := knob.Crash.Of(vmi) || knob.CrashOnArrival.Of(vmi) && hasMigrated(vmi)
	switch {
	case vmi.IsScheduled() && !ending:
		if err := s.boot(ctx, updated); err != nil {
			return err
		}
	case vmi.IsRunning() && mustShutDown:
		s.shutDown(updated)
	case vmi.IsRunning() && knob.PowerOff.Of(vmi):
		setPhase(updated, virtv1.Succeeded)
	case vmi.IsRunning() && crashes:
		setPhase(updated, virtv1.Failed)
	}
	return s.saveVMI(ctx, vmi, updated)
}

// hasMigrated reports whether the VMI names the target of its last migration, and that has completed.
func hasMigrated(vmi *instance) bool {
	state := vmi.Status.MigrationState
	return state != nil && state.Completed && state.TargetNode == vmi.Status.NodeName
}

// finalizing reports whether the VMI names the target of a migration that has yet to complete.
func finalizing(vmi *instance) bool {
	state := vmi.Status.MigrationState
	return state != nil && !state.Completed && state.TargetNode == vmi.Status.NodeName
}

// failBoot reports the cause for a moment, and then ends the VMI.
func (s *StandIn) failBoot(ctx context.Context, vmi *instance, cause string) error {
	const moment = 500 * time.Millisecond
	setCondition(vmi, condition{
		Type:    virtv1.VirtualMachineInstanceSynchronized,
		Status:  corev1.ConditionFalse,
		Message: cause,
	})
	if left := s.timers.Left(vmi.UID, "boot", moment); left > 0 {
		s.guestLoop.AddAfter(control.KeyOf(vmi), left)
	} else {
		setPhase(vmi, virtv1.Failed)
	}
	return s.syncFailed(ctx, "failed-boot."+string(vmi.UID), vmi, cause)
}

func (s *StandIn) boot(ctx context.Context, vmi *instance) error {
	if cause := knob.FailedBoot.Of(s.nodes.Get(control.Key{Name: vmi.Status.NodeName})); cause != "" {
		return s.failBoot(ctx, vmi, cause)
	}
	reason, message, err := s.whyNotMigratable(ctx, vmi)
	if err != nil {
		return err
	}
	setCondition(vmi, condition{
		Type:    virtv1.VirtualMachineInstanceIsMigratable,
		Status:  control.ConditionStatus(reason == ""),
		Reason:  reason,
		Message: message,
	})
	vmi.Status.MigrationMethod = virtv1.LiveMigration
	isLocal := func(v virtv1.Volume) bool { return v.ContainerDisk != nil || v.EmptyDisk != nil }
	if slices.ContainsFunc(vmi.Spec.Volumes, isLocal) {
		vmi.Status.MigrationMethod = virtv1.BlockMigration
	}
	vmi.Status.Machine = vmi.Spec.Domain.Machine.DeepCopy()
	if vmi.Status.Machine.Type == machineAlias {
		vmi.Status.Machine.Type = machineVersion
	}
	setPhase(vmi, virtv1.Running)
	return nil
}

// whyNotMigratable returns the first reason why a guest cannot migrate, if there is one.
func (s *StandIn) whyNotMigratable(ctx context.Context, vmi *instance) (reason, message string, err error) {
	if reason := knob.NotMigratable.Of(vmi); reason != "" {
		return reason, "cannot migrate VMI: " + reason, nil
	}
	if devices := vmi.Spec.Domain.Devices; len(devices.GPUs)+len(devices.HostDevices) > 0 {
		return virtv1.VirtualMachineInstanceReasonHostDeviceNotMigratable, "VMI uses a PCI host devices", nil
	}
	for _, volume := range vmi.Spec.Volumes {
		name, _ := claimOf(volume)
		if name == "" {
			continue
		}
		claim, err := s.kube.CoreV1().PersistentVolumeClaims(vmi.Namespace).Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return "", "", err
		}
		if !slices.Contains(claim.Spec.AccessModes, corev1.ReadWriteMany) {
			message := "cannot migrate VMI: PVC " + name + " is not shared, live migration requires that all PVCs " +
				"must be shared (using ReadWriteMany access mode)"
			return virtv1.VirtualMachineInstanceReasonDisksNotMigratable, message, nil
		}
	}
	return "", "", nil
}

// shutDown ends a guest once it has had the time that it needs, or kills it at the end of its grace period.
func (s *StandIn) shutDown(vmi *instance) {
	needed := knob.ShutdownTime.Of(vmi, defaultShutdownTime)
	grace := time.Duration(graceSeconds(vmi)) * time.Second
	if left := s.timers.Left(vmi.UID, "shutdown", min(needed, grace)); left > 0 {
		s.guestLoop.AddAfter(control.KeyOf(vmi), left)
		return
	}
	killed := needed > grace && grace > 0
	if killed || knob.ShutdownFails.Of(vmi) {
		setPhase(vmi, virtv1.Failed)
	} else {
		setPhase(vmi, virtv1.Succeeded)
	}
}

func graceSeconds(vmi *instance) int64 {
	return ptr.Deref(vmi.Spec.TerminationGracePeriodSeconds, virtv1.DefaultGracePeriodSeconds)
}

// claimOf returns the name of the PVC behind a volume, if it has one.
func claimOf(volume virtv1.Volume) (name string, hotplugged bool) {
	switch {
	case volume.PersistentVolumeClaim != nil:
		return volume.PersistentVolumeClaim.ClaimName, volume.PersistentVolumeClaim.Hotpluggable
	case volume.DataVolume != nil:
		return volume.DataVolume.Name, volume.DataVolume.Hotpluggable
	default:
		return "", false
	}
}
