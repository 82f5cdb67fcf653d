package drain

import (
	"context"
	"slices"

	"github.com/vmdrain/kubectl-vmdrain/internal/act/migration"
	"github.com/vmdrain/kubectl-vmdrain/internal/act/power"
	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/startup"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// waitsByNode has, by the name of a node, what its VMs wait for.
type waitsByNode map[string][]reconcile.Wait

// removeVMs migrates VMs off all the nodes at once. When that is over, it shuts down those that cannot migrate, in
// the plan's order. It has work left while any VM is.
func (d *Drain) removeVMs(ctx context.Context, s *cluster.Snapshot) (unfinished bool) {
	vmWaits := d.moveVMs(ctx, s)
	plans := d.plans()
	migrating := slices.ContainsFunc(d.nodes, (*nodeDrain).migrating)
	barriers := shutdownBarriers{migrating: migrating, blocked: anyBlocked(plans), replacing: d.awaitsReplica(s)}
	// What blocks the drain is worth naming now if it is all that keeps a VM from being shut down.
	nameBlockers := !migrating && slices.ContainsFunc(plan.VMsInOrder(plans), (*plan.VM).ShutsDown)
	inTrouble := slices.ContainsFunc(d.nodes, func(n *nodeDrain) bool {
		return len(n.guests.Waits()) > 0 || reconcile.AnyFailed(vmWaits[n.Name])
	})
	stage := "Shutting down VMs"
	if migrating {
		stage = "Migrating VMs"
	}
	unfinished = d.onEachNode(stage, func(n *nodeDrain) []reconcile.Wait {
		waits := vmWaits[n.Name]
		if nameBlockers {
			waits = append(waits, reconcile.Failures(n.plan.Report().AllBlockers())...)
		}
		if migrating && d.Options.Overlap {
			evictions := n.evictDuringMigrations(ctx, s, !barriers.blocked && !inTrouble)
			waits = append(waits, evictions...)
		}
		d.migrator.RemoveUnneededPolicies(ctx, s, n.Name)
		shutdowns := d.shutDownVMs(ctx, n, barriers)
		return slices.Concat(waits, shutdowns, n.power.ReplacementWaits(s))
	})
	return unfinished || migrating
}

// migrating reports whether a VM has yet to move off the node. It is also true while a guest is lost, paused or in
// doubt, so that nothing else is disturbed then.
func (n *nodeDrain) migrating() bool { return hasMovesLeft(n.plan) || len(n.guests.Waits()) > 0 }

// moveVMs migrates VMs, hands them to their controllers, and follows those that are on their way. It returns a
// wait for every VM but those that are done or are still to be shut down.
func (d *Drain) moveVMs(ctx context.Context, s *cluster.Snapshot) waitsByNode {
	vms := plan.MovesInOrder(d.plans())
	var moves []migration.Move
	others := waitsByNode{}
	secondCopy := false
	for _, vm := range vms {
		n := d.nodes[slices.Index(d.names, vm.DrainedNode())]
		leftToMonitor := vm.Underway && !vm.StaysUp() && n.guests.WaitsFor(vm.Ref())
		if vm.Done || vm.ShutsDown() || leftToMonitor {
			continue
		}
		switch {
		case vm.Underway:
			secondCopy = secondCopy || vm.Reason == report.ReasonSecondLauncher
			wait := n.followUnderway(ctx, s, vm)
			others[n.Name] = append(others[n.Name], workingIfCopying(s, vm, wait))
		case vm.Action == report.VMHandover:
			wait := n.handOver(ctx, s, vm)
			others[n.Name] = append(others[n.Name], wait)
		case vm.AwaitsRoom():
			others[n.Name] = append(others[n.Name], waitForRoom(vm))
		default:
			n.guests.Follow(vm.VMI, vm.From)
			moves = append(moves, moveOf(vm))
		}
	}
	waits := d.migrate(ctx, s, moves, secondCopy)
	for _, n := range d.nodes {
		d.noteRoomFailures(n, waits[n.Name])
		waits[n.Name] = append(waits[n.Name], others[n.Name]...)
	}
	if slices.ContainsFunc(vms, blockedByLookup) {
		// What was missing may have been put back since it was looked up.
		d.Client.Recheck(ctx, plan.QueryFor(s, plan.Report(s, d.plans()), d.Options))
	}
	return waits
}

// blockedByLookup reports whether a VM's verdict rests on an answer that no watch keeps current.
func blockedByLookup(vm *plan.VM) bool {
	return vm.Reason == report.ReasonMissingObject || vm.Reason == report.ReasonNotAdmitted
}

// moveOf returns the migration of a VM. If the VM is blocked, the move is barred, and the migrator only explains it.
func moveOf(vm *plan.VM) migration.Move {
	move := migration.Move{Node: vm.DrainedNode(), VMI: vm.VMI, Launcher: vm.Launcher}
	if vm.Action != report.VMMigrate {
		move.Barred = &vm.Why
		return move
	}
	move.Target = vm.Target
	move.NodeSelector = vm.AddedNodeSelector
	move.QuotaSlots = vm.QuotaSlots
	return move
}

// migrate starts as many of the moves as there are free slots, or none if halt is set. It keeps the nodes that a
// VM has failed to reach for the next plan.
func (d *Drain) migrate(ctx context.Context, s *cluster.Snapshot, moves []migration.Move, halt bool) waitsByNode {
	if len(moves) > 0 {
		for _, name := range d.names {
			d.migrator.WithdrawStuckEvacuations(ctx, s, name)
		}
	}
	result := d.migrator.Step(ctx, s, moves, halt)
	d.hints.Avoid = result.Avoid
	// To wait for the slots that a roll's other nodes hold is no stall.
	d.nodes[0].TimeoutsPaused = result.SlotsTakenByOthers && d.roll != nil
	return result.Waits
}

// handOver asks a VM's external controller to move it.
func (n *nodeDrain) handOver(ctx context.Context, s *cluster.Snapshot, vm *plan.VM) reconcile.Wait {
	if !n.MayWork(ctx) {
		return run.NotBegun(vm.Ref())
	}
	wait := n.power.HandOver(ctx, vm)
	return workingIfCopying(s, vm, wait)
}

// workingIfCopying exempts a VM's wait from the stall timeout while someone else's migration copies its memory.
func workingIfCopying(s *cluster.Snapshot, vm *plan.VM, wait reconcile.Wait) reconcile.Wait {
	if vm.VMI == nil || vm.Reason == report.ReasonLeaving {
		return wait
	}
	active := s.ActiveMigration(vm.VMI)
	copying := active != nil && migration.Copying(s, active)
	if copying && wait.State == reconcile.Waiting {
		wait.State = reconcile.Working
	}
	return wait
}

// followUnderway returns the wait for a VM that is already on its way off the node. The only thing that it does
// itself is to start a restarted VM whose old pod has gone.
func (n *nodeDrain) followUnderway(ctx context.Context, s *cluster.Snapshot, vm *plan.VM) reconcile.Wait {
	shuttingDown := !vm.StaysUp() && vm.VMI != nil && !vm.VMI.IsFinal()
	switch {
	case vm.Reason == report.ReasonSecondLauncher:
		return reconcile.WaitBecause(vm.Ref(), reconcile.Failed, vm.Why)
	case vm.Launcher != nil && cluster.Terminating(vm.Launcher):
		return reconcile.WaitForDeletion(vm.Ref(), vm.Launcher, s.Now)
	case shuttingDown:
		return power.ShutdownWait(s, vm.Ref(), vm.VMI)
	case vm.RestartProgress == plan.RestartUnready:
		return n.readiness.RequireReady(s, vm.Owner)
	}
	if vm.MustBecomeReady && startup.RunsAgain(s, vm.Owner) {
		waiting := n.readiness.AwaitReady(s, vm.Owner)
		if waiting {
			return startup.WaitUntilReady(vm.Ref())
		}
	}
	if vm.Action == report.VMRestart && vm.Launcher == nil {
		return n.power.StepTowardsRunning(ctx, s, vm.Owner)
	}
	wait := reconcile.WaitBecause(vm.Ref(), reconcile.Waiting, vm.Why)
	wait.Routine = vm.Reason == report.ReasonLeaving || !vm.StaysUp()
	if vm.Launcher != nil {
		wait = wait.WithRemedy(remedy.KubectlDescribe("pod", vm.Namespace, vm.Launcher.Name))
	}
	return wait
}
