package drain

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// shutdownBarriers are what keeps all shutdowns waiting. A guest goes down only for a drain that can then be finished.
type shutdownBarriers struct {
	// migrating is set while a VM has yet to migrate, and blocked while anything blocks the drain.
	migrating, blocked bool
	// replacing is set while a replica set has yet to make up for a restart.
	replacing bool
}

// anyBlocked reports whether a node is blocked, or has to wait for other nodes of its roll.
func anyBlocked(plans []*plan.Node) bool {
	return slices.ContainsFunc(plans, func(n *plan.Node) bool { return n.Blocked() || n.WaitsBecause != "" })
}

// awaitsReplica reports whether a replica set has yet to replace a VMI that was restarted on any of the nodes.
func (d *Drain) awaitsReplica(s *cluster.Snapshot) bool {
	return slices.ContainsFunc(d.nodes, func(n *nodeDrain) bool { return len(n.power.ReplacementWaits(s)) > 0 })
}

// mustShutDownNow reports whether a VM's shutdown cannot wait for its turn. A NoExecute taint is about to take it
// down anyway, and would leave no undo record to bring it back by.
func mustShutDownNow(vm *plan.VM) bool { return vm.ShutsDown() && vm.WillBeEvictedByTaint() }

// shutDownVMs restarts and stops those of a node's VMs that may go down now. It returns a wait for each VM that is
// to go down, now or later.
//
// No eviction is involved, so the API server enforces no budget. Instead, one run at a time holds the lock on
// shutdowns, reads afresh, plans again and acts on that plan. It then knows what other runs have shut down.
func (d *Drain) shutDownVMs(ctx context.Context, n *nodeDrain, barriers shutdownBarriers) []reconcile.Wait {
	due, waits := d.chooseShutdowns(n, barriers)
	if len(due) == 0 {
		return waits
	}
	var requested []reconcile.Wait
	underLock := func(checkLock func() error) error {
		var err error
		requested, err = d.replanAndShutDown(ctx, n, due, barriers, checkLock)
		return err
	}
	lock := report.Object{Kind: string(cluster.KindLease)}
	failure, ok := n.Backoff.Try(lock, "checking that it can come back", func() error {
		return d.Locks.WithShutdowns(ctx, underLock)
	})
	if ok {
		return append(waits, requested...)
	}
	for _, vm := range due {
		failure.Object = vm.Ref()
		waits = append(waits, failure)
	}
	return waits
}

// chooseShutdowns returns the node's VMs that may go down together now, and a wait for each that goes later.
func (d *Drain) chooseShutdowns(n *nodeDrain, barriers shutdownBarriers) (due []*plan.VM, waits []reconcile.Wait) {
	for _, vm := range n.plan.VMs {
		if !vm.ShutsDown() {
			continue
		}
		if wait, waiting := n.waitBeforeShutdown(n.plan, vm, barriers); waiting {
			waits = append(waits, wait)
			continue
		}
		earlier := slices.IndexFunc(due, func(other *plan.VM) bool { return d.mustRestartApart(vm, other) })
		if earlier >= 0 {
			waits = append(waits, waitForOtherVM(vm, due[earlier].Ref()))
			continue
		}
		due = append(due, vm)
	}
	return due, waits
}

// waitBeforeShutdown says why one of a plan's VMs may not be shut down now, if so.
func (n *nodeDrain) waitBeforeShutdown(
	planned *plan.Node, vm *plan.VM, barriers shutdownBarriers,
) (wait reconcile.Wait, waiting bool) {
	if mustShutDownNow(vm) {
		return n.power.MustWait(planned, vm)
	}
	switch {
	case barriers.migrating:
		return reconcile.WaitFor(vm.Ref(), reconcile.Queued, report.ReasonQueued,
			"it is not shut down until every migration has succeeded"), true
	case barriers.blocked:
		return reconcile.WaitFor(vm.Ref(), reconcile.Queued, report.ReasonQueued,
			"it is not shut down while something else blocks the drain"), true
	case barriers.replacing:
		return run.NotBegun(vm.Ref()), true
	case vm.WaitsForVM != report.Object{}:
		return waitForOtherVM(vm, vm.WaitsForVM), true
	default:
		return n.power.MustWait(planned, vm)
	}
}

func waitForOtherVM(vm *plan.VM, other report.Object) reconcile.Wait {
	return reconcile.WaitFor(vm.Ref(), reconcile.Queued, report.ReasonQueued, "it goes down after %s", other)
}

// mustRestartApart reports whether a VM may not be restarted together with another. Two of one namespace never
// are, and none is until the run's first restart, which is a trial, has come back.
func (d *Drain) mustRestartApart(vm, other *plan.VM) bool {
	bothRestart := vm.Action == report.VMRestart && other.Action == report.VMRestart
	if !bothRestart || mustShutDownNow(vm) {
		return false
	}
	return vm.Namespace == other.Namespace || !d.currentHints().RestartSucceeded
}

// replanAndShutDown plans again from a fresh read, and shuts down each of the due VMs whose verdict still stands.
// checkLock fails once the lock on shutdowns is no longer safely held.
func (d *Drain) replanAndShutDown(
	ctx context.Context, n *nodeDrain, due []*plan.VM, barriers shutdownBarriers, checkLock func() error,
) ([]reconcile.Wait, error) {
	if err := d.rereadForShutdown(ctx, due); err != nil {
		return nil, err
	}
	s := d.Snapshot()
	if err := run.RequireNodes(s, d.names); err != nil {
		return nil, err
	}
	plans := d.replan(s)
	fresh := plans[slices.Index(d.nodes, n)]
	barriers = shutdownBarriers{
		migrating: barriers.migrating || slices.ContainsFunc(plans, hasMovesLeft),
		blocked:   anyBlocked(plans),
		replacing: d.awaitsReplica(s),
	}
	targets := targetsOf(due)
	var waits []reconcile.Wait
	for _, planned := range due {
		vm := confirmShutdown(fresh, planned, targets)
		mayAct := n.MayWork(ctx) && checkLock() == nil
		if vm == nil || !mayAct {
			// Where the verdict has changed, the next step says how.
			wait := reconcile.WaitFor(planned.Ref(), reconcile.Waiting, report.ReasonQueued,
				"it has changed; looking again")
			waits = append(waits, wait.Quiet())
			continue
		}
		wait, waiting := n.waitBeforeShutdown(fresh, vm, barriers)
		if !waiting {
			wait = n.requestShutdown(ctx, s, vm)
		}
		waits = append(waits, wait)
	}
	return waits, nil
}

// confirmShutdown returns a VM's entry in a fresh plan, or nil if that no longer shuts it down in the same way, or
// restarts it on a node that is not among the targets which have just been read.
func confirmShutdown(fresh *plan.Node, planned *plan.VM, targets sets.Set[string]) *plan.VM {
	for _, vm := range fresh.VMs {
		sameVerdict := vm.UID == planned.UID && vm.ShutsDown() && vm.Action == planned.Action
		targetWasRead := vm.Target == "" || targets.Has(vm.Target)
		if sameVerdict && targetWasRead {
			return vm
		}
	}
	return nil
}

// targetsOf returns the nodes on which some VMs are forecast to boot. A VM that is stopped has none.
func targetsOf(vms []*plan.VM) sets.Set[string] {
	targets := sets.New[string]()
	for _, vm := range vms {
		targets.Insert(vm.Target)
	}
	return targets.Delete("")
}

// requestShutdown asks KubeVirt to restart or stop a VM, and leaves an Event on the node if it did.
func (n *nodeDrain) requestShutdown(ctx context.Context, s *cluster.Snapshot, vm *plan.VM) reconcile.Wait {
	result := n.power.ShutDown(ctx, vm)
	switch {
	case result.Requested && vm.Action == report.VMRestart:
		n.RecordEvent(ctx, s, "VMRestarted", "restarting VM %s: %s", vm.Ref(), vm.Message)
	case result.Requested:
		n.RecordEvent(ctx, s, "VMStopped", "stopping VM %s: %s", vm.Ref(), vm.Message)
	}
	return result.Wait
}
