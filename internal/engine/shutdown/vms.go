package shutdown

import (
	"context"
	"time"

	"github.com/vmdrain/kubectl-vmdrain/internal/act/power"
	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// stop is a VM that is to be asked to stop in this step.
type stop struct {
	node *nodeShutdown
	vm   *plan.VM
}

// sequence says, for one step, which VMs may stop.
type sequence struct {
	// first is a VM of the highest order that still has a guest. It is nil if there is none to wait for.
	first *plan.VM
	// cordoning is set while some nodes have yet to be cordoned. Only a VM that cannot wait stops before that.
	cordoning bool
	// until is when the power goes, or zero.
	until time.Time
	// pending is how many VMs have yet to be asked.
	pending int
}

func (q sequence) comesLater(vm *plan.VM) bool { return q.first != nil && vm.Order < q.first.Order }

func (q sequence) isUrgent(vm *plan.VM) bool {
	return !q.until.IsZero() && vm.CannotWait(time.Until(q.until), q.pending)
}

// withLimit marks the wait of a VM that --until will have asked in any case as one with a limit of its own. The run
// then does not give up as stalled before that time.
func (q sequence) withLimit(vm *plan.VM, wait reconcile.Wait) reconcile.Wait {
	if q.until.IsZero() || q.isUrgent(vm) || wait.State == reconcile.Failed {
		return wait
	}
	wait.Routine = wait.Routine || wait.State == reconcile.Queued
	wait.State = reconcile.Working
	return wait
}

// stopVMs asks all the VMs whose turn has come to stop, together. It adds a wait to its node for each VM that is not
// off.
func (d *shutdown) stopVMs(ctx context.Context, s *cluster.Snapshot, order sequence) {
	for _, n := range d.nodes {
		order.pending += len(cluster.Filter(n.plan.VMs, (*plan.VM).ShutsDown))
	}
	var due []stop
	for _, n := range d.nodes {
		due = append(due, d.chooseStops(ctx, s, n, order)...)
	}
	waits := make([]reconcile.Wait, len(due))
	inParallel(due, func(i int, next stop) {
		waits[i] = run.NotBegun(next.vm.Ref())
		if next.node.MayWork(ctx) {
			waits[i] = next.node.power.StopNow(ctx, next.vm)
		}
	})
	for i, asked := range due {
		asked.node.Waits = append(asked.node.Waits, waits[i])
		if asked.vm.Replicated() {
			d.stoppedSets.Insert(cluster.ControllerUID(asked.vm.VMI))
		}
		if order.comesLater(asked.vm) {
			asked.node.warn("VM " + asked.vm.Ref().String() + " was asked to stop before its turn, because of --until")
		}
	}
}

// chooseStops returns the node's VMs that are to be asked now, and adds a wait for each other that is not off.
func (d *shutdown) chooseStops(ctx context.Context, s *cluster.Snapshot, n *nodeShutdown, order sequence) []stop {
	// A restore starts only the VMs that their node's record lists.
	recorded := len(n.Waits) == 0
	var due []stop
	for _, vm := range n.plan.VMs {
		switch {
		case vm.Done:
		case !vm.ShutsDown():
			n.Waits = append(n.Waits, waitForVM(s, vm))
		case !recorded:
			n.Waits = append(n.Waits, run.NotBegun(vm.Ref()))
		default:
			next := stop{node: n, vm: vm}
			wait, waiting := d.waitBeforeStop(ctx, s, next, order)
			if waiting {
				n.Waits = append(n.Waits, order.withLimit(vm, wait))
			} else {
				due = append(due, next)
			}
		}
	}
	return due
}

// waitForVM returns the wait for a VM that is not ours to stop: it is blocked, moving, or on its way down.
func waitForVM(s *cluster.Snapshot, vm *plan.VM) reconcile.Wait {
	switch {
	case vm.Action == report.VMBlocked:
		return reconcile.WaitBecause(vm.Ref(), reconcile.Failed, vm.Why)
	case vm.StaysUp():
		return reconcile.WaitBecause(vm.Ref(), reconcile.Waiting, vm.Why)
	case vm.Launcher != nil && cluster.Terminating(vm.Launcher):
		return reconcile.WaitForDeletion(vm.Ref(), vm.Launcher, s.Now)
	case vm.VMI != nil:
		return power.ShutdownWait(s, vm.Ref(), vm.VMI)
	}
	return reconcile.WaitFor(vm.Ref(), reconcile.Waiting, report.ReasonTerminating, "waiting for its pod to end").
		Quiet().WithRemedy(remedy.KubectlDescribe("pod", vm.Namespace, vm.Launcher.Name))
}

// waitBeforeStop says why a VM is not asked to stop now, if so. When the power is about to go, neither its turn nor a
// migration, a snapshot or a backup is waited for.
func (d *shutdown) waitBeforeStop(
	ctx context.Context, s *cluster.Snapshot, next stop, order sequence,
) (wait reconcile.Wait, waiting bool) {
	vm := next.vm
	switch {
	case d.replacements.Has(vm.UID):
		scale := remedy.Advise("scale its replica set to 0, and note how many it had").
			Kubectl("get", "virtualmachineinstancereplicasets", "-n", vm.Namespace)
		return reconcile.WaitFor(vm.Ref(), reconcile.Failed, report.ReasonReturning,
			"its replica set has put it here in place of one that was stopped").WithRemedy(scale), true
	case order.isUrgent(vm):
		vm.WaitsForOperation = ""
	case order.cordoning:
		return run.NotBegun(vm.Ref()), true
	case cluster.MigrationInProgress(vm.VMI):
		return d.cancelMigration(ctx, s, next), true
	case order.comesLater(vm):
		return reconcile.WaitFor(vm.Ref(), reconcile.Queued, report.ReasonQueued,
			"it stops after the VMs of order %d", order.first.Order), true
	}
	return next.node.power.MustWait(next.node.plan, vm)
}

// cancelMigration ends the migration of a VM that is to stop. To stop the VM meanwhile would delete its target pod,
// which can kill the guest, and to wait for the copy would keep every lower rank running.
func (d *shutdown) cancelMigration(ctx context.Context, s *cluster.Snapshot, next stop) reconcile.Wait {
	active := s.ActiveMigration(next.vm.VMI)
	if active != nil && next.node.MayWork(ctx) {
		waits := d.migrator.Cancel(ctx, s, next.node.Name, []*cluster.Migration{active})
		if len(waits) > 0 {
			wait := waits[0]
			wait.State = reconcile.Waiting // Even if the request has been refused, the migration will end.
			return wait
		}
	}
	return reconcile.WaitFor(next.vm.Ref(), reconcile.Waiting, report.ReasonMigrating,
		"it stops once its migration has ended").
		WithRemedy(remedy.KubectlDescribe("vmi", next.vm.Namespace, next.vm.Name))
}
