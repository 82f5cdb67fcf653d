package plan

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"
	schedulinghelper "k8s.io/component-helpers/scheduling/corev1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/budget"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/fit"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/launcher"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/lifecycle"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// claim says what becomes of a VM that gets no room on another node. The higher gets room first.
type claim int64

const (
	// claimWeak: it is stopped.
	claimWeak claim = iota
	// claimRestart: it blocks the drain, unless a restart finds room that a migration could not use.
	claimRestart
	// claimMigration: it blocks the drain.
	claimMigration
)

// rank orders the VMs' calls on room: by claim, then by priority, and then a migration, which
// spares its VM all downtime, before a restart.
func (d *drain) rank(vm *VM) int64 {
	c := claimMigration
	switch {
	case vm.consent.stop && d.mayStop(vm):
		c = claimWeak
	case vm.consent.restart:
		c = claimRestart
	}
	const priorityBits = 33
	rank := (int64(c)<<priorityBits + int64(schedulinghelper.PodPriority(vm.Launcher))) << 1
	if vm.consent.migrate {
		rank++
	}
	return rank
}

// mayStop knows what is quick to know. The rest shows once the VM is left out, and spareBlocked then tries again.
func (d *drain) mayStop(vm *VM) bool {
	return !d.spared.Has(vm.Ref()) &&
		(lifecycle.WhyNeverStartable(vm.Owner, vm.VMI) == "" || givenUp(d.options, vm.VMI))
}

// roomForRestarts returns the requests that keep the migrations from taking what the restarts will need.
func (d *drain) roomForRestarts(vms []*VM) (requests []fit.Request) {
	for _, vm := range vms {
		if !vm.consent.restart || lifecycle.WhyNeverStartable(vm.Owner, vm.VMI) != "" || givenUp(d.options, vm.VMI) ||
			lifecycle.HostDisk(vm.Owner, vm.VMI) != "" {
			continue
		}
		if successor := launcher.ColdStart(d.snapshot, vm.Owner, vm.VMI); !cluster.ToleratesCordon(successor.Pod) {
			requests = append(requests, fit.Request{
				Prediction: successor,
				Leaves:     vm.Launcher,
				Rank:       d.rank(vm),
				Prefer:     d.hints.Prefer,
				Tentative:  true,
			})
		}
	}
	return requests
}

// spareBlocked notes the VMs that were crowded out on the strength of a stop, and that turn out
// not to be able to go down. It reports whether there were any, so that others may be chosen.
func (d *drain) spareBlocked() (found bool) {
	left := cluster.Filter(VMsInOrder(d.nodes), func(vm *VM) bool {
		return vm.crowded && vm.consent.stop && d.mayStop(vm)
	})
	slices.SortStableFunc(left, func(a, b *VM) int { return cmp.Compare(d.rank(b), d.rank(a)) })
	// The approval has a say only now, so that a cluster that has not changed gets the plan that was approved.
	if slices.ContainsFunc(left, func(vm *VM) bool { return vm.Reason == report.ReasonNotApproved }) {
		for _, vm := range VMsInOrder(d.nodes) {
			if !d.approval.covers(vm.Ref(), disruptionStop) {
				d.spared.Insert(vm.Ref())
			}
		}
	}
	// A budget may let some of its VMs go, so they are spared one at a time.
	relieved := sets.New[*budget.Verdict]()
	for _, vm := range left {
		if budgets := blockedBudgets(vm.node.Budgets, vm); vm.Action == report.VMBlocked ||
			!relieved.HasAll(budgets...) {
			d.spared.Insert(vm.Ref())
			relieved.Insert(budgets...)
			found = true
		}
	}
	return found
}

func blockedBudgets(budgets []*budget.Verdict, vm *VM) []*budget.Verdict {
	return cluster.Filter(budgets, func(v *budget.Verdict) bool {
		return v.Action == report.BudgetBlocked && slices.Contains(v.Queue(), vm.Launcher)
	})
}
