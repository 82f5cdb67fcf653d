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

// KindPolicy is read only from a live cluster, since no plan needs it.
const KindPolicy Kind = "MigrationPolicy"

// PolicyType says where MigrationPolicies are served.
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
	if err := json.Unmarshal(p.Spec.Raw, &spec); err != nil {
		return nil
	}
	return spec.Selectors
}

// PolicyFor returns the one policy that KubeVirt would apply to a VMI, or nil: the one
// that asks for the most labels, then for the most of the VMI's own, then the first by name.
func PolicyFor(policies []*MigrationPolicy, vmi *VMI, namespace *corev1.Namespace) *MigrationPolicy {
	var namespaceLabels map[string]string
	if namespace != nil {
		namespaceLabels = namespace.Labels
	}
	matching := Filter(policies, func(p *MigrationPolicy) bool {
		selectors := p.Selectors()
		if selectors == nil {
			return false
		}
		return hasLabels(vmi.Labels, selectors.VirtualMachineInstanceSelector) &&
			hasLabels(namespaceLabels, selectors.NamespaceSelector)
	})
	if len(matching) == 0 {
		return nil
	}
	return slices.MaxFunc(matching, comparePrecedence)
}

func hasLabels(actual, wanted map[string]string) bool {
	return labels.Set(wanted).AsSelectorPreValidated().Matches(labels.Set(actual))
}

// comparePrecedence is positive if KubeVirt prefers policy a to b. Both have to have selectors.
func comparePrecedence(a, b *MigrationPolicy) int {
	vmiLabelsA, allLabelsA := countLabels(a.Selectors())
	vmiLabelsB, allLabelsB := countLabels(b.Selectors())
	return cmp.Or(
		cmp.Compare(allLabelsA, allLabelsB),
		cmp.Compare(vmiLabelsA, vmiLabelsB),
		cmp.Compare(b.Name, a.Name),
	)
}

func countLabels(selectors *migrationsv1.Selectors) (ofVMI, all int) {
	ofVMI = len(selectors.VirtualMachineInstanceSelector)
	return ofVMI, ofVMI + len(selectors.NamespaceSelector)
}
