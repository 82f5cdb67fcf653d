package run

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/kube"
)

// Permissions are those that a run will use. Those to list and watch the cluster are left out: reading proves them.
type Permissions []kube.Permission

// Require fails, naming them all, if the user lacks any of the permissions.
func (s *Session) Require(ctx context.Context, needs Permissions) error {
	return s.WithinTimeout(ctx, func(ctx context.Context) error { return s.Client.Require(ctx, s.answers, needs) })
}

// LockPermissions returns what it takes to lock a node.
func LockPermissions() Permissions {
	var p Permissions
	leases := kube.Permission{Group: "coordination.k8s.io", Resource: "leases"}
	p.add(leases, corev1.NamespaceNodeLease, "create", "get", "watch", "update", "patch", "delete")
	return p
}

// PausePermissions returns what it takes to pause a roll.
func PausePermissions() Permissions {
	var p Permissions
	leases := kube.Permission{Group: "coordination.k8s.io", Resource: "leases"}
	p.add(leases, corev1.NamespaceNodeLease, "list", "watch", "patch")
	return p
}

// EditNodes adds what it takes to cordon, taint and annotate nodes.
func (p *Permissions) EditNodes() { p.add(kube.Permission{Resource: "nodes"}, "", "patch") }

// Migrate adds what it takes to start and cancel migrations in a namespace.
func (p *Permissions) Migrate(namespace string) {
	p.add(virtResource("virtualmachineinstances"), namespace, "get")
	p.add(virtResource("virtualmachineinstancemigrations"), namespace, "create", "delete", "patch")
}

// StopAndStart adds both together, so that nobody takes down a VM that they could not bring back.
func (p *Permissions) StopAndStart(namespace string) {
	p.add(virtResource("virtualmachineinstances"), namespace, "get")
	p.add(virtResource("virtualmachines"), namespace, "get", "patch")
	p.add(virtSubresource("virtualmachines", "start"), namespace, "update")
}

// Restart adds the restart of VMs.
func (p *Permissions) Restart(namespace string) {
	p.add(virtSubresource("virtualmachines", "restart"), namespace, "update")
}

// HandOver adds what it takes to ask a VM's external controller to move it.
func (p *Permissions) HandOver(namespace string) {
	p.add(virtResource("virtualmachineinstances"), namespace, "get")
	p.EvictPods(namespace)
}

// CancelEvacuation adds what it takes to withdraw a VMI's mark for evacuation.
func (p *Permissions) CancelEvacuation(namespace string) {
	p.add(virtSubresource("virtualmachineinstances", "evacuate"), namespace, "update")
}

// AutoConverge adds what a temporary MigrationPolicy takes. It leaves out the patch that takes the policy's label
// off a pod, which a run can do without.
func (p *Permissions) AutoConverge(namespace string) {
	policies := cluster.PolicyType().Resource
	p.add(kube.Permission{Group: policies.Group, Resource: policies.Resource}, "", "list", "create", "delete")
	p.add(virtResource("virtualmachineinstances"), namespace, "patch")
}

// EvictPods adds the eviction of pods.
func (p *Permissions) EvictPods(namespace string) {
	p.add(kube.Permission{Resource: "pods", Subresource: "eviction"}, namespace, "create")
}

// DeletePods adds the deletion of pods.
func (p *Permissions) DeletePods(namespace string) {
	p.add(kube.Permission{Resource: "pods"}, namespace, "delete")
}

// SurgePods adds what it takes to take pods out of their ReplicaSets, and to delete one whose ReplicaSet has gone.
func (p *Permissions) SurgePods(namespace string) {
	p.add(kube.Permission{Resource: "pods"}, namespace, "get", "patch", "delete")
}

// RelaxBudgets adds what it takes to open and close PodDisruptionBudgets.
func (p *Permissions) RelaxBudgets(namespace string) {
	p.add(kube.Permission{Group: policyv1.GroupName, Resource: "poddisruptionbudgets"}, namespace, "get", "patch")
}

// HoldVMs adds what it takes to place and release holds, in every namespace.
func (p *Permissions) HoldVMs() {
	p.add(kube.Permission{Group: policyv1.GroupName, Resource: "poddisruptionbudgets"}, "", "create", "delete")
}

// add appends one permission on a resource for each verb.
func (p *Permissions) add(resource kube.Permission, namespace string, verbs ...string) {
	resource.Namespace = namespace
	for _, verb := range verbs {
		resource.Verb = verb
		*p = append(*p, resource)
	}
}

func virtResource(resource string) kube.Permission {
	return kube.Permission{Group: virtv1.SchemeGroupVersion.Group, Resource: resource}
}

func virtSubresource(resource, subresource string) kube.Permission {
	return kube.Permission{Group: kube.SubresourceGroup, Resource: resource, Subresource: subresource}
}
