package engine

import (
	"context"
	"errors"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/loop"
	"github.com/vmdrain/kubectl-vmdrain/internal/move"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// windDown deals with our migrations after a drain has been cut short. An
// interrupt cancels them, and giving up cancels those that are not copying. A
// timeout leaves them all for the next run to adopt.
func (d *nodeDrain) windDown(ctx context.Context, cause error) {
	ctx, cancel := cleanupContext(ctx)
	defer cancel()
	err := d.mover.Forgive(ctx, d.site.Cache.Snapshot(), move.Exhausted(d.remaining))
	if interrupted := errors.Is(cause, ErrInterrupted); interrupted || loop.GaveUp(cause) {
		err = errors.Join(err, d.cancelMigrations(ctx, interrupted))
	}
	if err != nil {
		d.ledger.warn("could not tidy up the migrations: " + err.Error())
	}
}

func (d *nodeDrain) cancelMigrations(ctx context.Context, copyingToo bool) error {
	ours := metav1.ListOptions{LabelSelector: labels.Set{move.NodeLabel: move.NodeLabelValue(d.site.Node)}.String()}
	if err := d.site.Cache.Refresh(ctx, cluster.KindMigration, ours); err != nil {
		return err
	}
	_, err := loop.Run(ctx, d.site.Cache, loop.NoLimit, func(ctx context.Context, s *cluster.Snapshot) ([]loop.Hold, error) {
		unwanted := slices.DeleteFunc(move.Unfinished(s, d.site.Node), func(m *cluster.Migration) bool { return !copyingToo && move.Copying(s, m) })
		holds := d.mover.Cancel(ctx, s, unwanted)
		d.site.Log.Progress(d.ledger.progress("Cancelling migrations", s.Now), holds)
		return holds, nil
	})
	if copyingToo {
		d.noteCancellations(d.site.Cache.Snapshot())
	}
	return err
}

// noteCancellations brings up to date the holds that speak of a migration in flight.
func (d *nodeDrain) noteCancellations(s *cluster.Snapshot) {
	for i, hold := range d.remaining {
		vmi := s.VMIs.Get(hold.Namespace, hold.Name)
		if hold.Migration == nil || vmi == nil || vmi.Status.NodeName != d.site.Node {
			continue
		}
		switch active := s.ActiveMigration(vmi); {
		case active == nil:
			d.remaining[i] = loop.On(hold.Object, loop.Waiting, report.ReasonCancelling, "its migration was cancelled, and it still runs here")
		case cluster.Terminating(active):
			d.remaining[i] = loop.On(hold.Object, loop.Waiting, report.ReasonCancelling, "KubeVirt has yet to act on the cancellation of migration %s, so it may still move", active.Name)
		}
	}
}
