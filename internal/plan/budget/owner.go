package budget

import (
	"cmp"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// Keeper names whatever is likely to put a budget back after an edit. self is
// the name of our own field manager.
func Keeper(pdb *PDB, self string) string {
	if owner := metav1.GetControllerOfNoCopy(pdb); owner != nil {
		return "the operator of " + owner.Kind + " " + owner.Name
	}
	for _, tool := range []struct{ name, value string }{
		{
			"Argo CD",
			cmp.Or(pdb.Annotations["argocd.argoproj.io/tracking-id"], pdb.Labels["argocd.argoproj.io/instance"]),
		},
		{"Flux's Kustomization", pdb.Labels["kustomize.toolkit.fluxcd.io/name"]},
		{"Flux's HelmRelease", pdb.Labels["helm.toolkit.fluxcd.io/name"]},
	} {
		if tool.value != "" {
			return tool.name + " " + tool.value
		}
	}
	editors := cluster.Filter(pdb.ManagedFields, func(e metav1.ManagedFieldsEntry) bool {
		return e.Subresource == "" && e.Manager != self && e.Time != nil
	})
	if len(editors) == 0 {
		return cmp.Or(pdb.Labels["app.kubernetes.io/managed-by"], "something unknown")
	}
	slices.SortStableFunc(editors, func(a, b metav1.ManagedFieldsEntry) int { return a.Time.Compare(b.Time.Time) })
	return editors[len(editors)-1].Manager
}
