package cleanup

import (
	"context"
	"errors"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/act/migration"
	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// CancelMigrations cancels our migrations off some nodes, as far as the cause of the run's end calls for. An
// interrupt cancels them all. A run that gave up cancels those that are not copying. After anything else, such as a
// timeout, they are left for the next run to adopt.
func CancelMigrations(
	ctx context.Context, s *run.Session, migrator *migration.Migrator, cause error, nodes []*run.NodeTask,
) error {
	interrupted := errors.Is(cause, run.ErrInterrupted)
	wanted := interrupted || reconcile.GaveUp(cause)
	if !wanted || len(nodes) == 0 {
		return nil
	}
	ctx, cancel := run.CleanupContext(ctx)
	defer cancel()
	ours := metav1.ListOptions{LabelSelector: undo.NodeLabel}
	if err := s.Client.Refresh(ctx, cluster.KindMigration, ours); err != nil {
		return err
	}
	tasks := make([]*run.NodeTask, len(nodes))
	for i, n := range nodes {
		progress := report.Progress{Stage: "Cancelling migrations", VMs: n.Progress.VMs, Pods: n.Progress.Pods}
		tasks[i] = n.NewCleanupTask(progress)
	}
	step := func(ctx context.Context, snapshot *cluster.Snapshot) error {
		for _, n := range tasks {
			unwanted := cluster.Filter(migration.Unfinished(snapshot, n.Name), func(m *cluster.Migration) bool {
				return interrupted || !migration.Copying(snapshot, m)
			})
			n.Waits = migrator.Cancel(ctx, snapshot, n.Name, unwanted)
		}
		return nil
	}
	return s.Repeat(ctx, reconcile.NoLimit, step, tasks...)
}
