package fake

import (
	"context"

	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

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

// CreateBudget writes "hold" and the name of the VM, since no other budget is ever created.
func (c *Cluster) CreateBudget(_ context.Context, pdb *policyv1.PodDisruptionBudget) error {
	if c.Snapshot().Holds.Get(pdb.Namespace, pdb.Name) != nil {
		return apierrors.NewAlreadyExists(schema.GroupResource{}, pdb.Name)
	}
	record, _ := undo.ReadHold(pdb)
	return c.write("hold", record.VM, func() { c.Put(pdb) })
}

// DeleteBudget writes "release" and the name of the VM.
func (c *Cluster) DeleteBudget(_ context.Context, pdb *policyv1.PodDisruptionBudget) error {
	record, _ := undo.ReadHold(pdb)
	return c.write("release", record.VM, func() { c.Delete(pdb) })
}
