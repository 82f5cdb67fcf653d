package plan

import (
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/budget"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/fit"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/lifecycle"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/platform"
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
	// RemovesNode is set if the updater will never give the node back.
	RemovesNode bool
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
	canBeMet := func(v *budget.Verdict) bool {
		return v.Action == report.BudgetRespect || v.Action == report.BudgetWait
	}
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

// CanMigrateSome reports whether some of a node's VMs could migrate, whatever blocks its shutdowns and its pods.
func (n *Node) CanMigrateSome() bool {
	blocksMigrations := func(f report.Finding) bool { return f.Reason != report.ReasonTooManyShutdowns }
	hasYetToMigrate := func(vm *VM) bool { return vm.Migrates() && !vm.Underway }
	return !slices.ContainsFunc(n.Blockers, blocksMigrations) && slices.ContainsFunc(n.VMs, hasYetToMigrate)
}

// markUnheldVMs marks those of a node's VMs that the updater's next eviction may power off, so that they go first.
func markUnheldVMs(s *cluster.Snapshot, n *Node) {
	for _, vm := range n.VMs {
		isHeld := s.Holds.Get(vm.Namespace, cluster.HoldName(vm.UID)) != nil
		vm.unheld = vm.VMI != nil && !isHeld && lifecycle.ShutsDownOnEviction(s, vm.VMI)
	}
}

// afterUpdate returns a VM's next pod as it will fare once the updater has taken its taint off the node. Where the
// node is removed instead, one like it usually takes its place.
func afterUpdate(next fit.Prediction) fit.Prediction {
	next.Pod = next.Pod.DeepCopy()
	for _, key := range []string{platform.Medik8sTaint, platform.KarpenterTaint} {
		toleration := corev1.Toleration{Key: key, Operator: corev1.TolerationOpExists}
		next.Pod.Spec.Tolerations = append(next.Pod.Spec.Tolerations, toleration)
	}
	return next
}

// losesHostDisk reports whether a VM has a hostDisk on a node that an updater is removing. The hints may be nil.
func (u *UpdateHints) losesHostDisk(vm *VM) bool {
	return u != nil && u.RemovesNode && lifecycle.HostDisk(vm.Owner, vm.VMI) != ""
}
