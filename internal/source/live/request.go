package live

import (
	"context"
	"fmt"
	"io"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/kube"
)

// cacheReply passes on the result of a request. If that succeeded, the next snapshot shows its object.
func cacheReply[T cluster.Object](c *Cluster, o T, err error) (T, error) {
	if err == nil {
		c.observe(o)
	}
	return o, err
}

// GetVM reads a VM afresh.
func (c *Cluster) GetVM(ctx context.Context, namespace, name string) (*cluster.VM, error) {
	return kube.Call(ctx, func(ctx context.Context) (*cluster.VM, error) {
		return c.Virt.VirtualMachines(namespace).Get(ctx, name, metav1.GetOptions{})
	})
}

// GetVMI reads a VMI afresh.
func (c *Cluster) GetVMI(ctx context.Context, namespace, name string) (*cluster.VMI, error) {
	return kube.Call(ctx, func(ctx context.Context) (*cluster.VMI, error) {
		vmi, err := c.Virt.VirtualMachineInstances(namespace).Get(ctx, name, metav1.GetOptions{})
		return cacheReply(c, vmi, err)
	})
}

// GetBudget reads a PodDisruptionBudget afresh.
func (c *Cluster) GetBudget(ctx context.Context, namespace, name string) (*policyv1.PodDisruptionBudget, error) {
	pdb, err := c.PolicyV1().PodDisruptionBudgets(namespace).Get(ctx, name, metav1.GetOptions{})
	return cacheReply(c, pdb, err)
}

// ReadHeartbeats reads a node and its Lease afresh. It lists them, since the planner's role may list but not get.
func (c *Cluster) ReadHeartbeats(ctx context.Context, name string) (cluster.NodeHeartbeats, error) {
	named := metav1.SingleObject(metav1.ObjectMeta{Name: name})
	leases, err := kube.Retry(ctx, func(ctx context.Context) (*coordinationv1.LeaseList, error) {
		return c.CoordinationV1().Leases(corev1.NamespaceNodeLease).List(ctx, named)
	})
	if err != nil {
		return cluster.NodeHeartbeats{}, fmt.Errorf("reading the Lease of %s: %w", name, err)
	}
	nodes, err := kube.Retry(ctx, func(ctx context.Context) (*corev1.NodeList, error) {
		return c.CoreV1().Nodes().List(ctx, named)
	})
	if err != nil {
		return cluster.NodeHeartbeats{}, fmt.Errorf("reading node %s: %w", name, err)
	}
	node := firstOf(nodes.Items)
	heartbeats := cluster.HeartbeatsOf(node, firstOf(leases.Items))
	if node != nil {
		c.observe(node)
	}
	return heartbeats, nil
}

// firstOf returns nil if there is no item.
func firstOf[T any](items []T) *T {
	if len(items) == 0 {
		return nil
	}
	return &items[0]
}

// GetPod reads a pod afresh.
func (c *Cluster) GetPod(ctx context.Context, namespace, name string) (*corev1.Pod, error) {
	return kube.Call(ctx, func(ctx context.Context) (*corev1.Pod, error) {
		pod, err := c.CoreV1().Pods(namespace).Get(ctx, name, metav1.GetOptions{})
		return cacheReply(c, pod, err)
	})
}

// FollowLauncherLog streams the end of a launcher's log, and all that is added to it.
func (c *Cluster) FollowLauncherLog(ctx context.Context, pod *corev1.Pod) (io.ReadCloser, error) {
	return c.CoreV1().Pods(pod.Namespace).GetLogs(pod.Name, &corev1.PodLogOptions{
		Container: cluster.GuestContainer,
		Follow:    true,
		TailLines: new(int64(50)),
	}).Stream(ctx)
}

// EditPod is kube.Edit for a pod.
func (c *Cluster) EditPod(ctx context.Context, pod *corev1.Pod, change func(*corev1.Pod)) error {
	return edit(ctx, c, c.CoreV1().Pods(pod.Namespace), pod, change)
}

// EditNode is kube.Edit for a node.
func (c *Cluster) EditNode(ctx context.Context, node *corev1.Node, change func(*corev1.Node)) error {
	return edit(ctx, c, c.CoreV1().Nodes(), node, change)
}

// EditVM is kube.Edit for a VM.
func (c *Cluster) EditVM(ctx context.Context, vm *cluster.VM, change func(*cluster.VM)) error {
	return edit(ctx, c, c.Virt.VirtualMachines(vm.Namespace), vm, change)
}

// EditBudget is kube.Edit for a PodDisruptionBudget.
func (c *Cluster) EditBudget(
	ctx context.Context, pdb *policyv1.PodDisruptionBudget, change func(*policyv1.PodDisruptionBudget),
) error {
	return edit(ctx, c, c.PolicyV1().PodDisruptionBudgets(pdb.Namespace), pdb, change)
}

// CreateBudget creates a PodDisruptionBudget.
func (c *Cluster) CreateBudget(ctx context.Context, pdb *policyv1.PodDisruptionBudget) error {
	return kube.Do(ctx, func(ctx context.Context) error {
		created, err := c.PolicyV1().PodDisruptionBudgets(pdb.Namespace).
			Create(ctx, pdb, metav1.CreateOptions{FieldManager: kube.FieldManager})
		_, err = cacheReply(c, created, err)
		return err
	})
}

// DeleteBudget deletes exactly this PodDisruptionBudget.
func (c *Cluster) DeleteBudget(ctx context.Context, pdb *policyv1.PodDisruptionBudget) error {
	return kube.Do(ctx, func(ctx context.Context) error {
		return c.PolicyV1().PodDisruptionBudgets(pdb.Namespace).
			Delete(ctx, pdb.Name, *metav1.NewPreconditionDeleteOptions(string(pdb.UID)))
	})
}

// edit is kube.Edit that keeps the cache current, whether the edit succeeds or conflicts.
func edit[T kube.Editable](ctx context.Context, c *Cluster, client kube.Patcher[T], object T, change func(T)) error {
	edited, err := kube.Edit(ctx, client, object, change)
	if apierrors.IsConflict(err) {
		// The watch may be down, and then every further try would conflict too.
		_ = c.reread(ctx, object) // The conflict is the error to report.
	}
	_, err = cacheReply(c, edited, err)
	return err
}

// StartVM asks KubeVirt to start a VM.
func (c *Cluster) StartVM(ctx context.Context, vm *cluster.VM) error {
	return c.Command(ctx, "virtualmachines", vm, "start", []byte("{}"))
}

// RestartVM asks KubeVirt to restart a VM.
func (c *Cluster) RestartVM(ctx context.Context, vm *cluster.VM) error {
	err := c.Command(ctx, "virtualmachines", vm, "restart", []byte("{}"))
	if err == nil {
		_ = c.reread(ctx, vm) // Failing that, the watch will show the request.
	}
	return err
}

// CreateMigration starts a migration.
func (c *Cluster) CreateMigration(ctx context.Context, m *cluster.Migration) (*cluster.Migration, error) {
	return kube.Call(ctx, func(ctx context.Context) (*cluster.Migration, error) {
		created, err := c.Virt.VirtualMachineInstanceMigrations(m.Namespace).
			Create(ctx, m, metav1.CreateOptions{FieldManager: kube.FieldManager})
		return cacheReply(c, created, err)
	})
}

// DeleteMigration asks for exactly this migration to be cancelled.
func (c *Cluster) DeleteMigration(ctx context.Context, m *cluster.Migration) error {
	return kube.Do(ctx, func(ctx context.Context) error {
		return c.Virt.VirtualMachineInstanceMigrations(m.Namespace).
			Delete(ctx, m.Name, *metav1.NewPreconditionDeleteOptions(string(m.UID)))
	})
}
