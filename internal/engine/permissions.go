package engine

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/act/migration"
	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/kube"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/lifecycle"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// permissions are those that a run will use. Those to list and watch the cluster are proved by use.
type permissions []kube.Permission

func (n *permissions) add(namespace, group, resource, subresource string, verbs ...string) {
	for _, verb := range verbs {
		*n = append(*n, kube.Permission{
			Verb:        verb,
			Group:       group,
			Resource:    resource,
			Subresource: subresource,
			Namespace:   namespace,
		})
	}
}

func (n *permissions) virt(namespace, resource string, verbs ...string) {
	n.add(namespace, virtv1.SchemeGroupVersion.Group, resource, "", verbs...)
}

func (n *permissions) migrate(namespace string) {
	n.virt(namespace, "virtualmachineinstances", "get")
	n.virt(namespace, "virtualmachineinstancemigrations", "create", "delete", "patch")
}

// power includes the start, so that nobody takes down a VM that they could not bring back.
func (n *permissions) power(namespace string) {
	n.virt(namespace, "virtualmachineinstances", "get")
	n.virt(namespace, "virtualmachines", "get", "patch")
	n.add(namespace, kube.SubresourceGroup, "virtualmachines", "start", "update")
}

func (n *permissions) relax(namespace string) {
	n.add(namespace, policyv1.GroupName, "poddisruptionbudgets", "", "get", "patch")
}

// surge includes the deletion of a pod whose ReplicaSet has gone meanwhile.
func (n *permissions) surge(namespace string) {
	n.add(namespace, corev1.GroupName, "pods", "", "get", "patch", "delete")
}

// autoConverge leaves out the patch that takes the label off a pod, which a run can do without.
func (n *permissions) autoConverge(namespace string) {
	policies := cluster.PolicyType().Resource
	n.add("", policies.Group, policies.Resource, "", "list", "create", "delete")
	n.virt(namespace, "virtualmachineinstances", "patch")
}

func (n *permissions) withdraw(namespace string) {
	n.add(namespace, kube.SubresourceGroup, "virtualmachineinstances", "evacuate", "update")
}

func (n *permissions) mark(string) { n.add("", corev1.GroupName, "nodes", "", "patch") }

func lockPermissions() permissions {
	var n permissions
	n.add(corev1.NamespaceNodeLease, "coordination.k8s.io", "leases", "", "create", "get", "watch", "update", "patch",
		"delete")
	return n
}

func (s *session) require(ctx context.Context, n permissions) error {
	return s.prepare(ctx, func(ctx context.Context) error { return s.live.Require(ctx, s.answers, n) })
}

// drainPermissions are all that a plan takes, from the lock on.
func drainPermissions(s *cluster.Snapshot, nodes []*plan.Node, options *plan.Options) permissions {
	n := lockPermissions()
	n.mark("")
	for _, node := range nodes {
		for _, vm := range node.VMs {
			n.forVM(vm)
			if options.AutoConverge && vm.Action == report.VMMigrate {
				n.autoConverge(vm.Namespace)
			}
		}
		for _, evacuation := range migration.Evacuations(s, node.Name) {
			n.migrate(evacuation.Namespace)
			n.withdraw(evacuation.Namespace)
		}
		for _, pod := range node.Pods {
			switch {
			case pod.Action != report.PodEvict:
			case options.DisableEviction:
				n.add(pod.Namespace, corev1.GroupName, "pods", "", "delete")
			default:
				n.add(pod.Namespace, corev1.GroupName, "pods", "eviction", "create")
			}
		}
		for _, verdict := range node.Budgets {
			if verdict.Action == report.BudgetRelax {
				n.relax(verdict.Namespace)
			}
			// A later plan may find room for a surge.
			if verdict.Action == report.BudgetSurge || verdict.Action == report.BudgetRelax && options.Surge {
				n.surge(verdict.Namespace)
			}
		}
	}
	return n
}

func (n *permissions) forVM(vm *plan.VM) {
	switch {
	case vm.Action == report.VMMigrate:
		n.migrate(vm.Namespace)
		// Should the guest be lost on the way, it has to be started.
		if lifecycle.NeedsStart(vm.Owner) {
			n.power(vm.Namespace)
		}
	case vm.Action == report.VMHandover:
		n.virt(vm.Namespace, "virtualmachineinstances", "get")
		n.add(vm.Namespace, corev1.GroupName, "pods", "eviction", "create")
	case !vm.ShutsDown():
	case vm.Unrecorded():
		n.add(vm.Namespace, corev1.GroupName, "pods", "", "delete")
	default:
		n.power(vm.Namespace)
		if vm.Action == report.VMRestart {
			n.add(vm.Namespace, kube.SubresourceGroup, "virtualmachines", "restart", "update")
		}
	}
}
