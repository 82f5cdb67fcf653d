package assistplan

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/budget"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/lifecycle"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/platform"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
)

// Whether a VM could boot again takes a plan and some requests to tell, and an updater may evict within moments of
// its mark. So every VM that an eviction would power off is held first, and released if a plan shows that it may be.

// Holds are the changes that a node's holds need.
type Holds struct {
	// Exposed are the VMIs on the node that KubeVirt would let an eviction power off.
	Exposed []*cluster.VMI
	// Place are those of them that have yet to be held.
	Place []*cluster.VMI
	// Unprotected are those that should be held and cannot be, since a pod may have only one budget, and theirs lets
	// them be evicted.
	Unprotected []UnprotectedVM
	// Evicted are the VMIs that the updater is powering off, and that no budget of their own was to protect.
	Evicted []*cluster.VMI

	// The rest are to be released. Needless are for a VM that may be evicted. Finished are for one that has left the
	// node, that the updater no longer wants to evict, or that has got a budget of its own.
	Needless, Finished []*policyv1.PodDisruptionBudget
}

// UnprotectedVM is a VM that cannot be held, and the budget that is in the way.
type UnprotectedVM struct {
	VMI    *cluster.VMI
	Budget string
}

// HoldsOf returns what has to change about a node's holds. evictable are the VMIs that a plan has found to need none.
func (p *Planner) HoldsOf(name string, update platform.Update, evictable sets.Set[types.UID]) Holds {
	var holds Holds
	var launchers []*corev1.Pod
	if update.Stage >= platform.Taking {
		launchers = exposedLaunchers(p.snapshot, name)
		holds.Evicted = p.evictedVMIs(name)
	}
	wanted := sets.New[types.UID]()
	for _, pod := range launchers {
		vmi := p.snapshot.VMIOf(pod)
		holds.Exposed = append(holds.Exposed, vmi)
		if evictable.Has(vmi.UID) {
			continue
		}
		others := p.budgets().BudgetsOf(pod)
		// The second pod of a migration may be what the budget has to spare.
		letsItGo := len(others) == 1 && others[0].Status.DisruptionsAllowed > 0
		if letsItGo && p.snapshot.ActiveMigration(vmi) == nil {
			holds.Unprotected = append(holds.Unprotected, UnprotectedVM{VMI: vmi, Budget: others[0].Name})
		}
		if len(others) > 0 {
			continue
		}
		wanted.Insert(vmi.UID)
		// A VM that is migrating here may still have the hold of its source.
		if p.snapshot.Holds.Get(vmi.Namespace, cluster.HoldName(vmi.UID)) == nil {
			holds.Place = append(holds.Place, vmi)
		}
	}
	if p.isBeingRestoredByHand(name) {
		holds.Place = nil // That restore waits until it has seen the holds gone.
	}
	for _, hold := range undo.Holds(p.snapshot, name) {
		vmi := cluster.HeldVMI(hold)
		switch {
		case p.isNeededElsewhere(hold, name):
			continue
		case evictable.Has(vmi):
			holds.Needless = append(holds.Needless, hold)
		case !wanted.Has(vmi):
			holds.Finished = append(holds.Finished, hold)
		}
	}
	return holds
}

// exposedLaunchers returns a launcher on a node for each VM that its eviction would power off. That includes either
// pod of a migration, until that has completed.
func exposedLaunchers(s *cluster.Snapshot, node string) []*corev1.Pod {
	var launchers []*corev1.Pod
	for _, pod := range s.PodsOn(node) {
		vmi := s.VMIOf(pod)
		if vmi == nil || cluster.Finished(pod) || cluster.Terminating(pod) {
			continue
		}
		goingDown := vmi.IsFinal() || cluster.Terminating(vmi)
		hasLeft := vmi.Status.NodeName != "" && vmi.Status.NodeName != node && s.ActiveMigration(vmi) == nil
		listed := slices.ContainsFunc(launchers, func(other *corev1.Pod) bool { return s.VMIOf(other) == vmi })
		runsHere := !goingDown && !hasLeft
		if runsHere && !listed && lifecycle.ShutsDownOnEviction(s, vmi) {
			launchers = append(launchers, pod)
		}
	}
	return launchers
}

// evictedVMIs returns the VMIs on a node whose launchers have been evicted, and have no budget but perhaps a hold.
func (p *Planner) evictedVMIs(node string) []*cluster.VMI {
	return cluster.Filter(p.snapshot.VMIsOn(node), func(vmi *cluster.VMI) bool {
		pod := p.snapshot.Launcher(vmi)
		if pod == nil || vmi.IsFinal() || cluster.Terminating(vmi) {
			return false
		}
		return cluster.Evicted(pod) && len(p.budgets().BudgetsOf(pod)) == 0
	})
}

// isNeededElsewhere reports whether a hold's VM has gone from a node to another that an updater is taking. A hold of
// that node's own could be placed only after a moment without any.
func (p *Planner) isNeededElsewhere(hold *policyv1.PodDisruptionBudget, from string) bool {
	record, _ := undo.ReadHold(hold)
	vmi := p.snapshot.VMIs.Get(hold.Namespace, record.VM)
	if vmi == nil || vmi.UID != cluster.HeldVMI(hold) || vmi.Status.NodeName == from {
		return false
	}
	node := p.snapshot.Node(vmi.Status.NodeName)
	return node != nil && p.UpdateOf(node).Stage >= platform.Taking
}

func (p *Planner) isBeingRestoredByHand(name string) bool {
	_, purpose := p.snapshot.LockHolder(name)
	return purpose == cluster.LockRestore && !p.LockedByAssist(name)
}

// budgets returns the index of the snapshot's budgets, which it makes when that is first needed.
func (p *Planner) budgets() *budget.Index {
	if p.budgetIndex == nil {
		p.budgetIndex = budget.NewIndex(p.snapshot)
	}
	return p.budgetIndex
}
