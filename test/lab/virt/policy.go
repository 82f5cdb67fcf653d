package virt

import (
	"cmp"
	"context"
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"
	migrationsv1 "kubevirt.io/api/migrations/v1alpha1"
)

const (
	policiesPath = "/apis/migrations.kubevirt.io/v1alpha1/migrationpolicies"
	// defaultTimeout is in seconds, both for each GiB and for any progress.
	defaultTimeout int64 = 150
)

func settingsOf(vmi *instance) *virtv1.VMIMConfigurationOptions {
	return cmp.Or(vmi.Status.MigrationState.VMIMConfigurationOptions, &virtv1.VMIMConfigurationOptions{})
}

// setMigrationOptions notes in a VMI the settings of its migration: the cluster's, overridden by one policy.
func (s *StandIn) setMigrationOptions(ctx context.Context, vmi *instance) error {
	policy, err := s.policyFor(ctx, vmi)
	if err != nil {
		return err
	}
	state := vmi.Status.MigrationState
	site := ptr.Deref(s.configuration().MigrationConfiguration, virtv1.MigrationConfiguration{})
	own := policy.Spec
	if policy.Name != "" {
		state.MigrationPolicyName = &policy.Name
	}
	state.VMIMConfigurationOptions = &virtv1.VMIMConfigurationOptions{
		AllowAutoConverge:       cmp.Or(own.AllowAutoConverge, site.AllowAutoConverge, new(false)),
		AllowWorkloadDisruption: cmp.Or(own.AllowWorkloadDisruption, site.AllowWorkloadDisruption),
		BandwidthPerMigration:   cmp.Or(own.BandwidthPerMigration, site.BandwidthPerMigration),
		CompletionTimeoutPerGiB: cmp.Or(own.CompletionTimeoutPerGiB, site.CompletionTimeoutPerGiB, new(defaultTimeout)),
		ProgressTimeout:         cmp.Or(site.ProgressTimeout, new(defaultTimeout)),
	}
	return nil
}

// policyFor returns the matching policy with the most labels, then with the most
// of the VMI's, then the first by name. It is empty if none matches.
func (s *StandIn) policyFor(ctx context.Context, vmi *instance) (migrationsv1.MigrationPolicy, error) {
	var best migrationsv1.MigrationPolicy
	policies, err := s.listPolicies(ctx)
	if err != nil || len(policies) == 0 {
		return best, err
	}
	namespace, err := s.kube.CoreV1().Namespaces().Get(ctx, vmi.Namespace, metav1.GetOptions{})
	if err != nil {
		return best, err
	}
	bestTotal := -1
	bestOnVMI := -1
	for _, policy := range policies {
		selectors := policy.Spec.Selectors
		matches := selectors != nil && hasAll(vmi, selectors.VirtualMachineInstanceSelector) &&
			hasAll(namespace, selectors.NamespaceSelector)
		if !matches {
			continue
		}
		onVMI := len(selectors.VirtualMachineInstanceSelector)
		total := onVMI + len(selectors.NamespaceSelector)
		winsTie := total == bestTotal && onVMI > bestOnVMI
		if total > bestTotal || winsTie {
			best = policy
			bestTotal = total
			bestOnVMI = onVMI
		}
	}
	return best, nil
}

// listPolicies returns the MigrationPolicies in the order of their names.
func (s *StandIn) listPolicies(ctx context.Context) ([]migrationsv1.MigrationPolicy, error) {
	request := s.kube.Discovery().RESTClient().Get().AbsPath(policiesPath).SetHeader("Accept", "application/json")
	body, err := request.DoRaw(ctx)
	if err != nil {
		return nil, err
	}
	var list migrationsv1.MigrationPolicyList
	err = json.Unmarshal(body, &list)
	return list.Items, err
}

func hasAll(object metav1.Object, wanted migrationsv1.LabelSelector) bool {
	return labels.SelectorFromValidatedSet(labels.Set(wanted)).Matches(labels.Set(object.GetLabels()))
}
