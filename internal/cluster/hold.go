package cluster

import (
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	virtv1 "kubevirt.io/api/core/v1"
)

// A hold is a PodDisruptionBudget of our own, which keeps an updater's evictions off one VM. A drain never evicts a
// launcher, so a hold means nothing to a plan, and a Snapshot keeps the holds apart from the other budgets.

// HoldLabel marks a hold. Its value is the UID of the VMI that is held.
const HoldLabel = "vmdrain.io/hold"

// HoldName names the hold of a VMI. It is the same in every run and for every node, so that no VMI gets two.
func HoldName(vmi types.UID) string { return "vmdrain-hold-" + string(vmi) }

// HoldSelector selects the launchers of a VMI, and so also the target pod of its migration.
func HoldSelector(vmi types.UID) *metav1.LabelSelector {
	return &metav1.LabelSelector{MatchLabels: map[string]string{virtv1.CreatedByLabel: string(vmi)}}
}

// HeldVMI returns the UID of the VMI that a hold is for.
func HeldVMI(hold *policyv1.PodDisruptionBudget) types.UID { return types.UID(hold.Labels[HoldLabel]) }

// isHold reports whether a budget has the label, the name and the selector of a hold. One that someone has made
// from a copy of a hold, or has pointed at other pods, is an ordinary budget.
func isHold(pdb *policyv1.PodDisruptionBudget) bool {
	vmi := HeldVMI(pdb)
	if vmi == "" || pdb.Name != HoldName(vmi) {
		return false
	}
	return equality.Semantic.DeepEqual(pdb.Spec.Selector, HoldSelector(vmi))
}
