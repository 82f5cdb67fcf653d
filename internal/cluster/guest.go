package cluster

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/version"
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
	for i := range vmi.Status.Conditions {
		if vmi.Status.Conditions[i].Type == virtv1.VirtualMachineInstanceIsMigratable {
			return &vmi.Status.Conditions[i]
		}
	}
	return nil
}

// EvictionStrategy returns the strategy in force for a VMI.
func (s *Snapshot) EvictionStrategy(vmi *VMI) virtv1.EvictionStrategy {
	for _, strategy := range []*virtv1.EvictionStrategy{vmi.Spec.EvictionStrategy, s.KubeVirtConfig().EvictionStrategy} {
		if strategy != nil {
			return *strategy
		}
	}
	return virtv1.EvictionStrategyNone
}

// CanSteer reports whether migrations can be given a target, as they can from KubeVirt 1.6.
func (s *Snapshot) CanSteer() bool {
	v := s.KubeVirtVersion()
	return v == nil || v.AtLeast(version.MajorMinor(1, 6))
}

// OutboundSlots returns how many migrations KubeVirt lets leave one node at once.
func (s *Snapshot) OutboundSlots() int {
	perNode, perCluster := uint32(2), uint32(5)
	if config := s.KubeVirtConfig().MigrationConfiguration; config != nil {
		if config.ParallelOutboundMigrationsPerNode != nil {
			perNode = *config.ParallelOutboundMigrationsPerNode
		}
		if config.ParallelMigrationsPerCluster != nil {
			perCluster = *config.ParallelMigrationsPerCluster
		}
	}
	return int(max(min(perNode, perCluster), 1))
}

// ComponentPods returns the pods of a part of KubeVirt, such as virt-api.
func (s *Snapshot) ComponentPods(component string) []*corev1.Pod {
	if len(s.KubeVirts) == 0 {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(s.Pods.In(s.KubeVirts[0].Namespace)), func(pod *corev1.Pod) bool {
		return pod.Labels[virtv1.AppLabel] != component
	})
}

// KubeVirtDown names a component that moving or starting a VM needs, and that
// has pods but no Ready one. It returns "" if there is none.
func (s *Snapshot) KubeVirtDown() string {
	for _, component := range []string{"virt-api", "virt-controller"} {
		if pods := s.ComponentPods(component); len(pods) > 0 && !slices.ContainsFunc(pods, Ready) {
			return component
		}
	}
	return ""
}

// Heartbeat returns when a node's virt-handler last reported, or zero if it never has.
func Heartbeat(node *corev1.Node) time.Time {
	beat, _ := time.Parse(time.RFC3339, node.Annotations[virtv1.VirtHandlerHeartbeat])
	return beat
}

// Hostname returns the selector that picks exactly one node, or nil if it has no such label.
func Hostname(node *corev1.Node) map[string]string {
	if name, found := node.Labels[corev1.LabelHostname]; found {
		return map[string]string{corev1.LabelHostname: name}
	}
	return nil
}
