package plan

import (
	"slices"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/fit"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/launcher"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// placeMigrations finds targets for all the VMs together, while leaving room for the restarts that will follow.
// A VM that gets no target is left undecided, with the reason.
func (d vmDecider) placeMigrations(vms []*VM, restarts []fit.Request) {
	for _, vm := range vms {
		vm.Successor = d.targetPodFor(vm.VMI)
	}
	vms = d.applyQuotas(vms)
	requests := make([]fit.Request, len(vms))
	for i, vm := range vms {
		requests[i] = fit.Request{
			Prediction:     vm.Successor,
			SourcePod:      vm.Launcher,
			Rank:           d.ranks.of(vm),
			TargetSelector: d.options.TargetSelector,
			Prefer:         d.hints.preferredTargets(vm),
			Avoid:          d.hints.Avoid[vm.UID],
		}
	}
	placements := d.forecast.Place(append(requests, restarts...))
	for i, vm := range vms {
		d.applyMigrationPlacement(vm, placements[i])
		if vm.Target != "" {
			vm.granted = &requests[i]
		} else if placements[i].MayGainFromRoom() && !vm.Underway {
			vm.refusedMigration = &requests[i]
		}
	}
}

// targetPodFor is predictTargetPod, unless a roll has predicted that pod already.
func (p *Planner) targetPodFor(vmi *cluster.VMI) fit.Prediction {
	target, known := p.targetPods[vmi]
	if known && p.snapshot.ActiveMigration(vmi) == nil {
		return target
	}
	return predictTargetPod(p.snapshot, vmi)
}

// rememberTargetPod returns the pod that a VMI's migration would create, and keeps it for the plans to come.
func (p *Planner) rememberTargetPod(vmi *cluster.VMI) fit.Prediction {
	target, known := p.targetPods[vmi]
	if !known {
		target = launcher.MigrationTarget(p.snapshot, vmi)
		p.targetPods[vmi] = target
	}
	return target
}

// predictTargetPod returns the pod that a VMI's migration would create, with the node selector that a migration
// which is pending already adds to it.
func predictTargetPod(s *cluster.Snapshot, vmi *cluster.VMI) fit.Prediction {
	target := launcher.MigrationTarget(s, vmi)
	migration := s.ActiveMigration(vmi)
	if migration != nil && len(migration.Spec.AddedNodeSelector) > 0 {
		target.Pod.Spec.NodeSelector = labels.Merge(migration.Spec.AddedNodeSelector, target.Pod.Spec.NodeSelector)
	}
	return target
}

// applyMigrationPlacement decides that a VM migrates if its target pod may fit, and otherwise says why it does not.
func (d vmDecider) applyMigrationPlacement(vm *VM, placement fit.Placement) {
	migration := d.snapshot.ActiveMigration(vm.VMI)
	switch {
	case placement.Uncertain != "":
		vm.decide(report.VMMigrate, report.ReasonUncertain, "%s", placement.Uncertain)
		vm.node.Warn("VM %s may find no target, and is tried all the same: %s", vm.Ref(), placement.Uncertain)
	case placement.Node != "" && migration != nil:
		vm.decide(report.VMMigrate, report.ReasonAdopted, "migration %s is under way", migration.Name)
	case placement.Node != "":
		vm.decide(report.VMMigrate, report.ReasonLiveMigratable, "")
	default:
		d.explainNoTarget(vm, placement)
		d.awaitReturningNode(vm)
	}
	vm.Target = placement.Node
	if vm.Migrates() && !vm.Underway && d.mustChooseTarget(placement) {
		d.sendToTarget(vm)
	}
}

// explainNoTarget says why no node takes a VM's target pod. With --best-effort, the VM is migrated all the same.
func (d vmDecider) explainNoTarget(vm *VM, placement fit.Placement) {
	vm.Rejected = append(vm.Rejected, placement.Rejected...)
	vm.crowdedOut = placement.Crowded
	if placement.Preemption != nil {
		vm.Why = preemptionBlocker(d.snapshot, "it", placement.Preemption)
		return // Not even --best-effort pushes another VM out.
	}
	message := "no node can take it"
	if vm.crowdedOut {
		message = "the nodes that could take it have no room for it beside the other VMs"
	} else if len(d.snapshot.Nodes) == 1 {
		message = "the cluster has no other node"
	}
	vm.Why = report.Why{Reason: report.ReasonNoTargetNode, Message: message, Remedies: remedy.List(placement.Remedy)}
	if d.options.BestEffort {
		vm.node.Warn("VM %s is tried last, because of --best-effort: %s", vm.Ref(), message)
		vm.Action = report.VMMigrate
		vm.Reason = report.ReasonBestEffort
	}
}

// mustChooseTarget reports whether the scheduler, left to itself, could spoil the plan with its choice of a target.
func (d vmDecider) mustChooseTarget(placement fit.Placement) bool {
	if placement.SchedulerMayPickBadly || d.options.TargetSelector != nil {
		return true
	}
	// With --cordon=after-migration the drain's other nodes are still schedulable, but the forecast assumes not.
	if d.options.CordonAfterMigration && len(d.nodes) > 1 {
		return true
	}
	// The scheduler could take room that another node of the roll needs, or the pods that --overlap evicts meanwhile.
	othersAreOut := len(d.hints.OutEarlier)+len(d.hints.OutLater) > 0
	roomIsShared := othersAreOut || d.options.Overlap
	return roomIsShared && d.snapshot.SupportsMigrationTarget()
}

// sendToTarget sets the node selector to add to a VM's migration: its target's hostname, or else --target-selector.
// It blocks the VM if that cannot be written as a node selector, and only warns if KubeVirt is too old for one.
func (d vmDecider) sendToTarget(vm *VM) {
	if !d.snapshot.SupportsMigrationTarget() {
		vm.node.Warn("KubeVirt %s cannot send a migration to a chosen node (that takes 1.6): "+
			"the largest VMs go first, and the scheduler picks their targets, whatever was forecast or asked for",
			d.snapshot.KubeVirtRelease())
		return
	}
	if vm.Target != "" {
		vm.AddedNodeSelector = cluster.HostnameSelector(d.snapshot.Node(vm.Target))
	}
	if vm.AddedNodeSelector != nil || d.options.TargetSelector == nil {
		return
	}
	vm.AddedNodeSelector = asNodeSelector(d.options.TargetSelector)
	if vm.AddedNodeSelector == nil {
		vm.decide(report.VMBlocked, report.ReasonNoTargetNode,
			"no node is forecast to take it, and KubeVirt cannot be given the selector %q", d.options.TargetSelector)
		vm.Remedies = remedy.List(remedy.Advise("use a --target-selector of the form KEY=VALUE"))
	}
}

// asNodeSelector returns a selector as a pod's node selector, or nil if it asks for anything but equalities.
func asNodeSelector(selector labels.Selector) map[string]string {
	equalities := []selection.Operator{selection.Equals, selection.DoubleEquals, selection.In}
	requirements, _ := selector.Requirements()
	nodeSelector := map[string]string{}
	for _, r := range requirements {
		values := r.ValuesUnsorted()
		if !slices.Contains(equalities, r.Operator()) || len(values) != 1 {
			return nil
		}
		nodeSelector[r.Key()] = values[0]
	}
	return nodeSelector
}
