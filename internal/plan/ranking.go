package plan

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"
	schedulinghelpers "k8s.io/component-helpers/scheduling/corev1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/budget"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// ranking says which VMs get room on the other nodes first, when there is not enough for all.
type ranking struct {
	options *Options
	// protected are the VMs that rank as if they could not be stopped, whatever their consent.
	protected sets.Set[report.Object]
	// room is the way in which room is made, or nil.
	room *roomPlan
}

// The tiers of a rank, by what becomes of a VM that gets no room. The higher gets room first.
const (
	// tierMayStop is for a VM that is then stopped.
	tierMayStop int64 = iota
	// tierMayRestart is for one that blocks the drain, unless a restart finds room that a migration could not use.
	tierMayRestart
	// tierMustMigrate is for one that blocks the drain.
	tierMustMigrate
	// tierHasRoom is for one that a way to make room has a node for. No other may take that.
	tierHasRoom
)

// of returns a VM's rank, of which the higher gets room first. It packs three keys into one number: the tier, then
// the pod's priority, and then whether the VM would migrate, which spares it all downtime.
func (r ranking) of(vm *VM) int64 {
	tier := tierMustMigrate
	switch {
	case r.room.targetOf(vm) != "":
		tier = tierHasRoom
	case r.mayStop(vm):
		tier = tierMayStop
	case vm.consent.restart:
		tier = tierMayRestart
	}
	const priorityBits = 33 // A priority is any int32, and so may be negative.
	priority := int64(schedulinghelpers.PodPriority(vm.Launcher))
	rank := 2 * (tier<<priorityBits + priority)
	if vm.consent.migrate {
		rank++
	}
	return rank
}

// mayStop reports whether a VM could be stopped, as far as is quick to tell. Any other obstacle shows once the VM has
// been left without room, and protectBlocked then deals with it.
func (r ranking) mayStop(vm *VM) bool {
	if !vm.consent.stop || r.protected.Has(vm.Ref()) {
		return false
	}
	return !vm.NeverStartable() || r.options.discards(vm.VMI)
}

// protectBlocked protects the VMs that were left without room since they may be stopped, and that turn out to be
// blocked, themselves or by a budget. It reports whether there were any, so that the plan has to be made again.
func (r ranking) protectBlocked(nodes []*Node, approved approval) bool {
	vms := VMsInOrder(nodes)
	crowdedOut := cluster.Filter(vms, func(vm *VM) bool { return vm.crowdedOut && r.mayStop(vm) })
	slices.SortStableFunc(crowdedOut, func(a, b *VM) int { return cmp.Compare(r.of(b), r.of(a)) })

	// The approval has a say only now, so that a cluster that has not changed gets the plan that was approved.
	if slices.ContainsFunc(crowdedOut, func(vm *VM) bool { return vm.Reason == report.ReasonNotApproved }) {
		for _, vm := range vms {
			if !approved.covers(vm.Ref(), disruptionStop) {
				r.protected.Insert(vm.Ref())
			}
		}
	}

	// A budget may let some of its VMs go, so only one for each budget is protected at a time.
	found := false
	handled := sets.New[*budget.Verdict]()
	for _, vm := range crowdedOut {
		budgets := budgetsBlocking(vm.node.Budgets, vm)
		if vm.Action == report.VMBlocked || !handled.HasAll(budgets...) {
			r.protected.Insert(vm.Ref())
			handled.Insert(budgets...)
			found = true
		}
	}
	return found
}
