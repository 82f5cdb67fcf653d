package cluster

import (
	"cmp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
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

// ClaimOf returns the claim behind a VM's volume, or "" if there is none.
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

// DisksOf returns the claims behind a VMI's volumes.
func DisksOf(vmi *VMI) []string {
	var names []string
	for i := range vmi.Spec.Volumes {
		if name, _ := ClaimOf(&vmi.Spec.Volumes[i]); name != "" {
			names = append(names, name)
		}
	}
	return names
}

// Outgoing reports whether a launcher, however Ready, is not or will soon not be
// where its guest runs: the VM has been told to shut down, or runs on another node.
func (s *Snapshot) Outgoing(launcher *corev1.Pod) bool {
	vmi := s.VMIOf(launcher)
	if vmi == nil {
		return false
	}
	if Terminating(vmi) || vmi.IsFinal() || vmi.IsRunning() && vmi.Status.NodeName != launcher.Spec.NodeName {
		return true
	}
	vm := s.VMOf(vmi)
	if vm == nil {
		return false
	}
	strategy, _ := vm.RunStrategy()
	return strategy == virtv1.RunStrategyHalted ||
		slices.ContainsFunc(vm.Status.StateChangeRequests, func(r virtv1.VirtualMachineStateChangeRequest) bool {
			return r.Action == virtv1.StopRequest && ptr.Deref(r.UID, vmi.UID) == vmi.UID
		})
}

// Runs reports whether a VM of this name is running.
func (s *Snapshot) Runs(namespace, name string) bool {
	vmi := s.VMIs.Get(namespace, name)
	return vmi != nil && vmi.IsRunning() && !Terminating(vmi)
}

// EvictionStrategy returns the strategy in force for a VMI.
func (s *Snapshot) EvictionStrategy(vmi *VMI) virtv1.EvictionStrategy {
	return ptr.Deref(cmp.Or(vmi.Spec.EvictionStrategy, s.KubeVirtConfig().EvictionStrategy),
		virtv1.EvictionStrategyNone)
}

// Launcher returns the pod that a VMI runs in or, before it has a node, starts
// in. It is nil if there is none.
func (s *Snapshot) Launcher(vmi *VMI) *corev1.Pod {
	var newest *corev1.Pod
	for _, pod := range s.PodsOf(vmi.UID) {
		if Finished(pod) || vmi.Status.NodeName != "" && pod.Spec.NodeName != vmi.Status.NodeName {
			continue
		}
		if newest == nil || newest.CreationTimestamp.Before(&pod.CreationTimestamp) {
			newest = pod
		}
	}
	return newest
}

// VMIOf returns the VMI that a launcher belongs to, or nil if that is gone.
func (s *Snapshot) VMIOf(launcher *corev1.Pod) *VMI { return controllerOf(launcher, s.VMIs) }

// VMOf returns the VM that owns a VMI, or nil if there is none.
func (s *Snapshot) VMOf(vmi *VMI) *VM { return controllerOf(vmi, s.VMs) }

// MigrationsOf returns the migrations that name a VMI.
func (s *Snapshot) MigrationsOf(vmi *VMI) []*Migration {
	return s.migrationsByVMI[types.NamespacedName{Namespace: vmi.Namespace, Name: vmi.Name}]
}

// ActiveMigration returns the unfinished migration of a VMI, or nil. Two can
// slip past KubeVirt's admission; the one that has a target pod counts.
func (s *Snapshot) ActiveMigration(vmi *VMI) *Migration {
	var active *Migration
	for _, m := range s.MigrationsOf(vmi) {
		if !m.IsFinal() && (active == nil || s.TargetPod(vmi, m) != nil) {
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

// Landed reports whether a VMI that still names its source has in fact been
// copied. Up to KubeVirt 1.5 a migration succeeds before the VMI's node changes.
func Landed(vmi *VMI) bool {
	state := vmi.Status.MigrationState
	return state != nil && state.Completed && !state.Failed && state.TargetNode != "" &&
		state.TargetNode != vmi.Status.NodeName
}

// InTransit reports whether a migration has been handed a VMI, and has not ended.
func InTransit(vmi *VMI) bool {
	state := vmi.Status.MigrationState
	return state != nil && state.TargetNode != "" && !state.Completed && !state.Failed && state.EndTimestamp == nil
}

// AskedToStop reports whether a VM has a request to stop, and none to start after that.
func AskedToStop(vm *VM) bool {
	requests := vm.Status.StateChangeRequests
	return len(requests) > 0 && requests[len(requests)-1].Action == virtv1.StopRequest
}

// GuestContainer is the container of a launcher in which the guest runs.
const GuestContainer = "compute"

// GuestContainerEnded reports whether a launcher can no longer run a guest. A sidecar may keep the pod itself alive.
func GuestContainerEnded(launcher *corev1.Pod) bool {
	return Finished(launcher) || guestContainerEnd(launcher) != nil
}

// GuestContainerEndedAt returns when that was, by the node's clock, or zero.
func GuestContainerEndedAt(launcher *corev1.Pod) time.Time {
	if end := guestContainerEnd(launcher); end != nil {
		return end.FinishedAt.Time
	}
	return time.Time{}
}

func guestContainerEnd(launcher *corev1.Pod) *corev1.ContainerStateTerminated {
	for _, c := range launcher.Status.ContainerStatuses {
		if c.Name == GuestContainer {
			return c.State.Terminated
		}
	}
	return nil
}

// Finalizing reports whether a VMI names the target of a migration that has yet to complete.
// From KubeVirt 1.6, the target's virt-handler writes the one a moment before the other.
func Finalizing(vmi *VMI) bool {
	state := vmi.Status.MigrationState
	return state != nil && state.TargetNode == vmi.Status.NodeName && !state.Completed && !state.Failed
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
	if tracking == nil || tracking.BackupStatus == nil || tracking.BackupStatus.Completed {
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

// SyncFailure returns KubeVirt's word on why it cannot bring a VMI into line with its spec, or "".
func SyncFailure(vmi *VMI) string {
	if c := condition(vmi, virtv1.VirtualMachineInstanceSynchronized); c != nil && c.Status == corev1.ConditionFalse {
		return cmp.Or(c.Message, c.Reason)
	}
	return ""
}

// GracePeriod returns how long a guest may take to shut down before it is killed.
func GracePeriod(vmi *VMI) time.Duration {
	return time.Duration(ptr.Deref(vmi.Spec.TerminationGracePeriodSeconds, virtv1.DefaultGracePeriodSeconds)) * time.Second
}

// GuestReady reports whether a guest is Ready, which it is as soon as it runs unless it has a readiness probe.
func GuestReady(vmi *VMI) bool { return TrueCondition(vmi, virtv1.VirtualMachineInstanceReady) != nil }

// StartRefusal returns KubeVirt's word on why it cannot create a VM's VMI, or "".
func StartRefusal(vm *VM) string {
	for _, c := range vm.Status.Conditions {
		if c.Type == virtv1.VirtualMachineFailure && c.Status == corev1.ConditionTrue {
			return cmp.Or(c.Message, c.Reason)
		}
	}
	return ""
}
