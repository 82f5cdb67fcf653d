package engine

import (
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/vmdrain/kubectl-vmdrain/internal/act/migration"
	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// lastLookTimeout is short, since what cut the run short may be an outage.
const lastLookTimeout = 3 * time.Second

// lookOnceMore brings up to date the holds of work that has been cut short, since a migration goes on by itself and may
// outrun its cancellation. A guest that turns out to be lost gets its record, so that the next run or a
// restore starts it.
func (n *nodeTask) lookOnceMore(ctx context.Context, cause error, monitors ...*guestMonitor) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lastLookTimeout)
	defer cancel()
	var reads errgroup.Group
	for _, wait := range n.Waits {
		if wait.Migration != nil {
			reads.Go(func() error {
				_, err := n.client.GetVMI(ctx, wait.Namespace, wait.Name)
				return err
			})
		}
	}
	_ = reads.Wait() // Failing that, the summary has what the watches last showed.

	s := n.client.Snapshot()
	n.Waits = updateMigrationWaits(s, n.Waits, errors.Is(cause, ErrInterrupted))
	for _, monitor := range monitors {
		n.Waits = monitor.update(ctx, s, n.Waits)
	}
}

func updateMigrationWaits(s *cluster.Snapshot, last []reconcile.Wait, interrupted bool) []reconcile.Wait {
	var waits []reconcile.Wait
	for _, wait := range last {
		vmi := s.VMIs.Get(wait.Namespace, wait.Name)
		if wait.Migration == nil || vmi == nil {
			waits = append(waits, wait)
			continue
		}
		active := s.ActiveMigration(vmi)
		switch {
		case vmi.Status.NodeName == wait.Migration.Target, vmi.IsFinal():
			continue
		case !interrupted:
		case active == nil:
			wait = reconcile.WaitFor(wait.Object, reconcile.Waiting, report.ReasonCancelling,
				"its migration was cancelled, and it still runs on %s", vmi.Status.NodeName)
		case cluster.Terminating(active):
			wait = reconcile.WaitFor(wait.Object, reconcile.Waiting, report.ReasonCancelling,
				"KubeVirt has yet to act on the cancellation of migration %s, so it may still move", active.Name)
		}
		waits = append(waits, wait)
	}
	return waits
}

// updateAccount brings the holds and the journals of a drain that has been cut short up to date.
func (d *drain) updateAccount(ctx context.Context, cause error) {
	for _, n := range d.nodes {
		n.lookOnceMore(ctx, cause, n.guests)
	}
	s := d.client.Snapshot()
	if requireNodes(s, d.names) != nil {
		return
	}
	for i, planned := range d.plan(s) {
		n := d.nodes[i]
		n.journal.update(s, planned, n.evictor.Evicted)
		for _, vm := range planned.VMs {
			d.updateHold(s, n, vm)
		}
	}
}

func (d *drain) updateHold(s *cluster.Snapshot, n *nodeDrain, vm *plan.VM) {
	i := slices.IndexFunc(n.Waits, func(h reconcile.Wait) bool { return h.Object == vm.Ref() })
	switch {
	case vm.Reason == report.ReasonLeaving && i < 0:
		n.Waits = append(n.Waits, reconcile.WaitBecause(vm.Ref(), reconcile.Waiting, vm.Why))
	case vm.Reason == report.ReasonLeaving && n.Waits[i].Reason == report.ReasonCancelling:
		n.Waits[i] = reconcile.WaitBecause(vm.Ref(), reconcile.Waiting, vm.Why)
	case i >= 0 && vm.VMI != nil && migration.IsExhausted(n.Waits[i]):
		mayRestart := !d.migrator.TargetNeverStarted(vm.UID)
		n.Waits[i].Remedies = remedy.Append(n.Waits[i].Remedies,
			plan.ShutdownRemedies(s, d.options, d.names, vm, mayRestart)...)
	}
}
