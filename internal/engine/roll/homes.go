package roll

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

func newRollRun(s *cluster.Snapshot, id string) undo.RollRun {
	return undo.RollRun{ID: id, Began: metav1.NewTime(s.Now)}
}

// noteHomes stores on a node which VMs are there, so that --bring-back and a later run's report know of them. Call
// it before moving a VM off a node that is still pending. It needs no lock, and the node does not count as out for it.
func (r *roll) noteHomes(ctx context.Context, name string) error {
	s := r.Snapshot()
	node := s.Node(name)
	if node == nil {
		return errDeleted
	}
	note := func(node *corev1.Node) { r.thisRun.NoteHomes(s, node) }
	if !changesAnnotations(node, note) {
		return nil
	}
	return r.Client.EditNode(ctx, node, note)
}

// closeRecords notes on each node that the roll is over. From then on the status does not list it, whichever nodes
// are deleted, and --bring-back leaves a VM where someone else has moved it.
func (r *roll) closeRecords(ctx context.Context, result *report.Report) {
	s := r.Snapshot()
	closeAll := func(node *corev1.Node) {
		undo.CloseHomes(s, node)
		undo.ClosePlace(node, r.rules.ID)
	}
	editor := newNodeEditor(r.Session, "noting that the roll is over")
	for _, failure := range editor.finish(ctx, r.names, annotationEdit(closeAll)) {
		result.Warnings = append(result.Warnings, failure.String())
	}
}
