package engine

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// precedence is what comes before a node's shutdowns. A guest goes down only for a drain that can then be finished.
type precedence struct {
	migrating, blocked bool
	// replacing is set while a replica set has yet to make up for a restart.
	replacing bool
}

func blocked(plans []*plan.Node) bool {
	return slices.ContainsFunc(plans, func(n *plan.Node) bool { return n.Blocked() || n.Awaits != "" })
}

func (d *drain) replacing(s *cluster.Snapshot) bool {
	return slices.ContainsFunc(d.nodes, func(n *nodeDrain) bool { return len(n.power.Replacements(s)) > 0 })
}

// mustWait says why one of a plan's VMs is not shut down now.
func (n *nodeDrain) mustWait(planned *plan.Node, vm *plan.VM, ahead precedence) (reconcile.Wait, bool) {
	switch {
	case urgent(vm):
	case ahead.migrating:
		return reconcile.WaitFor(vm.Ref(), reconcile.Queued, report.ReasonQueued,
			"it is not shut down until every migration has succeeded"), true
	case ahead.blocked:
		return reconcile.WaitFor(vm.Ref(), reconcile.Queued, report.ReasonQueued,
			"it is not shut down while something else blocks the drain"), true
	case ahead.replacing:
		return notBegun(vm.Ref()), true
	case vm.Follows != report.Object{}:
		return follows(vm, vm.Follows), true
	}
	return n.power.MustWait(planned, vm)
}

func follows(vm *plan.VM, other report.Object) reconcile.Wait {
	return reconcile.WaitFor(vm.Ref(), reconcile.Queued, report.ReasonQueued, "it goes down after %s", other)
}

// restartsAfter reports whether a VM may not be restarted together with another: the two are of one namespace,
// or the other is the trial.
func (d *drain) restartsAfter(vm, other *plan.VM) bool {
	if vm.Action != report.VMRestart || other.Action != report.VMRestart || urgent(vm) {
		return false
	}
	return vm.Namespace == other.Namespace || !d.currentHints().TrialPassed
}

// shutDown restarts and stops those of a node's VMs that may go now, and returns a hold for each that is to.
//
// No eviction is involved, so the API server counts nothing. Instead one run at a time
// holds the lock on shutdowns, reads afresh, plans again and acts on that plan: what
// another run has shut down, or anyone has deleted, is then known.
func (d *drain) shutDown(ctx context.Context, n *nodeDrain, ahead precedence) (waits []reconcile.Wait) {
	var due []*plan.VM
	for _, vm := range n.plan.VMs {
		if !vm.ShutsDown() {
			continue
		}
		rival := slices.IndexFunc(due, func(other *plan.VM) bool { return d.restartsAfter(vm, other) })
		if wait, waiting := n.mustWait(n.plan, vm, ahead); waiting {
			waits = append(waits, wait)
		} else if rival >= 0 {
			waits = append(waits, follows(vm, due[rival].Ref()))
		} else {
			due = append(due, vm)
		}
	}
	if len(due) == 0 {
		return waits
	}
	failure, ok := n.backoff.Try(report.Object{Kind: string(cluster.KindLease)}, "checking that it can come back",
		func() error {
			return d.locks.WithShutdowns(ctx, func(held func() error) error {
				done, err := d.shutDownAfresh(ctx, n, due, ahead, held)
				waits = append(waits, done...)
				return err
			})
		})
	for _, vm := range due {
		failure.Object = vm.Ref()
		if !ok {
			waits = append(waits, failure)
		}
	}
	return waits
}

func (d *drain) shutDownAfresh(
	ctx context.Context, n *nodeDrain, due []*plan.VM, ahead precedence, held func() error,
) (waits []reconcile.Wait, err error) {
	targets := sets.New("") // A VM that is stopped has none.
	for _, vm := range due {
		targets.Insert(vm.Target)
	}
	if err := d.reload(ctx, due, targets); err != nil {
		return nil, err
	}
	s := d.client.Snapshot()
	if err := requireNodes(s, d.names); err != nil {
		return nil, err
	}
	plans := d.plan(s)
	fresh := plans[slices.Index(d.nodes, n)]
	ahead.migrating = ahead.migrating || slices.ContainsFunc(plan.VMsInOrder(plans), (*plan.VM).Moves)
	ahead.blocked = blocked(plans)
	ahead.replacing = d.replacing(s)
	for _, planned := range due {
		// Where the verdict has changed, the next step says how.
		wait := reconcile.WaitFor(planned.Ref(), reconcile.Waiting, report.ReasonQueued,
			"it has changed; looking again").Quiet()
		i := slices.IndexFunc(fresh.VMs, func(vm *plan.VM) bool {
			return vm.UID == planned.UID && vm.ShutsDown() && vm.Action == planned.Action && targets.Has(vm.Target)
		})
		if i >= 0 && n.mayWork(ctx) && held() == nil {
			var waits bool
			wait, waits = n.mustWait(fresh, fresh.VMs[i], ahead)
			if !waits {
				wait = n.requestShutdown(ctx, s, fresh.VMs[i])
			}
		}
		waits = append(waits, wait)
	}
	return waits, nil
}

func (n *nodeDrain) requestShutdown(ctx context.Context, s *cluster.Snapshot, vm *plan.VM) reconcile.Wait {
	result := n.power.ShutDown(ctx, vm)
	switch {
	case result.Requested && vm.Action == report.VMRestart:
		n.announce(ctx, s, "VMRestarted", "restarting VM %s: %s", vm.Ref(), vm.Message)
	case result.Requested:
		n.announce(ctx, s, "VMStopped", "stopping VM %s: %s", vm.Ref(), vm.Message)
	}
	return result.Wait
}

// reload reads afresh what decides whether some VMs can come back, and may go.
func (d *drain) reload(ctx context.Context, vms []*plan.VM, targets sets.Set[string]) error {
	// VMs come first: a request that has left a VM's status has had its effect on the VMI.
	if err := d.client.Reload(ctx, cluster.KindVM, metav1.NamespaceAll); err != nil {
		return err
	}
	namespaces := sets.New[string]()
	for _, vm := range vms {
		namespaces.Insert(vm.Namespace)
	}
	const concurrency = 8
	var reads errgroup.Group
	reads.SetLimit(concurrency)
	for _, kind := range []cluster.Kind{cluster.KindNode, cluster.KindNamespace, cluster.KindKubeVirt} {
		reads.Go(func() error { return d.client.Reload(ctx, kind, metav1.NamespaceAll) })
	}
	for target := range targets.Clone().Delete("") {
		reads.Go(func() error { return d.client.Refresh(ctx, cluster.KindPod, where("spec.nodeName", target)) })
	}
	for namespace := range namespaces {
		for _, kind := range []cluster.Kind{
			cluster.KindVMI,
			cluster.KindPod,
			cluster.KindBudget,
			cluster.KindClaim,
			cluster.KindQuota,
			cluster.KindLimitRange,
		} {
			reads.Go(func() error { return d.client.Reload(ctx, kind, namespace) })
		}
	}
	if err := reads.Wait(); err != nil {
		return err
	}
	return d.askAboutBoots(ctx, vms)
}

// askAboutBoots takes no earlier answer for granted.
func (d *drain) askAboutBoots(ctx context.Context, vms []*plan.VM) error {
	began := time.Now()
	for {
		s := d.client.Snapshot()
		var query cluster.Query
		for _, vm := range vms {
			if vmi := s.VMIs.Get(vm.Namespace, vm.Name); vmi != nil {
				plan.AskAboutBoot(&query, s, vmi)
			}
		}
		news, err := d.client.LookUp(ctx, query, began)
		if err != nil || !news {
			return err
		}
	}
}
