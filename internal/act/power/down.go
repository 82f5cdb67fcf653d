// Package power restarts, stops and starts VMs. Whatever it takes down has a
// record first, so that any later run can bring it back.
package power

import (
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// tries bounds the requests that something else keeps undoing.
const tries = 3

// Client is what a Manager asks of the cluster.
type Client interface {
	GetVM(ctx context.Context, namespace, name string) (*cluster.VM, error)
	GetVMI(ctx context.Context, namespace, name string) (*cluster.VMI, error)
	EditVM(context.Context, *cluster.VM, func(*cluster.VM)) error
	StartVM(context.Context, *cluster.VM) error
	RestartVM(context.Context, *cluster.VM) error
	Evict(context.Context, *corev1.Pod, metav1.DeleteOptions) error
	DeletePod(context.Context, *corev1.Pod, metav1.DeleteOptions) error
	Events(context.Context, cluster.Object) []corev1.Event
}

// Manager turns the VMs of one node off and on.
type Manager struct {
	node    string
	client  Client
	log     reconcile.Log
	backoff *reconcile.Backoff
	// requested are the launchers whose shutdown this run has asked for.
	requested sets.Set[types.UID]
	// restarted maps a VM to the one VMI of it that this run may restart.
	restarted     map[report.Object]types.UID
	halts, starts map[report.Object]int
	pins          map[report.Object]int
	// bootErrors has why each VM's boot last failed.
	bootErrors map[report.Object]string
}

// NewManager returns a Manager that has done nothing.
func NewManager(node string, client Client, log reconcile.Log) *Manager {
	return &Manager{
		node: node, client: client, log: log.For(node), backoff: reconcile.NewBackoff(),
		requested: sets.New[types.UID](), restarted: map[report.Object]types.UID{},
		halts: map[report.Object]int{}, starts: map[report.Object]int{}, pins: map[report.Object]int{},
		bootErrors: map[report.Object]string{},
	}
}

// Node names the node whose maintenance the Manager's records are of.
func (m *Manager) Node() string { return m.node }

// errStale means that a fresh read shows there is nothing to do after all.
var errStale = errors.New("the snapshot is behind")

// MustWait returns the hold of one of a node's VMs that is not to be shut down now.
func (m *Manager) MustWait(n *plan.Node, vm *plan.VM) (reconcile.Wait, bool) {
	ref := vm.Ref()
	first, again := m.restarted[ref]
	switch {
	case vm.Unrecorded() && m.requested.Has(vm.Launcher.UID):
		return shuttingDown(ref), true
	case vm.Action == report.VMRestart && again && first != vm.UID:
		return reconcile.WaitFor(ref, reconcile.Failed, report.ReasonReturning,
			"it was restarted, and came back to this node"), true
	case vm.Action == report.VMStop && m.halts[ref] >= tries:
		return reconcile.WaitFor(ref, reconcile.Failed, report.ReasonReverted,
			"something keeps putting its run strategy back, perhaps a GitOps tool").
			WithRemedy(showEditors(ref)), true
	case vm.Behind != "":
		return reconcile.WaitFor(ref, reconcile.Waiting, report.ReasonQueued,
			"waiting for the restart of %s to show how much room it takes", vm.Behind), true
	case vm.AfterPod != "":
		return reconcile.WaitFor(ref, reconcile.Waiting, report.ReasonTerminating,
			"waiting for pod %s to end, and to free the room for its restart", vm.AfterPod).Quiet(), true
	case vm.After != "":
		return reconcile.WaitFor(ref, reconcile.Waiting, report.ReasonSnapshot,
			"waiting for its %s to end before shutting it down", vm.After).
			WithRemedy(remedy.Describe("vm", vm.Namespace, vm.Name)), true
	}
	if wait, delayed := m.backoff.Delayed(ref); delayed {
		return wait, true
	}
	return m.behindBudget(n, vm)
}

// behindBudget honours the user's budgets over a launcher. No eviction is involved,
// so nothing but this check does, and a budget that is named needs no edit.
func (m *Manager) behindBudget(n *plan.Node, vm *plan.VM) (reconcile.Wait, bool) {
	// An earlier request for this VM may have come to nothing, and gives it no right to go now.
	going := m.requested.Clone().Delete(vm.Launcher.UID)
	for _, other := range n.VMs {
		if other.Underway && !other.Moves() && other.Launcher != nil {
			going.Insert(other.Launcher.UID)
		}
	}
	for _, v := range n.Budgets {
		if v.Reason == report.ReasonOwnedByVMI || !slices.Contains(v.Queue(), vm.Launcher) {
			continue
		}
		overridden := v.Action == report.BudgetRelax && v.Unseen(going) == 0 && v.Awaits(vm.Launcher) == ""
		if v.OpenFor != "" || !overridden && !v.Admits(vm.Launcher, going) {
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
	if vm.Unrecorded() {
		request = m.deleteLauncher
	}
	// Even a request that seems to fail may land, so the pod counts as gone from here on.
	m.requested.Insert(vm.Launcher.UID)
	err := request(ctx, vm)
	switch {
	case errors.Is(err, errStale):
		return Result{Wait: m.backoff.Delay(shuttingDown(ref))}
	case err != nil:
		m.requested.Delete(vm.Launcher.UID)
		return Result{Wait: m.backoff.Delay(reconcile.RequestFailed(ref, doing+" it", err))}
	}
	m.log.Did(ref, "%s: %s", doing, vm.Message)
	return Result{Wait: shuttingDown(ref), Requested: true}
}

// showEditors is the remedy for a VM whose edit something keeps reverting.
func showEditors(vm report.Object) remedy.Remedy {
	return remedy.Kubectl("get", "vm", vm.Name, "-n", vm.Namespace, "-o", "yaml", "--show-managed-fields")
}

func shuttingDown(vm report.Object) reconcile.Wait {
	return reconcile.WaitFor(vm, reconcile.Waiting, report.ReasonShuttingDown, "waiting for KubeVirt to shut it down").
		Quiet()
}

// read returns a VM and its VMI, which may be nil, straight from the server. The
// order matters: a request that has left the VM's status has had its effect on the VMI.
func (m *Manager) read(ctx context.Context, ref report.Object) (*cluster.VM, *cluster.VMI, error) {
	vm, err := m.client.GetVM(ctx, ref.Namespace, ref.Name)
	if err != nil {
		return nil, nil, err
	}
	vmi, err := m.client.GetVMI(ctx, ref.Namespace, ref.Name)
	if apierrors.IsNotFound(err) {
		return vm, nil, nil
	}
	return vm, vmi, err
}

// stillHere reads a VM afresh, and fails unless the planned VMI runs on the node undisturbed.
func (m *Manager) stillHere(ctx context.Context, planned *plan.VM) (*cluster.VM, error) {
	vm, vmi, err := m.read(ctx, planned.Ref())
	if err != nil {
		return nil, err
	}
	if vmi == nil || vmi.UID != planned.UID || vmi.Status.NodeName != m.node || !vmi.IsRunning() ||
		cluster.Terminating(vmi) ||
		cluster.InTransit(vmi) || cluster.Landed(vmi) ||
		len(vm.Status.StateChangeRequests) > 0 || vm.Generation != planned.Owner.Generation ||
		vm.Annotations[undo.Annotation] != planned.Owner.Annotations[undo.Annotation] {
		return nil, errStale
	}
	return vm, nil
}

func (m *Manager) restart(ctx context.Context, planned *plan.VM) error {
	vm, err := m.stillHere(ctx, planned)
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

func (m *Manager) stop(ctx context.Context, planned *plan.VM) error {
	vm, err := m.stillHere(ctx, planned)
	if err == nil {
		err = m.client.EditVM(ctx, vm, func(vm *cluster.VM) { undo.Halt(vm, m.node, planned.UID) })
	}
	if err == nil {
		m.halts[planned.Ref()]++
	}
	return err
}

// deleteLauncher shuts down a VM that we will not start again. Deleting the VMI
// instead would make a VM with the run strategy Once boot a second time.
func (m *Manager) deleteLauncher(ctx context.Context, planned *plan.VM) error {
	return m.client.DeletePod(ctx, planned.Launcher, metav1.DeleteOptions{})
}
