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
	"github.com/vmdrain/kubectl-vmdrain/internal/work"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// windDown deals with our migrations after a run has been cut short.
type windDown struct {
	site  *work.Site
	mover *move.Mover
	// progress is how far the run had come.
	progress report.Progress
	// homeward is set if the VMs were coming to the node, and not leaving it.
	homeward bool
}

// cancel calls off all the migrations after an interrupt, and after giving up those
// that are not copying. A timeout leaves them for the next run to adopt. It brings
// up to date the holds that speak of them.
func (w windDown) cancel(ctx context.Context, cause error, holds []loop.Hold) error {
	interrupted := errors.Is(cause, ErrInterrupted)
	if !interrupted && !loop.GaveUp(cause) {
		return nil
	}
	ours := metav1.ListOptions{LabelSelector: labels.Set{move.NodeLabel: move.NodeLabelValue(w.site.Node)}.String()}
	if err := w.site.Cache.Refresh(ctx, cluster.KindMigration, ours); err != nil {
		return err
	}
	w.progress.Stage, w.progress.Estimate = "Cancelling migrations", 0
	_, err := loop.Run(ctx, w.site.Cache, loop.NoLimit, func(ctx context.Context, s *cluster.Snapshot) ([]loop.Hold, error) {
		unwanted := slices.DeleteFunc(move.Unfinished(s, w.site.Node), func(m *cluster.Migration) bool { return !interrupted && move.Copying(s, m) })
		holds := w.mover.Cancel(ctx, s, unwanted)
		w.site.Log.Progress(w.progress, holds)
		return holds, nil
	})
	if interrupted {
		w.noteCancellations(w.site.Cache.Snapshot(), holds)
	}
	return err
}

func (w windDown) noteCancellations(s *cluster.Snapshot, holds []loop.Hold) {
	for i, hold := range holds {
		vmi := s.VMIs.Get(hold.Namespace, hold.Name)
		if hold.Migration == nil || vmi == nil {
			continue
		}
		switch active, arrived := s.ActiveMigration(vmi), (vmi.Status.NodeName == w.site.Node) == w.homeward; {
		case arrived:
		case active == nil:
			holds[i] = loop.On(hold.Object, loop.Waiting, report.ReasonCancelling, "its migration was cancelled, and it still runs on %s", vmi.Status.NodeName)
		case cluster.Terminating(active):
			holds[i] = loop.On(hold.Object, loop.Waiting, report.ReasonCancelling, "KubeVirt has yet to act on the cancellation of migration %s, so it may still move", active.Name)
		}
	}
}
