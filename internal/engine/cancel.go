package engine

import (
	"context"
	"errors"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/act/migration"
	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// cancelMigrations calls off all our migrations after an interrupt, and after giving up those
// that are not copying. A timeout leaves them for the next run to adopt.
func (w *worker) cancelMigrations(
	ctx context.Context, migrator *migration.Migrator, cause error, nodes []*nodeTask,
) error {
	interrupted := errors.Is(cause, ErrInterrupted)
	if !interrupted && !reconcile.GaveUp(cause) || len(nodes) == 0 {
		return nil
	}
	ctx, cancel := cleanupContext(ctx)
	defer cancel()
	if err := w.client.Refresh(ctx, cluster.KindMigration, metav1.ListOptions{LabelSelector: undo.NodeLabel}); err != nil {
		return err
	}
	tasks := make([]*nodeTask, len(nodes))
	for i, n := range nodes {
		tasks[i] = &nodeTask{
			name:     n.name,
			log:      n.log,
			progress: report.Progress{Stage: "Cancelling migrations", VMs: n.progress.VMs, Pods: n.progress.Pods},
		}
	}
	return w.loop(ctx, reconcile.NoLimit, func(ctx context.Context, s *cluster.Snapshot) error {
		for _, n := range tasks {
			unwanted := slices.DeleteFunc(migration.Unfinished(s, n.name), func(m *cluster.Migration) bool {
				return !interrupted && migration.Copying(s, m)
			})
			n.Waits = migrator.Cancel(ctx, s, n.name, unwanted)
		}
		return nil
	}, tasks...)
}
