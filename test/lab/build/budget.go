package build

import (
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"
)

// A BudgetBuilder builds a PodDisruptionBudget.
type BudgetBuilder struct{ budget policyv1.PodDisruptionBudget }

// PDB begins a budget with minAvailable 1 over the workload of the same name.
func PDB(name string) *BudgetBuilder {
	b := &BudgetBuilder{budget: policyv1.PodDisruptionBudget{ObjectMeta: named(name)}}
	return b.Selects(AppLabel, name).MinAvailable("1")
}

// Objects implements Builder.
func (b *BudgetBuilder) Objects() []Object { return List{b.budget.DeepCopy()} }

// Edit makes any change.
func (b *BudgetBuilder) Edit(edit func(*policyv1.PodDisruptionBudget)) *BudgetBuilder {
	edit(&b.budget)
	return b
}

// In sets the namespace.
func (b *BudgetBuilder) In(namespace string) *BudgetBuilder {
	b.budget.Namespace = namespace
	return b
}

// Label sets a label on the budget itself.
func (b *BudgetBuilder) Label(key, value string) *BudgetBuilder {
	metav1.SetMetaDataLabel(&b.budget.ObjectMeta, key, value)
	return b
}

// Annotate sets an annotation.
func (b *BudgetBuilder) Annotate(key, value string) *BudgetBuilder {
	metav1.SetMetaDataAnnotation(&b.budget.ObjectMeta, key, value)
	return b
}

// Selects replaces the selector.
func (b *BudgetBuilder) Selects(key, value string) *BudgetBuilder {
	b.budget.Spec.Selector = &metav1.LabelSelector{MatchLabels: map[string]string{key: value}}
	return b
}

// MinAvailable replaces the limit with a number or a percentage.
func (b *BudgetBuilder) MinAvailable(value string) *BudgetBuilder {
	b.budget.Spec.MinAvailable, b.budget.Spec.MaxUnavailable = ptr.To(intstr.Parse(value)), nil
	return b
}

// MaxUnavailable replaces the limit with a number or a percentage.
func (b *BudgetBuilder) MaxUnavailable(value string) *BudgetBuilder {
	b.budget.Spec.MinAvailable, b.budget.Spec.MaxUnavailable = nil, ptr.To(intstr.Parse(value))
	return b
}
