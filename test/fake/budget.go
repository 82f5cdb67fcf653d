package fake

import (
	"context"

	policyv1 "k8s.io/api/policy/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
)

// GetBudget reads a PodDisruptionBudget.
func (c *Cluster) GetBudget(_ context.Context, namespace, name string) (*policyv1.PodDisruptionBudget, error) {
	return get(c.Snapshot().Budgets, namespace, name)
}

// EditBudget writes "open" or "close". A budget allows one disruption while it is open.
func (c *Cluster) EditBudget(
	_ context.Context, pdb *policyv1.PodDisruptionBudget, edit func(*policyv1.PodDisruptionBudget),
) error {
	edited := pdb.DeepCopy()
	verb := "close"
	edit(edited)
	edited.Status.DisruptionsAllowed = 0
	if edited.Annotations[undo.Annotation] != "" {
		edited.Status.DisruptionsAllowed = 1
		verb = "open"
	}
	return c.write(verb, pdb.Name, func() { c.Put(edited) })
}
