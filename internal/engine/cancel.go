package engine

import (
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/act/migration"
	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// lastReadTimeout bounds the read for the summary of a run that was cut short, perhaps by an outage.
const lastReadTimeout = 3 * time.Second

// direction says whether VMs migrate off the node whose work it is, or back to it.
type direction bool

const outbound, inbound direction = false, true

// cancelMigrations calls off all our migrations after an interrupt, and after giving up those
// that are not copying. A timeout leaves them for the next run to adopt.
func (w *worker) cancelMigrations(ctx context.Context, migrator *migration.Migrator, cause error, nodes []*nodeTask) error {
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
		tasks[i] = &nodeTask{name: n.name, log: n.log, progress: report.Progress{Stage: "Cancelling migrations", VMs: n.progress.VMs, Pods: n.progress.Pods}}
	}
	return w.loop(ctx, reconcile.NoLimit, func(ctx context.Context, s *cluster.Snapshot) error {
		for _, n := range tasks {
			unwanted := slices.DeleteFunc(migration.Unfinished(s, n.name), func(m *cluster.Migration) bool { return !interrupted && migration.Copying(s, m) })
			n.Holds = migrator.Cancel(ctx, s, n.name, unwanted)
		}
		return nil
	}, tasks...)
}

// readMigratingVMs reads afresh the VMIs that were migrating when a run was cut short, since a migration
// goes on by itself and may outrun its cancellation. If that fails, the summary has what the watches last showed.
func (w *worker) readMigratingVMs(ctx context.Context, nodes []*nodeTask) *cluster.Snapshot {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lastReadTimeout)
	defer cancel()
	var reads errgroup.Group
	for _, n := range nodes {
		for _, hold := range n.Holds {
			if hold.Migration != nil {
				reads.Go(func() error {
					_, err := w.client.GetVMI(ctx, hold.Namespace, hold.Name)
					return err
				})
			}
		}
	}
	_ = reads.Wait()
	return w.client.Snapshot()
}

// updateMigrationHolds brings up to date those of a node's last holds that speak of a migration in flight.
func (n *nodeTask) updateMigrationHolds(s *cluster.Snapshot, cause error, way direction) {
	interrupted := errors.Is(cause, ErrInterrupted)
	var holds []reconcile.Hold
	for _, hold := range n.Holds {
		vmi := s.VMIs.Get(hold.Namespace, hold.Name)
		if hold.Migration == nil || vmi == nil {
			holds = append(holds, hold)
			continue
		}
		active := s.ActiveMigration(vmi)
		here := vmi.Status.NodeName == n.name
		switch {
		case here == (way == inbound), vmi.IsFinal():
			continue
		case !interrupted:
		case active == nil:
			hold = reconcile.On(hold.Object, reconcile.Waiting, report.ReasonCancelling, "its migration was cancelled, and it still runs on %s", vmi.Status.NodeName)
		case cluster.Terminating(active):
			hold = reconcile.On(hold.Object, reconcile.Waiting, report.ReasonCancelling, "KubeVirt has yet to act on the cancellation of migration %s, so it may still move", active.Name)
		}
		holds = append(holds, hold)
	}
	n.Holds = holds
}
