package guests

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// finalCheckTimeout is short, since what cut the run short may be an outage of the API server.
const finalCheckTimeout = 3 * time.Second

// FinalCheck brings the waits of a task that has been cut short up to date, from a fresh read. A migration goes on
// by itself, and may outrun its cancellation. A guest that turns out to be lost gets its undo record, so that the
// next run or a restore starts it.
func FinalCheck(ctx context.Context, task *run.NodeTask, cause error, monitors ...*Monitor) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), finalCheckTimeout)
	defer cancel()
	rereadMigratingVMIs(ctx, task)
	s := task.Snapshot()
	task.Waits = updateMigrationWaits(s, task.Waits, errors.Is(cause, run.ErrInterrupted))
	for _, monitor := range monitors {
		task.Waits = monitor.replaceWaits(ctx, s, task.Waits)
	}
}

func rereadMigratingVMIs(ctx context.Context, task *run.NodeTask) {
	var reads sync.WaitGroup
	for _, wait := range task.Waits {
		if wait.Migration != nil {
			// The read updates the next snapshot. If it fails, that has what the watches last showed.
			reads.Go(func() { _, _ = task.Client.GetVMI(ctx, wait.Namespace, wait.Name) })
		}
	}
	reads.Wait()
}

// updateMigrationWaits drops the waits for migrations whose VM has arrived or ended. After an interrupt, it rewords
// the others to say how far their cancellation has come.
func updateMigrationWaits(s *cluster.Snapshot, last []reconcile.Wait, interrupted bool) []reconcile.Wait {
	var waits []reconcile.Wait
	for _, wait := range last {
		vmi := s.VMIs.Get(wait.Namespace, wait.Name)
		migrating := wait.Migration != nil && vmi != nil
		if migrating && (vmi.Status.NodeName == wait.Migration.Target || vmi.IsFinal()) {
			continue
		}
		if migrating && interrupted {
			wait = afterCancellation(s, vmi, wait)
		}
		waits = append(waits, wait)
	}
	return waits
}

// afterCancellation rewords the wait for a migration that has been cancelled. One that goes on keeps its wait.
func afterCancellation(s *cluster.Snapshot, vmi *cluster.VMI, wait reconcile.Wait) reconcile.Wait {
	active := s.ActiveMigration(vmi)
	switch {
	case active == nil:
		return reconcile.WaitFor(wait.Object, reconcile.Waiting, report.ReasonCancelling,
			"its migration was cancelled, and it still runs on %s", vmi.Status.NodeName)
	case cluster.Terminating(active):
		return reconcile.WaitFor(wait.Object, reconcile.Waiting, report.ReasonCancelling,
			"KubeVirt has yet to act on the cancellation of migration %s, so it may still move", active.Name)
	default:
		return wait
	}
}

// replaceWaits makes one more step. It returns that step's waits, and those of a task's that are for VMs which
// the monitor waits for neither before the step nor after it.
func (m *Monitor) replaceWaits(ctx context.Context, s *cluster.Snapshot, last []reconcile.Wait) []reconcile.Wait {
	before := m.waits
	after := m.Step(ctx, s)
	others := cluster.Filter(last, func(wait reconcile.Wait) bool {
		return !run.WaitsFor(before, wait.Object) && !run.WaitsFor(after, wait.Object)
	})
	return slices.Concat(after, others)
}
