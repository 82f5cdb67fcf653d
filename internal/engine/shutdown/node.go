package shutdown

import (
	"context"
	"slices"

	"github.com/vmdrain/kubectl-vmdrain/internal/act/eviction"
	"github.com/vmdrain/kubectl-vmdrain/internal/act/migration"
	"github.com/vmdrain/kubectl-vmdrain/internal/act/power"
	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/guests"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/lifecycle"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// nodeShutdown is one node's part in a shutdown.
type nodeShutdown struct {
	*run.NodeTask
	power   *power.Manager
	guests  *guests.Monitor
	history history
	// plan is that of the current step.
	plan *plan.Node
	// warnings are for the node's report.
	warnings []string

	hasLock bool
	// begun is set once the node has its undo record, and justMarked in a step that has written that.
	begun, justMarked bool
	// cordonRefused is set once the API server has refused the cordon. It is not tried again.
	cordonRefused bool
	// done is set while the node waits for nothing.
	done bool
}

func newNodeShutdown(s *run.Session, name string, migrator *migration.Migrator) *nodeShutdown {
	n := &nodeShutdown{NodeTask: s.NewTask(name), power: power.NewManager(name, s.Client, s.Log)}
	n.history = history{log: n.Log, byRef: map[report.Object]*entry{}}
	n.guests = guests.NewMonitor(guests.Config{
		Task:     n.NodeTask,
		Power:    n.power,
		Migrator: migrator,
		Warn:     n.warn,
		PowerCut: true,
	})
	return n
}

func (n *nodeShutdown) warn(warning string) { n.warnings = cluster.AppendNew(n.warnings, warning) }

// isBlocked reports whether the node as a whole is blocked, and not only some of its VMs.
func (n *nodeShutdown) isBlocked() bool { return len(n.plan.Blockers) > 0 }

// adoptPlan makes a plan the current one, and has the guests that it stops followed.
func (n *nodeShutdown) adoptPlan(s *cluster.Snapshot, planned *plan.Node) {
	n.plan = planned
	n.history.update(s, planned)
	for _, warning := range planned.Warnings {
		n.warn(warning)
	}
	for _, vm := range planned.VMs {
		if vm.Action == report.VMStop && vm.VMI != nil && vm.VMI.IsRunning() {
			n.guests.Follow(vm.VMI, n.Name)
		}
	}
}

// adoptEarlierLosses hands the monitor the guests that have died since a killed run, and that only a record will bring
// back.
func (n *nodeShutdown) adoptEarlierLosses(s *cluster.Snapshot) {
	for _, loss := range lifecycle.UnnoticedLosses(s, n.Options.DiscardVMs, n.Name) {
		if loss.Startable && n.hasLock {
			n.guests.Follow(loss.VMI, n.Name)
		}
	}
}

// awaitGuestsAndVolumes is the last part of a node's step. It adds the waits for its lost guests and, once no VM is
// left to stop, for their volumes. A node that then waits for nothing is marked as done.
func (n *nodeShutdown) awaitGuestsAndVolumes(ctx context.Context, s *cluster.Snapshot) {
	for _, wait := range n.guests.Step(ctx, s) {
		if !run.WaitsFor(n.Waits, wait.Object) {
			n.Waits = append(n.Waits, wait)
		}
	}
	stopping := slices.ContainsFunc(n.plan.VMs, func(vm *plan.VM) bool {
		return !vm.Done && vm.Action != report.VMBlocked
	})
	if !stopping && !n.isBlocked() {
		n.Waits = append(n.Waits, n.volumeWaits(s)...)
	}
	if len(n.Waits) == 0 {
		n.Waits = n.markDone(ctx, s)
	}
	n.done = len(n.Waits) == 0
	if stopping {
		n.Timeline.Enter(report.StageShutDown)
	} else {
		n.Timeline.Enter("")
	}
}

// volumeWaits returns a wait for each volume of the stopped VMs that is still attached.
func (n *nodeShutdown) volumeWaits(s *cluster.Snapshot) []reconcile.Wait {
	attachments, _ := n.plan.Attachments(s)
	var waits []reconcile.Wait
	for _, attachment := range attachments {
		wait := eviction.DetachWait(attachment)
		if !cluster.NodeReady(s.Node(n.Name)) {
			wait.State = reconcile.Failed
			wait.Message = "it is still attached, and the node is not Ready, so no kubelet will let it go"
		}
		waits = append(waits, wait)
	}
	return waits
}
