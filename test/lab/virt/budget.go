package virt

import (
	"context"
	"errors"
	"slices"
	"strings"

	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/test/lab/internal/control"
)

const budgetMigrationLabel = "kubevirt.io/migrationName"

func (s *StandIn) needsBudget(vmi *instance) bool {
	if s.profile != Legacy || vmi == nil {
		return false
	}
	return !vmi.IsFinal() && vmi.DeletionTimestamp == nil && isProtected(vmi)
}

// syncBudget keeps the PDB that an old KubeVirt gives each protected VMI. A
// current one deletes any that it finds.
func (s *StandIn) syncBudget(ctx context.Context, key control.Key) error {
	vmi := s.vmis.Get(key)
	budgets := s.kube.PolicyV1().PodDisruptionBudgets(key.Namespace)
	missing := s.needsBudget(vmi)
	var errs []error
	for _, budget := range s.budgetsOfVMI(key.String()) {
		if !s.needsBudget(vmi) || ownerOf(budget).UID != vmi.UID {
			errs = append(errs, control.IgnoreNotFound(budgets.Delete(ctx, budget.Name, control.Exactly(budget))))
			continue
		}
		missing = false
		migrating := len(s.liveLaunchers(vmi)) > 1 || slices.ContainsFunc(s.migrationsOfVM(key.String()), isUnfinished)
		if metav1.HasLabel(budget.ObjectMeta, budgetMigrationLabel) && !migrating {
			shrunk := budget.DeepCopy()
			shrunk.Spec.MinAvailable = ptr.To(intstr.FromInt32(1))
			delete(shrunk.Labels, budgetMigrationLabel)
			errs = append(errs, s.budgets.Wrote(budgets.Update(ctx, shrunk, metav1.UpdateOptions{})))
		}
	}
	if missing {
		_, err := budgets.Create(ctx, &policyv1.PodDisruptionBudget{
			ObjectMeta: metav1.ObjectMeta{
				Name:            "kubevirt-disruption-budget-" + string(vmi.UID[:8]),
				OwnerReferences: controlledBy(vmi),
			},
			Spec: policyv1.PodDisruptionBudgetSpec{
				MinAvailable: ptr.To(intstr.FromInt32(1)),
				Selector: &metav1.LabelSelector{
					MatchLabels: map[string]string{virtv1.CreatedByLabel: string(vmi.UID)},
				},
			},
		}, metav1.CreateOptions{})
		errs = append(errs, control.IgnoreAlreadyExists(err))
	}
	return errors.Join(errs...)
}

// expandBudget makes a VMI's PDB cover two pods, and reports whether that has taken effect.
func (s *StandIn) expandBudget(ctx context.Context, m *migration, vmi *instance) (bool, error) {
	const bothPods = 2
	if !s.needsBudget(vmi) {
		return true, nil
	}
	for _, budget := range s.budgetsOfVMI(control.KeyOf(vmi).String()) {
		if budget.Spec.MinAvailable != nil && budget.Spec.MinAvailable.IntValue() == bothPods {
			observed := budget.Status.ObservedGeneration == budget.Generation
			return observed && budget.Status.DesiredHealthy == bothPods, nil
		}
		expanded := budget.DeepCopy()
		expanded.Spec.MinAvailable = ptr.To(intstr.FromInt32(bothPods))
		metav1.SetMetaDataLabel(&expanded.ObjectMeta, budgetMigrationLabel, labelValue(m.Name))
		budgets := s.kube.PolicyV1().PodDisruptionBudgets(m.Namespace)
		if err := s.budgets.Wrote(budgets.Update(ctx, expanded, metav1.UpdateOptions{})); err != nil {
			return false, err
		}
	}
	return false, nil
}

// labelValue shortens a name to what a label can hold.
func labelValue(name string) string {
	return strings.TrimRight(name[:min(len(name), validation.LabelValueMaxLength)], "-.")
}
