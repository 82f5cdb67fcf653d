package plan

import (
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/budget"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/fit"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/lifecycle"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// This file has what differs in the plan of a node that an updater is draining too.

// UpdateHints tell the plan of such a node about the rest of the update.
type UpdateHints struct {
	// Targets has groups of nodes for its VMs to go to, the best first.
	Targets [][]string
	// Returning are the nodes that can take no VM now, and are about to.
	Returning []ReturningNode
	// Shutdowns are those that the node's update has had so far, over all the updater's tries.
	Shutdowns []undo.Shutdown
}

// ReturningNode is a node that an updater is about to give back.
type ReturningNode struct {
	Name string
	// State says what it is doing meanwhile. The words follow "which".
	State string
}

// WithUpdate returns the hints for a node that an updater is draining.
func (h Hints) WithUpdate(update UpdateHints) Hints {
	h.update = &update
	h.Prefer = update.Targets
	return h
}

// awaitReturningNode makes a VM that has no target wait, if a node that is about to come back could take it. It would
// otherwise be shut down, or block the drain.
func (d vmDecider) awaitReturningNode(vm *VM) {
	if d.hints.update == nil {
		return
	}
	// KubeVirt takes this label off a node for as long as its virt-handler is down.
	target := vm.Successor
	target.Pod = target.Pod.DeepCopy()
	delete(target.Pod.Spec.NodeSelector, virtv1.NodeSchedulable)
	for _, node := range d.hints.update.Returning {
		names := []string{node.Name}
		placement := d.forecast.WithRestored(names).Try(fit.Request{
			Prediction:     target,
			SourcePod:      vm.Launcher,
			TargetSelector: d.options.TargetSelector,
			Prefer:         [][]string{names},
		})
		if placement.Node == node.Name {
			vm.decideUnderway(report.VMMigrate, report.ReasonNoTargetNode,
				"no node can take it now; waiting for %s, which %s", node.Name, node.State)
			return
		}
	}
}

// leavePodsToUpdater skips all of a node's pods but those under a budget that can never be met, on which the updater
// would hang. The updater evicts the others, or spares them, by rules of its own.
func leavePodsToUpdater(n *Node) {
	canBeMet := func(v *budget.Verdict) bool { return v.Action == report.BudgetRespect || v.Action == report.BudgetWait }
	for _, pod := range n.Pods {
		isStuck := slices.ContainsFunc(n.Budgets, func(v *budget.Verdict) bool {
			return !canBeMet(v) && v.Covers(pod.Object)
		})
		// A pod that we have surged stays ours until it has gone.
		if pod.leaves() && !isStuck && pod.Reason != report.ReasonSurged {
			pod.decide(report.PodSkip, report.ReasonLeftToUpdater, "it is left to the updater")
			pod.Stranded = false
		}
	}
	n.Budgets = slices.DeleteFunc(n.Budgets, func(v *budget.Verdict) bool {
		return canBeMet(v) && !slices.ContainsFunc(v.EvictionOrder(), cluster.IsLauncher)
	})
}

// shutdownsOfUpdate names, by VMI, the VMs that have gone down in a node's update, and those that its plan shuts down.
func (u *UpdateHints) shutdownsOfUpdate(n *Node) map[types.UID]string {
	shutdowns := map[types.UID]string{}
	for _, earlier := range u.Shutdowns {
		shutdowns[earlier.VMI] = earlier.VM
	}
	for _, vm := range n.VMs {
		if vm.ShutsDown() || vm.Reason == report.ReasonResumed {
			shutdowns[vm.UID] = vm.Ref().String()
		}
	}
	return shutdowns
}

// goingDown is Node.GoingDown for a whole update, in which a VM counts each time that it goes down.
func (u *UpdateHints) goingDown(n *Node) sets.Set[string] {
	down := sets.New[string]()
	times := map[string]int{}
	for name := range maps.Values(u.shutdownsOfUpdate(n)) {
		times[name]++
		if times[name] > 1 {
			name = fmt.Sprintf("%s (shutdown %d)", name, times[name])
		}
		down.Insert(name)
	}
	return down
}

// MayBeEvicted returns the VMIs of a node's plan that need no hold: a power-off by the updater's eviction is no worse
// than what the plan would do, and they can boot again. It returns none if that could go beyond a limit
// on shutdowns, which may be nil.
func (u *UpdateHints) MayBeEvicted(s *cluster.Snapshot, n *Node, limit *int) sets.Set[types.UID] {
	evictable := sets.New[types.UID]()
	for _, vm := range n.VMs {
		if survivesEviction(s, vm) {
			evictable.Insert(vm.UID)
		}
	}
	shutdowns := evictable.Union(sets.KeySet(u.shutdownsOfUpdate(n)))
	if limit != nil && len(shutdowns) > *limit {
		return nil
	}
	return evictable
}

// survivesEviction reports whether a VM that is not to migrate would come back unharmed, and harm no other.
func survivesEviction(s *cluster.Snapshot, vm *VM) bool {
	// It can run only on its own node. Its strategy lets the updater keep it off until that is back, if ever it is.
	canWaitForNode := vm.Action == report.VMBlocked && vm.onlyLacksConsent && vm.consent.restart
	nodeReturns := !cluster.Terminating(vm.node.object)
	mayGoDown := vm.ShutsDown() || canWaitForNode && nodeReturns
	if !mayGoDown || vm.Reason == report.ReasonPreemption {
		return false
	}
	// KubeVirt would boot it again at once, on a node that does not have its hostDisk.
	bootsByItself := vm.Owner != nil && lifecycle.RunStrategy(vm.Owner) != virtv1.RunStrategyManual
	return !bootsByItself || !lifecycle.NeedsPin(s, vm.Owner, vm.From)
}

// CanMigrateSome reports whether some of a node's VMs could migrate, whatever blocks its other VMs and its pods.
func (n *Node) CanMigrateSome() bool {
	return len(n.Blockers) == 0 && slices.ContainsFunc(n.VMs, func(vm *VM) bool { return vm.Migrates() && !vm.Underway })
}
