package drain

import (
	"context"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
)

// rereadForShutdown reads afresh whatever decides whether some VMs may go down, and can come back.
func (d *Drain) rereadForShutdown(ctx context.Context, vms []*plan.VM) error {
	// VMs come first: a request that has left a VM's status has had its effect on the VMI.
	if err := d.Client.Reload(ctx, cluster.KindVM, metav1.NamespaceAll); err != nil {
		return err
	}
	const concurrency = 8
	var reads errgroup.Group
	reads.SetLimit(concurrency)
	for _, kind := range []cluster.Kind{cluster.KindNode, cluster.KindNamespace, cluster.KindKubeVirt} {
		reads.Go(func() error { return d.Client.Reload(ctx, kind, metav1.NamespaceAll) })
	}
	for target := range targetsOf(vms) {
		reads.Go(func() error { return d.Client.Refresh(ctx, cluster.KindPod, run.Where("spec.nodeName", target)) })
	}
	namespaces := sets.New[string]()
	for _, vm := range vms {
		namespaces.Insert(vm.Namespace)
	}
	namespacedKinds := []cluster.Kind{
		cluster.KindVMI, cluster.KindPod, cluster.KindBudget, cluster.KindClaim, cluster.KindQuota,
		cluster.KindLimitRange,
	}
	for namespace := range namespaces {
		for _, kind := range namespacedKinds {
			reads.Go(func() error { return d.Client.Reload(ctx, kind, namespace) })
		}
	}
	if err := reads.Wait(); err != nil {
		return err
	}
	return d.LookUpBootNeeds(ctx, vms)
}
