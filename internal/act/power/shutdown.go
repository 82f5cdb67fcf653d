package power

import (
	"context"
	"errors"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// errStale means that a fresh read shows there is nothing to do after all.
var errStale = errors.New("the snapshot is behind")

// MustWait reports whether, and why, one of a node's VMs is not to be shut down now.
func (m *Manager) MustWait(n *plan.Node, vm *plan.VM) (reconcile.Wait, bool) {
	ref := vm.Ref()
	restartedVMI, wasRestarted := m.restarted[ref]
	cameBack := wasRestarted && restartedVMI != vm.UID
	switch {
	case vm.StopsByPodDeletion() && m.requested.Has(vm.Launcher.UID):
		return shuttingDownWait(ref), true
	case vm.Action == report.VMRestart && cameBack:
		return reconcile.WaitFor(ref, reconcile.Failed, report.ReasonReturning,
			"it was restarted, and came back to this node"), true
	case vm.Action == report.VMStop && m.halts[ref] >= maxTries:
		return reconcile.WaitFor(ref, reconcile.Failed, report.ReasonReverted,
			"something keeps putting its run strategy back, perhaps a GitOps tool").
			WithRemedy(managedFieldsRemedy(ref)), true
	case vm.WaitsForPlacementOf != "":
		return reconcile.WaitFor(ref, reconcile.Waiting, report.ReasonQueued,
			"waiting for the restart of %s to show how much room it takes", vm.WaitsForPlacementOf), true
	case vm.WaitsForPod != "":
		return reconcile.WaitFor(ref, reconcile.Waiting, report.ReasonTerminating,
			"waiting for pod %s to end, and to free the room for its restart", vm.WaitsForPod).Quiet(), true
	case vm.WaitsForOperation != "":
		return reconcile.WaitFor(ref, reconcile.Waiting, report.ReasonSnapshot,
			"waiting for its %s to end before shutting it down", vm.WaitsForOperation).
			WithRemedy(remedy.KubectlDescribe("vm", vm.Namespace, vm.Name)), true
	}
	if wait, delayed := m.backoff.Delayed(ref); delayed {
		return wait, true
	}
	return m.mustWaitForBudget(n, vm)
}

// mustWaitForBudget reports whether, and why, one of the user's budgets keeps a VM running. A shutdown is no
// eviction, so only this check honours them, and a budget that the plan says to relax needs no edit.
func (m *Manager) mustWaitForBudget(n *plan.Node, vm *plan.VM) (reconcile.Wait, bool) {
	// An earlier request for this VM may have come to nothing, and gives it no right to go now.
	going := m.requested.Clone().Delete(vm.Launcher.UID)
	for _, other := range n.VMs {
		goingDown := other.Underway && !other.StaysUp()
		if goingDown && other.Launcher != nil {
			going.Insert(other.Launcher.UID)
		}
	}
	for _, v := range n.Budgets {
		if v.Reason == report.ReasonOwnedByVMI || !slices.Contains(v.EvictionOrder(), vm.Launcher) {
			continue
		}
		// A relaxed budget still lets its pods go only one at a time.
		overridden := v.Action == report.BudgetRelax && v.EvictedButStillReady(going) == 0 &&
			v.AwaitedBeforeOpening(vm.Launcher) == ""
		mayGo := overridden || v.Admits(vm.Launcher, going)
		if v.OpenFor != "" || !mayGo {
			return reconcile.WaitForBudget(vm.Ref(), v), true
		}
	}
	return reconcile.Wait{}, false
}

// Result is what came of an attempt to shut a VM down.
type Result struct {
	Wait reconcile.Wait
	// Requested is set if KubeVirt has been told to do it.
	Requested bool
}

// ShutDown restarts or stops a VM that need not wait, as planned. The guest gets its whole grace period.
func (m *Manager) ShutDown(ctx context.Context, vm *plan.VM) Result {
	ref := vm.Ref()
	request := m.stop
	doing := "stopping"
	if vm.Action == report.VMRestart {
		request = m.restart
		doing = "restarting"
	}
	if vm.StopsByPodDeletion() {
		request = m.deleteLauncher
	}
	// Even a request that seems to fail may land, so the pod counts as gone from here on.
	m.requested.Insert(vm.Launcher.UID)
	err := request(ctx, vm)
	switch {
	case errors.Is(err, errStale):
		return Result{Wait: m.backoff.Delay(shuttingDownWait(ref))}
	case err != nil:
		m.requested.Delete(vm.Launcher.UID)
		return Result{Wait: m.backoff.Delay(reconcile.RequestFailed(ref, doing+" it", err))}
	}
	m.log.Did(ref, "%s: %s", doing, vm.Message)
	return Result{Wait: shuttingDownWait(ref), Requested: true}
}

// managedFieldsRemedy is the remedy for a VM whose edit something keeps reverting.
func managedFieldsRemedy(vm report.Object) remedy.Remedy {
	return remedy.Kubectl("get", "vm", vm.Name, "-n", vm.Namespace, "-o", "yaml", "--show-managed-fields")
}

func shuttingDownWait(vm report.Object) reconcile.Wait {
	return reconcile.WaitFor(vm, reconcile.Waiting, report.ReasonShuttingDown, "waiting for KubeVirt to shut it down").
		Quiet()
}

// readIfUnchanged reads a VM afresh. It returns errStale unless the planned VMI
// still runs undisturbed on the node, and the VM is as it was planned with.
func (m *Manager) readIfUnchanged(ctx context.Context, planned *plan.VM) (*cluster.VM, error) {
	vm, vmi, err := m.readFresh(ctx, planned.Ref())
	if err != nil {
		return nil, err
	}
	if vmi == nil || vmi.UID != planned.UID {
		return nil, errStale
	}
	runsHere := vmi.Status.NodeName == m.node && vmi.IsRunning() && !cluster.Terminating(vmi)
	migrating := cluster.MigrationInProgress(vmi) || cluster.CopiedToTarget(vmi)
	if !runsHere || migrating {
		return nil, errStale
	}
	sameRecord := vm.Annotations[undo.Annotation] == planned.Owner.Annotations[undo.Annotation]
	edited := vm.Generation != planned.Owner.Generation || !sameRecord
	if edited || len(vm.Status.StateChangeRequests) > 0 {
		return nil, errStale
	}
	return vm, nil
}

// restart writes a VM's undo record, and then asks KubeVirt to restart it.
func (m *Manager) restart(ctx context.Context, planned *plan.VM) error {
	vm, err := m.readIfUnchanged(ctx, planned)
	if err != nil {
		return err
	}
	record := func(vm *cluster.VM) { undo.MarkRestart(vm, m.node, planned.UID, cluster.GuestReady(planned.VMI)) }
	if err := m.client.EditVM(ctx, vm, record); err != nil {
		return err
	}
	m.restarted[planned.Ref()] = planned.UID
	return m.client.RestartVM(ctx, vm)
}

// stop sets a VM's run strategy to Halted, and stores its undo record in the same write.
func (m *Manager) stop(ctx context.Context, planned *plan.VM) error {
	vm, err := m.readIfUnchanged(ctx, planned)
	if err != nil {
		return err
	}
	halt := func(vm *cluster.VM) { undo.Halt(vm, m.node, planned.UID) }
	if err := m.client.EditVM(ctx, vm, halt); err != nil {
		return err
	}
	m.halts[planned.Ref()]++
	return nil
}

// deleteLauncher shuts down a VM that we will not start again. Deleting the VMI
// instead would make a VM with the run strategy Once boot a second time.
func (m *Manager) deleteLauncher(ctx context.Context, planned *plan.VM) error {
	return m.client.DeletePod(ctx, planned.Launcher, metav1.DeleteOptions{})
}
