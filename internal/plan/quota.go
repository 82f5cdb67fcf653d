package plan

import (
	"maps"
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/fit"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/platform"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// applyQuotas sets the QuotaSlots of VMs that are to migrate, and returns those that no ResourceQuota keeps from it.
func (d vmDecider) applyQuotas(vms []*VM) []*VM {
	byNamespace := map[string][]*VM{}
	for _, vm := range vms {
		vm.QuotaSlots = math.MaxInt
		if len(d.snapshot.Quotas.In(vm.Namespace)) > 0 {
			byNamespace[vm.Namespace] = append(byNamespace[vm.Namespace], vm)
		}
	}
	for _, namespace := range slices.Sorted(maps.Keys(byNamespace)) {
		d.applyNamespaceQuota(namespace, byNamespace[namespace])
	}
	return cluster.Filter(vms, func(vm *VM) bool {
		refused := vm.undecided() && vm.Reason == report.ReasonQuota
		return !refused
	})
}

// applyNamespaceQuota checks that a namespace's quota admits each VM's target pod while its source still runs. A VM
// whose pod it refuses gets the reason Quota, unless there is cause to wait or to try all the same.
func (d vmDecider) applyNamespaceQuota(namespace string, vms []*VM) {
	targets := make([]fit.Prediction, len(vms))
	for i, vm := range vms {
		targets[i] = vm.Successor
	}
	atOnce, refusals := fit.CheckQuota(d.snapshot, targets)
	freedSoon := d.quotaIsFreedSoon(namespace)
	slowsTheDrain := atOnce < min(len(vms), d.snapshot.OutboundSlots())
	worthAWarning := slowsTheDrain && !freedSoon && !d.hints.Begun
	for i, vm := range vms {
		committed := d.hints.Migrating.Has(vm.UID) && !d.options.BestEffort
		switch {
		case refusals[i] == "":
			vm.QuotaSlots = max(atOnce, 1)
			if worthAWarning {
				vm.node.Warn("the quota of namespace %s leaves room for only %s at a time",
					namespace, text.Count(vm.QuotaSlots, "migration"))
			}
		case platform.HarvesterRaisesQuota(d.snapshot, d.nodes[0].object, namespace):
			vm.node.Warn("VM %s relies on Harvester to raise the quota for its migration: its target pod %s",
				vm.Ref(), refusals[i])
		case freedSoon || committed:
			vm.QuotaSlots = 0 // It waits for quota.
		case d.options.BestEffort:
			vm.Why = report.Why{}
			vm.node.Warn("VM %s is tried because of --best-effort, though its target pod %s", vm.Ref(), refusals[i])
		default:
			vm.Why = report.Why{
				Reason:   report.ReasonQuota,
				Message:  "a migration runs a second pod beside the first, and that " + refusals[i],
				Remedies: remedy.List(raiseQuotaRemedy(namespace)),
			}
		}
	}
}

// quotaIsFreedSoon reports whether some of a namespace's quota is used by a migration in flight, or by a pod that
// one has left behind.
func (p *Planner) quotaIsFreedSoon(namespace string) bool {
	for _, m := range p.snapshot.Migrations.In(namespace) {
		vmi := p.snapshot.VMIs.Get(m.Namespace, m.Spec.VMIName)
		inFlight := vmi != nil && !m.IsFinal()
		if inFlight && p.snapshot.TargetPod(vmi, m) != nil {
			return true
		}
	}
	return slices.ContainsFunc(p.exiting, func(pod *corev1.Pod) bool { return pod.Namespace == namespace })
}

func raiseQuotaRemedy(namespace string) remedy.Remedy {
	return remedy.Advise("raise the quota").Kubectl("edit", "resourcequota", "-n", namespace)
}
