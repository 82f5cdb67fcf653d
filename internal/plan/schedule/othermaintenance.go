package schedule

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// A roll ends each node's turn with a restore. Someone whose drain has called a node safe to reboot
// may have it open by then, so the roll keeps off a node that another has drained since it began.

// findOutBefore returns the records of the pending nodes that the roll may carry on from: its own, and those
// that are older than it.
func (r *Roll) findOutBefore(s *cluster.Snapshot) map[string]string {
	began := r.firstTurn(s)
	records := map[string]string{}
	for _, name := range r.pending {
		node := s.Node(name)
		record := undo.OfNode(s, name)
		place := undo.PlaceIn(node, r.ID)
		isNewer := record != nil && !began.IsZero() && !record.Time.Time.Before(began)
		if !isNewer || place != nil && place.Owns(record) {
			records[name] = node.Annotations[undo.Annotation]
		}
	}
	return records
}

// firstTurn returns when an earlier run of the roll took its first node, or zero.
func (r *Roll) firstTurn(s *cluster.Snapshot) time.Time {
	var first time.Time
	for _, node := range s.Nodes {
		place := undo.PlaceIn(node, r.ID)
		if place != nil && (first.IsZero() || place.Time.Time.Before(first)) {
			first = place.Time.Time
		}
	}
	return first
}

// DrainedByOther returns the blocker for a node that the roll has yet to touch, if someone else has drained it
// meanwhile.
func (r *Roll) DrainedByOther(node *corev1.Node) *report.Why {
	record, _ := undo.ReadNode(node)
	if record == nil || node.Annotations[undo.Annotation] == r.outBefore[node.Name] {
		return nil
	}
	return &report.Why{
		Reason: report.ReasonOtherMaintenance,
		Message: fmt.Sprintf("%s since the roll began, and the roll would put it back in service",
			describeMaintenance(record)),
		Remedies: remedy.Of(remedy.Say("once that work is over, run the roll again after").Restore(node.Name)),
	}
}

func describeMaintenance(record *undo.Node) string {
	if record.Reason == "" {
		return record.User + " has taken it out"
	}
	return fmt.Sprintf("%s has taken it out (%s)", record.User, record.Reason)
}

// warnOfEarlierMaintenance is for a node that was drained before the roll began.
func (r *Roll) warnOfEarlierMaintenance(n *plan.Node, node *corev1.Node) {
	record, _ := undo.ReadNode(node)
	if record != nil && record.Drained && undo.PlaceIn(node, r.ID) == nil {
		n.Warn("%s already; the roll runs its command there, and puts it back in service",
			describeMaintenance(record))
	}
}
