package undo

import (
	"errors"
	"fmt"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	migrationsv1 "kubevirt.io/api/migrations/v1alpha1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// PolicyLabel is what a temporary policy selects its VMI by. Its value is the VMI's UID.
const PolicyLabel = "vmdrain.io/auto-converge"

// Policy is the record of a temporary MigrationPolicy, and of the label that goes with it.
type Policy struct {
	Header
	// Namespace, Name and VMI are those of the one VMI that it is for.
	Namespace string    `json:"namespace"`
	Name      string    `json:"name"`
	VMI       types.UID `json:"vmi"`
}

func (r Policy) validate() error {
	namesVMI := r.Namespace != "" && r.Name != "" && r.VMI != ""
	if !namesVMI {
		return errors.New("it names no VMI")
	}
	return nil
}

// PolicyName names a VMI's temporary policy. It is the same in every run, so that asking twice cannot create two.
func PolicyName(vmi *cluster.VMI) string { return "vmdrain-" + string(vmi.UID) }

// ReadPolicy returns a policy's record. It is nil for one of the site's own, even if that began as a copy of ours.
func ReadPolicy(policy *cluster.MigrationPolicy) (*Policy, *UnreadableError) {
	record, unreadable := read[Policy](policy, Annotation)
	if record != nil && policy.Name != "vmdrain-"+string(record.VMI) {
		return nil, nil
	}
	return record, unreadable
}

// Policies returns those that a node's maintenance has made.
func Policies(all []*cluster.MigrationPolicy, node string) []*cluster.MigrationPolicy {
	return cluster.Filter(all, func(policy *cluster.MigrationPolicy) bool {
		record, _ := ReadPolicy(policy)
		return record != nil && record.Node == node
	})
}

// AutoConverge returns a policy that lets one VMI be throttled, and is otherwise the one in force, which may
// be nil. KubeVirt applies a single policy, and prefers this one since it asks for more labels.
func AutoConverge(node string, vmi *cluster.VMI, inForce *cluster.MigrationPolicy) (*cluster.MigrationPolicy, error) {
	spec := []byte("{}")
	if inForce != nil {
		spec = inForce.Spec.Raw
	}
	overrides := migrationsv1.MigrationPolicySpec{
		AllowAutoConverge: new(true),
		Selectors: &migrationsv1.Selectors{
			VirtualMachineInstanceSelector: migrationsv1.LabelSelector{PolicyLabel: string(vmi.UID)},
			NamespaceSelector:              migrationsv1.LabelSelector{corev1.LabelMetadataName: vmi.Namespace},
		},
	}
	spec, err := jsonpatch.MergePatch(spec, []byte(encode(overrides)))
	if err != nil {
		return nil, fmt.Errorf("copying the MigrationPolicy in force: %w", err)
	}
	policy := &cluster.MigrationPolicy{}
	policy.SetGroupVersionKind(migrationsv1.MigrationPolicyKind)
	policy.Name = PolicyName(vmi)
	policy.Spec.Raw = spec
	write(&policy.ObjectMeta, Policy{Header: For(node), Namespace: vmi.Namespace, Name: vmi.Name, VMI: vmi.UID})
	return policy, nil
}
