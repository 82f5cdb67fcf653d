package cluster

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"
)

// KubeVirtConfig returns KubeVirt's settings. Unset fields mean its defaults.
func (s *Snapshot) KubeVirtConfig() *virtv1.KubeVirtConfiguration {
	if len(s.KubeVirts) == 0 {
		return &virtv1.KubeVirtConfiguration{}
	}
	return &s.KubeVirts[0].Spec.Configuration
}

// SupportsMigrationTarget reports whether migrations can be given a target, as they can from KubeVirt 1.6.
func (s *Snapshot) SupportsMigrationTarget() bool { return !s.KubeVirtRelease().Before(1, 6, 0) }

// MigrationLimits returns how many migrations KubeVirt runs at once from one node, and in all.
func (s *Snapshot) MigrationLimits() (perNode, perCluster int) {
	const defaultPerNode = 2
	const defaultPerCluster = 5
	config := ptr.Deref(s.KubeVirtConfig().MigrationConfiguration, virtv1.MigrationConfiguration{})
	perNode = int(ptr.Deref(config.ParallelOutboundMigrationsPerNode, defaultPerNode))
	perCluster = int(ptr.Deref(config.ParallelMigrationsPerCluster, defaultPerCluster))
	return perNode, perCluster
}

// OutboundSlots returns how many migrations can leave one node at once.
func (s *Snapshot) OutboundSlots() int {
	perNode, perCluster := s.MigrationLimits()
	return max(min(perNode, perCluster), 1)
}

// ComponentPods returns the pods of a part of KubeVirt, such as virt-api.
func (s *Snapshot) ComponentPods(component string) []*corev1.Pod {
	if len(s.KubeVirts) == 0 {
		return nil
	}
	return Filter(s.Pods.In(s.KubeVirts[0].Namespace), func(pod *corev1.Pod) bool {
		return pod.Labels[virtv1.AppLabel] == component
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

// KubeVirtStuck reports whether every pod of a component is unschedulable or
// keeps failing, so that waiting for it is no use.
func (s *Snapshot) KubeVirtStuck(component string) bool {
	return !slices.ContainsFunc(s.ComponentPods(component), mayBecomeReady)
}

func mayBecomeReady(pod *corev1.Pod) bool {
	if Terminating(pod) || Finished(pod) {
		return false
	}
	_, unschedulable := Unschedulable(pod)
	return !unschedulable && FailingContainer(pod) == nil
}
