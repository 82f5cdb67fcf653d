package cluster

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/version"
	virtv1 "kubevirt.io/api/core/v1"
)

// KubeVirtConfig returns KubeVirt's settings. Unset fields mean its defaults.
func (s *Snapshot) KubeVirtConfig() *virtv1.KubeVirtConfiguration {
	if len(s.KubeVirts) == 0 {
		return &virtv1.KubeVirtConfiguration{}
	}
	return &s.KubeVirts[0].Spec.Configuration
}

// KubeVirtVersion returns the running version. It is nil if that is unknown, or
// is a vendor's own string that says nothing of the upstream release.
func (s *Snapshot) KubeVirtVersion() *version.Version {
	if len(s.KubeVirts) == 0 {
		return nil
	}
	v, err := version.ParseGeneric(s.KubeVirts[0].Status.ObservedKubeVirtVersion)
	if err != nil || v.Major() != 1 {
		return nil
	}
	return v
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

// controllerOf finds an object's controller among candidates. It compares UIDs
// because a restarted VM's new VMI has the old one's name.
func controllerOf[T interface {
	Object
	comparable
}](o Object, candidates List[T]) T {
	var none T
	owner := metav1.GetControllerOfNoCopy(o)
	if owner == nil {
		return none
	}
	if found := candidates.Get(o.GetNamespace(), owner.Name); found != none && found.GetUID() == owner.UID {
		return found
	}
	return none
}
