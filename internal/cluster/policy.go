package cluster

import (
	"cmp"
	"encoding/json"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	migrationsv1 "kubevirt.io/api/migrations/v1alpha1"
)

// KindPolicy is in no saved objects, since no plan reads it.
const KindPolicy Kind = "MigrationPolicy"

// PolicyType is that of a MigrationPolicy.
func PolicyType() Type {
	return typeOf[MigrationPolicy](KindPolicy, migrationsv1.SchemeGroupVersion, "migrationpolicies")
}

// MigrationPolicy overrides KubeVirt's settings for the migrations of some VMs.
type MigrationPolicy struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	// Spec stays encoded, so that a copy keeps the fields of a later KubeVirt.
	Spec runtime.RawExtension `json:"spec"`
}

// Selectors returns nil for a policy that selects no VM.
func (p *MigrationPolicy) Selectors() *migrationsv1.Selectors {
	var spec migrationsv1.MigrationPolicySpec
	if json.Unmarshal(p.Spec.Raw, &spec) != nil {
		return nil
	}
	return spec.Selectors
}

// PolicyFor returns the one policy that KubeVirt would apply to a VMI, or nil: the one
// that asks for the most labels, then for the most of the VMI's own, then the first by name.
func PolicyFor(policies []*MigrationPolicy, vmi *VMI, namespace *corev1.Namespace) *MigrationPolicy {
	namespace = cmp.Or(namespace, &corev1.Namespace{})
	matching := Filter(policies, func(p *MigrationPolicy) bool {
		wants := p.Selectors()
		return wants != nil &&
			labels.Set(wants.VirtualMachineInstanceSelector).AsSelectorPreValidated().Matches(labels.Set(vmi.Labels)) &&
			labels.Set(wants.NamespaceSelector).AsSelectorPreValidated().Matches(labels.Set(namespace.Labels))
	})
	if len(matching) == 0 {
		return nil
	}
	score := func(p *MigrationPolicy) []int {
		wants := p.Selectors()
		return []int{
			len(wants.VirtualMachineInstanceSelector) + len(wants.NamespaceSelector),
			len(wants.VirtualMachineInstanceSelector),
		}
	}
	return slices.MaxFunc(matching, func(a, b *MigrationPolicy) int {
		return cmp.Or(slices.Compare(score(a), score(b)), cmp.Compare(b.Name, a.Name))
	})
}
