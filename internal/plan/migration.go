package plan

import (
	"maps"
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/fit"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/launcher"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/platform"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// placeMigrations finds targets for all the VMs together, beside the restarts that will
// follow. Those that get none are left open, with the reason.
func (d *drain) placeMigrations(vms []*VM, restarts []fit.Request) {
	for _, vm := range vms {
		vm.Successor = launcher.MigrationTarget(d.snapshot, vm.VMI)
		if migration := d.snapshot.ActiveMigration(vm.VMI); migration != nil &&
			len(migration.Spec.AddedNodeSelector) > 0 {
			vm.Successor.Pod.Spec.NodeSelector = labels.Merge(migration.Spec.AddedNodeSelector,
				vm.Successor.Pod.Spec.NodeSelector)
		}
	}
	vms = d.applyQuotas(vms)
	requests := make([]fit.Request, len(vms))
	for i, vm := range vms {
		requests[i] = fit.Request{
			Prediction: vm.Successor, Leaves: vm.Launcher, Rank: d.rank(vm), Only: d.options.TargetSelector,
			Prefer: d.hints.Prefer, Avoid: d.hints.Avoid[vm.UID],
		}
	}
	for i, placement := range d.forecast.Place(append(requests, restarts...))[:len(vms)] {
		d.applyPlacement(vms[i], placement)
	}
}

func (d *drain) applyPlacement(vm *VM, placement fit.Placement) {
	switch {
	case placement.Uncertain != "":
		vm.decide(report.VMMigrate, report.ReasonUncertain, "%s", placement.Uncertain)
		vm.node.Warn("VM %s may find no target, and is tried all the same: %s", vm.Ref(), placement.Uncertain)
	case placement.Node != "":
		vm.decide(report.VMMigrate, report.ReasonLiveMigratable, "")
		if migration := d.snapshot.ActiveMigration(vm.VMI); migration != nil {
			vm.decide(report.VMMigrate, report.ReasonAdopted, "migration %s is under way", migration.Name)
		}
	case placement.Preemption != nil: // Not even --best-effort tries that.
		vm.Rejected = append(vm.Rejected, placement.Rejected...)
		vm.Why = d.preempts("it", placement.Preemption)
		vm.crowded = placement.Crowded
	default:
		vm.Rejected = append(vm.Rejected, placement.Rejected...)
		vm.Why = report.Why{
			Reason:   report.ReasonNoTargetNode,
			Message:  "no node can take it",
			Remedies: remedy.Of(placement.Remedy),
		}
		vm.crowded = placement.Crowded
		if vm.crowded {
			vm.Message = "the nodes that could take it have no room for it beside the other VMs"
		} else if len(d.snapshot.Nodes) == 1 {
			vm.Message = "the cluster has no other node"
		}
		if d.options.BestEffort {
			vm.node.Warn("VM %s is tried last, because of --best-effort: %s", vm.Ref(), vm.Message)
			vm.Action = report.VMMigrate
			vm.Reason = report.ReasonBestEffort
		}
	}
	vm.Target = placement.Node
	// The forecast takes the drain's other nodes to be cordoned, which they then are not yet.
	othersOpen := d.options.CordonAfterMigration && len(d.names) > 1
	// Left to the scheduler, it could take room that is counted on for another node of the roll, or for
	// overlapping pods.
	shared := (len(d.hints.Earlier)+len(d.hints.Later) > 0 || d.options.Overlap) && d.snapshot.CanSteer()
	if vm.Action == report.VMMigrate && (placement.Steer || othersOpen || shared || d.options.TargetSelector != nil) {
		d.steer(vm)
	}
}

func (d *drain) steer(vm *VM) {
	if !d.snapshot.CanSteer() {
		vm.node.Warn("KubeVirt %s cannot send a migration to a chosen node (that takes 1.6): "+
			"the largest VMs go first, and the scheduler picks their targets, whatever was forecast or asked for",
			d.snapshot.KubeVirtRelease())
		return
	}
	if vm.Target != "" {
		vm.Steer = cluster.Hostname(d.snapshot.Node(vm.Target))
	}
	if vm.Steer != nil || d.options.TargetSelector == nil {
		return
	}
	// With no forecast to go by, the selector itself must keep the VM within bounds.
	vm.Steer = equalities(d.options.TargetSelector)
	if vm.Steer == nil {
		vm.decide(report.VMBlocked, report.ReasonNoTargetNode,
			"no node is forecast to take it, and KubeVirt cannot be given the selector %q", d.options.TargetSelector)
		vm.Remedies = remedy.Of(remedy.Say("use a --target-selector of the form KEY=VALUE"))
	}
}

// equalities returns a selector as a pod's node selector, or nil if it cannot be one.
func equalities(selector labels.Selector) map[string]string {
	requirements, _ := selector.Requirements()
	set := map[string]string{}
	for _, r := range requirements {
		values := r.ValuesUnsorted()
		if !slices.Contains(
			[]selection.Operator{selection.Equals, selection.DoubleEquals, selection.In}, r.Operator()) ||
			len(values) != 1 {
			return nil
		}
		set[r.Key()] = values[0]
	}
	return set
}

// applyQuotas returns the VMs whose namespace has quota for a target pod beside the source.
func (d *drain) applyQuotas(vms []*VM) []*VM {
	byNamespace := map[string][]*VM{}
	for _, vm := range vms {
		vm.QuotaSlots = math.MaxInt
		if len(d.snapshot.Quotas.In(vm.Namespace)) > 0 {
			byNamespace[vm.Namespace] = append(byNamespace[vm.Namespace], vm)
		}
	}
	for _, namespace := range slices.Sorted(maps.Keys(byNamespace)) {
		d.applyQuota(byNamespace[namespace])
	}
	return cluster.Filter(vms, func(vm *VM) bool { return vm.Reason != report.ReasonQuota || vm.Action != "" })
}

func (d *drain) applyQuota(vms []*VM) {
	targets := make([]fit.Prediction, len(vms))
	for i, vm := range vms {
		targets[i] = vm.Successor
	}
	atOnce, refusals := fit.Quota(d.snapshot, targets)
	// Migrations in flight use quota that comes back when they end.
	busy := slices.ContainsFunc(d.snapshot.Migrations.In(vms[0].Namespace), func(m *cluster.Migration) bool {
		vmi := d.snapshot.VMIs.Get(m.Namespace, m.Spec.VMIName)
		return vmi != nil && !m.IsFinal() && d.snapshot.TargetPod(vmi, m) != nil
	})
	// So do the pods that those have left behind.
	busy = busy ||
		slices.ContainsFunc(d.exiting, func(pod *corev1.Pod) bool { return pod.Namespace == vms[0].Namespace })
	for i, vm := range vms {
		switch {
		case refusals[i] == "":
			vm.QuotaSlots = max(atOnce, 1)
			if atOnce < min(len(vms), d.snapshot.OutboundSlots()) && !busy && !d.hints.Begun {
				vm.node.Warn("the quota of namespace %s leaves room for only %s at a time",
					vm.Namespace, text.Count(vm.QuotaSlots, "migration"))
			}
		case platform.HarvesterRaisesQuota(d.snapshot, d.nodes[0].object, vm.Namespace):
			vm.node.Warn("VM %s relies on Harvester to raise the quota for its migration: its target pod %s",
				vm.Ref(), refusals[i])
		case busy || d.hints.Migrating.Has(vm.UID) && !d.options.BestEffort:
			vm.QuotaSlots = 0
		case d.options.BestEffort:
			vm.Why = report.Why{}
			vm.node.Warn("VM %s is tried because of --best-effort, though its target pod %s", vm.Ref(), refusals[i])
		default:
			vm.Why = report.Why{
				Reason:   report.ReasonQuota,
				Message:  "a migration runs a second pod beside the first, and that " + refusals[i],
				Remedies: remedy.Of(raiseQuota(vm.Namespace)),
			}
		}
	}
}
