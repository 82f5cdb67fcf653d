package cluster

import (
	"cmp"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"
)

// GuestMemory returns the size of a guest's memory in bytes.
func GuestMemory(vmi *VMI) int64 {
	domain := &vmi.Spec.Domain
	switch {
	case vmi.Status.Memory != nil && vmi.Status.Memory.GuestCurrent != nil:
		return vmi.Status.Memory.GuestCurrent.Value()
	case domain.Memory != nil && domain.Memory.Guest != nil:
		return domain.Memory.Guest.Value()
	}
	return domain.Resources.Requests.Memory().Value()
}

// CopySize returns how many bytes a migration has to move: memory, and the disks that live in the pod.
func CopySize(vmi *VMI) int64 {
	size := GuestMemory(vmi)
	for _, volume := range vmi.Spec.Volumes {
		if volume.EmptyDisk != nil {
			size += volume.EmptyDisk.Capacity.Value()
		}
	}
	return size
}

// Migratable returns a VMI's LiveMigratable condition, or nil if it has none yet.
func Migratable(vmi *VMI) *virtv1.VirtualMachineInstanceCondition {
	return condition(vmi, virtv1.VirtualMachineInstanceIsMigratable)
}

// TrueCondition returns a condition of a VMI if it holds, and otherwise nil.
func TrueCondition(vmi *VMI, kind virtv1.VirtualMachineInstanceConditionType) *virtv1.VirtualMachineInstanceCondition {
	if c := condition(vmi, kind); c != nil && c.Status == corev1.ConditionTrue {
		return c
	}
	return nil
}

func condition(vmi *VMI, kind virtv1.VirtualMachineInstanceConditionType) *virtv1.VirtualMachineInstanceCondition {
	for i := range vmi.Status.Conditions {
		if vmi.Status.Conditions[i].Type == kind {
			return &vmi.Status.Conditions[i]
		}
	}
	return nil
}

// ClaimOf returns the PVC behind a VM's volume, or "" if there is none.
func ClaimOf(v *virtv1.Volume) (name string, hotplugged bool) {
	switch {
	case v.PersistentVolumeClaim != nil:
		return v.PersistentVolumeClaim.ClaimName, v.PersistentVolumeClaim.Hotpluggable
	case v.DataVolume != nil:
		return v.DataVolume.Name, v.DataVolume.Hotpluggable
	case v.Ephemeral != nil && v.Ephemeral.PersistentVolumeClaim != nil:
		return v.Ephemeral.PersistentVolumeClaim.ClaimName, false
	}
	return "", false
}

// DisksOf returns the PVCs behind a VMI's volumes.
func DisksOf(vmi *VMI) []string {
	var names []string
	for i := range vmi.Spec.Volumes {
		if name, _ := ClaimOf(&vmi.Spec.Volumes[i]); name != "" {
			names = append(names, name)
		}
	}
	return names
}

// IsVMRunning reports whether a VM of this name is running.
func (s *Snapshot) IsVMRunning(namespace, name string) bool {
	vmi := s.VMIs.Get(namespace, name)
	return vmi != nil && vmi.IsRunning() && !Terminating(vmi)
}

// EvictionStrategy returns the strategy in force for a VMI.
func (s *Snapshot) EvictionStrategy(vmi *VMI) virtv1.EvictionStrategy {
	clusterDefault := ptr.Deref(s.KubeVirtConfig().EvictionStrategy, virtv1.EvictionStrategyNone)
	return ptr.Deref(vmi.Spec.EvictionStrategy, clusterDefault)
}

// VMOf returns the VM that owns a VMI, or nil if there is none.
func (s *Snapshot) VMOf(vmi *VMI) *VM { return controllerOf(vmi, s.VMs) }

// AskedToStop reports whether a VM has a request to stop, and none to start after that.
func AskedToStop(vm *VM) bool {
	requests := vm.Status.StateChangeRequests
	return len(requests) > 0 && requests[len(requests)-1].Action == virtv1.StopRequest
}

// PausedByError returns the condition of a guest that an error has paused, or nil.
func PausedByError(vmi *VMI) *virtv1.VirtualMachineInstanceCondition {
	paused := TrueCondition(vmi, virtv1.VirtualMachineInstancePaused)
	if paused == nil || !strings.HasSuffix(paused.Reason, "Error") {
		return nil
	}
	return paused
}

// BackupInProgress names the backup that a VMI is in, or returns "". KubeVirt begins no migration meanwhile.
func BackupInProgress(vmi *VMI) string {
	tracking := vmi.Status.ChangedBlockTracking
	if tracking == nil || tracking.BackupStatus == nil {
		return ""
	}
	if tracking.BackupStatus.Completed {
		return ""
	}
	return tracking.BackupStatus.BackupName
}

// PhaseEntered returns when a VMI reached a phase, or zero.
func PhaseEntered(vmi *VMI, phase virtv1.VirtualMachineInstancePhase) time.Time {
	for _, t := range vmi.Status.PhaseTransitionTimestamps {
		if t.Phase == phase {
			return t.PhaseTransitionTimestamp.Time
		}
	}
	return time.Time{}
}

// SyncFailure returns KubeVirt's message on why it cannot bring a VMI into line with its spec, or "".
func SyncFailure(vmi *VMI) string {
	if c := condition(vmi, virtv1.VirtualMachineInstanceSynchronized); c != nil && c.Status == corev1.ConditionFalse {
		return cmp.Or(c.Message, c.Reason)
	}
	return ""
}

// GracePeriod returns how long a guest may take to shut down before it is killed.
func GracePeriod(vmi *VMI) time.Duration {
	seconds := ptr.Deref(vmi.Spec.TerminationGracePeriodSeconds, virtv1.DefaultGracePeriodSeconds)
	return time.Duration(seconds) * time.Second
}

// GuestReady reports whether a guest is Ready, which it is as soon as it runs unless it has a readiness probe.
func GuestReady(vmi *VMI) bool { return TrueCondition(vmi, virtv1.VirtualMachineInstanceReady) != nil }

// StartRefusal returns KubeVirt's message on why it cannot create a VM's VMI, or "".
func StartRefusal(vm *VM) string {
	for _, c := range vm.Status.Conditions {
		if c.Type == virtv1.VirtualMachineFailure && c.Status == corev1.ConditionTrue {
			return cmp.Or(c.Message, c.Reason)
		}
	}
	return ""
}
