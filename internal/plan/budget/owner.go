package budget

import (
	"cmp"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// ManagerOf names whatever manages a budget, and so is likely to revert an edit: its controller, a GitOps
// tool, or its last editor. self is the name of our own field manager.
func ManagerOf(pdb *PDB, self string) string {
	if owner := metav1.GetControllerOfNoCopy(pdb); owner != nil {
		return "the operator of " + owner.Kind + " " + owner.Name
	}
	if tool := gitOpsTool(pdb); tool != "" {
		return tool
	}
	if editor, found := lastEditor(pdb, self); found {
		return editor
	}
	return cmp.Or(pdb.Labels["app.kubernetes.io/managed-by"], "something unknown")
}

// gitOpsTool names the Argo CD application or the Flux object that a budget belongs to, or returns "".
func gitOpsTool(pdb *PDB) string {
	application := cmp.Or(pdb.Annotations["argocd.argoproj.io/tracking-id"], pdb.Labels["argocd.argoproj.io/instance"])
	if application != "" {
		return "Argo CD " + application
	}
	if name := pdb.Labels["kustomize.toolkit.fluxcd.io/name"]; name != "" {
		return "Flux's Kustomization " + name
	}
	if name := pdb.Labels["helm.toolkit.fluxcd.io/name"]; name != "" {
		return "Flux's HelmRelease " + name
	}
	return ""
}

// lastEditor returns the field manager, other than self, that last wrote to a budget itself and not to its status.
func lastEditor(pdb *PDB, self string) (manager string, found bool) {
	edits := cluster.Filter(pdb.ManagedFields, func(entry metav1.ManagedFieldsEntry) bool {
		isOthersEdit := entry.Subresource == "" && entry.Manager != self
		return isOthersEdit && entry.Time != nil
	})
	if len(edits) == 0 {
		return "", false
	}
	slices.SortStableFunc(edits, func(a, b metav1.ManagedFieldsEntry) int { return a.Time.Compare(b.Time.Time) })
	return edits[len(edits)-1].Manager, true
}
