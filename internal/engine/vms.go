package engine

import (
	"context"
	"slices"

	"github.com/vmdrain/kubectl-vmdrain/internal/act/migration"
	"github.com/vmdrain/kubectl-vmdrain/internal/act/power"
	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// urgent reports whether a VM must be shut down at once. A taint is about to do
// that anyway, and would leave no record to bring it back by.
func urgent(vm *plan.VM) bool { return vm.ShutsDown() && vm.Threatened() }

// stepVMs migrates from all the nodes at once. Once that is over, it shuts VMs down
// in the plan's turns. It reports whether any VM is left.
func (d *drain) stepVMs(ctx context.Context, s *cluster.Snapshot) bool {
	waits := d.migrate(ctx, s)
	migrating := slices.ContainsFunc(d.nodes, (*nodeDrain).migrating)
	plans := d.plans()
	ahead := precedence{migrating: migrating, blocked: blocked(plans), replacing: d.replacing(s)}
	// What blocks the drain is worth naming now if it is all that keeps a VM up.
	explain := !migrating && slices.ContainsFunc(plan.VMsInOrder(plans), (*plan.VM).ShutsDown)
	failing := slices.ContainsFunc(d.nodes, func(n *nodeDrain) bool {
		return len(n.guests.waits) > 0 || reconcile.AnyFailed(waits[n.name])
	})
	stage := "Shutting down VMs"
	if migrating {
		stage = "Migrating VMs"
	}
	held := d.phase(stage, func(n *nodeDrain) []reconcile.Wait {
		left := waits[n.name]
		if explain {
			left = append(left, reconcile.Failures(n.plan.Report().AllBlockers())...)
		}
		if migrating && d.options.Overlap {
			left = append(left, n.overlap(ctx, s, !ahead.blocked && !failing)...)
		}
		d.migrator.SweepPolicies(ctx, s, n.name)
		return slices.Concat(left, d.shutDown(ctx, n, ahead), n.power.Replacements(s))
	})
	return held || migrating
}

// overlap evicts the pods that need not wait for the VMs, and returns a hold for each that is on its way.
func (n *nodeDrain) overlap(ctx context.Context, s *cluster.Snapshot, mayBegin bool) []reconcile.Wait {
	result := n.evictor.Step(ctx, s, n.plan, func(pod *plan.Pod) bool { return pod.Overlaps && mayBegin })
	return cluster.Filter(result.Waits, func(h reconcile.Wait) bool { return h.State != reconcile.Queued })
}

// migrate returns, by node, a hold for every VM but those that are still to be shut down.
func (d *drain) migrate(ctx context.Context, s *cluster.Snapshot) map[string][]reconcile.Wait {
	var moves []migration.Move
	others := map[string][]reconcile.Wait{}
	secondCopy := false
	missing := false
	for _, vm := range plan.VMsInOrder(d.plans()) {
		n := d.nodes[slices.Index(d.names, vm.From)]
		missing = missing || vm.Reason == report.ReasonMissingObject || vm.Reason == report.ReasonNotAdmitted
		switch {
		case vm.Done, vm.ShutsDown(), vm.Underway && !vm.Moves() && n.guests.holding(vm.Ref()):
		case vm.Underway:
			secondCopy = secondCopy || vm.Reason == report.ReasonSecondLauncher
			others[n.name] = append(others[n.name], unlessCopying(s, vm, n.await(ctx, s, vm)))
		case vm.Action == report.VMHandover && !n.mayWork(ctx):
			others[n.name] = append(others[n.name], notBegun(vm.Ref()))
		case vm.Action == report.VMHandover:
			others[n.name] = append(others[n.name], unlessCopying(s, vm, n.power.HandOver(ctx, vm)))
		case vm.Action == report.VMMigrate:
			moves = append(moves, migration.Move{
				Node: n.name, VMI: vm.VMI, Launcher: vm.Launcher,
				Target: vm.Target, Steer: vm.Steer, QuotaSlots: vm.QuotaSlots,
			})
		default:
			moves = append(moves, migration.Move{Node: n.name, VMI: vm.VMI, Launcher: vm.Launcher, Barred: &vm.Why})
		}
	}
	if len(moves) > 0 {
		for _, name := range d.names {
			d.migrator.FreeSlots(ctx, s, name)
		}
	}
	result := d.migrator.Step(ctx, s, moves, secondCopy)
	d.hints.Avoid = result.Avoid
	d.nodes[0].Yielding = result.Starved && d.roll != nil
	for node, waits := range others {
		result.Waits[node] = append(result.Waits[node], waits...)
	}
	if missing {
		d.client.Recheck(ctx, plan.Needs(s, plan.Report(s, d.plans()), d.options)) // It may have been put back.
	}
	return result.Waits
}

func (d *drain) plans() (plans []*plan.Node) {
	for _, n := range d.nodes {
		plans = append(plans, n.plan)
	}
	return plans
}

// migrating is also true while a guest is lost, paused or in doubt: nothing else is disturbed then.
func (n *nodeDrain) migrating() bool {
	return slices.ContainsFunc(n.plan.VMs, (*plan.VM).Moves) || len(n.guests.waits) > 0
}

// unlessCopying exempts from the stall timeout a VM that someone else is copying.
func unlessCopying(s *cluster.Snapshot, vm *plan.VM, wait reconcile.Wait) reconcile.Wait {
	if vm.VMI != nil && wait.State == reconcile.Waiting && vm.Reason != report.ReasonLeaving {
		if active := s.ActiveMigration(vm.VMI); active != nil && migration.Copying(s, active) {
			wait.State = reconcile.Working
		}
	}
	return wait
}

// await is for a VM whose next move is not ours to make, bar the end of a restart.
func (n *nodeDrain) await(ctx context.Context, s *cluster.Snapshot, vm *plan.VM) reconcile.Wait {
	switch {
	case vm.Reason == report.ReasonSecondLauncher:
		return reconcile.WaitBecause(vm.Ref(), reconcile.Failed, vm.Why)
	case vm.Launcher != nil && cluster.Terminating(vm.Launcher):
		return reconcile.WaitForDeletion(vm.Ref(), vm.Launcher, s.Now)
	case !vm.Moves() && vm.VMI != nil && !vm.VMI.IsFinal():
		return power.Leaving(s, vm.Ref(), vm.VMI)
	case vm.Comeback == plan.ComebackUnready:
		return n.readiness.require(s, vm.Owner)
	case vm.Awaited && isBack(s, vm.Owner) && n.readiness.pending(s, vm.Owner):
		return untilReady(vm.Ref())
	case vm.Action == report.VMRestart && vm.Launcher == nil:
		return n.power.Revive(ctx, s, vm.Owner)
	}
	wait := reconcile.WaitBecause(vm.Ref(), reconcile.Waiting, vm.Why)
	wait.Routine = vm.Reason == report.ReasonLeaving || !vm.Moves()
	if vm.Launcher != nil {
		wait = wait.WithRemedy(remedy.Describe("pod", vm.Namespace, vm.Launcher.Name))
	}
	return wait
}
