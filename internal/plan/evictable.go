package plan

import (
	"slices"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/lifecycle"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// MayBeEvicted returns the VMIs of a node's plan that need no hold: a power-off by the updater's eviction is no worse
// than what the plan would do, and they can boot again. It returns none if that could go beyond a limit on shutdowns,
// which may be nil.
func (u *UpdateHints) MayBeEvicted(s *cluster.Snapshot, n *Node, limit *int) sets.Set[types.UID] {
	forbidsShutdowns := func(f report.Finding) bool {
		return f.Reason == report.ReasonKubeVirtDown || f.Reason == report.ReasonAnnotated
	}
	if slices.ContainsFunc(n.Blockers, forbidsShutdowns) {
		return nil
	}
	evictable := sets.New[types.UID]()
	for _, vm := range n.VMs {
		if u.mayGoDown(vm) && !bootsWhereItMustNot(s, vm) {
			evictable.Insert(vm.UID)
		}
	}
	shutdowns := evictable.Union(sets.KeySet(u.shutdownsOfUpdate(n)))
	if limit != nil && len(shutdowns) > *limit {
		return nil
	}
	return evictable
}

// mayGoDown reports whether the plan shuts a VM down, or blocks it only because it would be off until its node is back.
// The latter is what its eviction strategy lets an updater do, with or without assist.
func (u *UpdateHints) mayGoDown(vm *VM) bool {
	if vm.Reason == report.ReasonPreemption {
		return false // Its next pod would push another VM out.
	}
	waitsForNode := vm.canWaitForNode && !u.RemovesNode
	return vm.ShutsDown() || waitsForNode
}

// bootsWhereItMustNot reports whether KubeVirt would answer a VM's eviction by booting it away from its hostDisk, or
// while the plan keeps it off because it asks for that or could land on the same node.
func bootsWhereItMustNot(s *cluster.Snapshot, vm *VM) bool {
	if vm.Owner == nil || lifecycle.RunStrategy(vm.Owner) == virtv1.RunStrategyManual {
		return false
	}
	if !lifecycle.MayStartElsewhere(vm.Owner) {
		return lifecycle.NeedsPin(s, vm.Owner, vm.From)
	}
	return vm.Action == report.VMStop && !lifecycle.MayStartWhileCordoned(s, vm.Owner)
}
