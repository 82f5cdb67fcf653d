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

// A roll restores each node when it is done with it. Someone whose own drain has called a node safe to reboot may be
// working on it by then, so the roll keeps off a node that another has drained since it began.

// findInitialRecords returns, by pending node, the undo records that the roll may carry on from: its own, and those
// that are older than it.
func (r *Roll) findInitialRecords(s *cluster.Snapshot) map[string]string {
	began := r.firstRunBegan(s)
	records := map[string]string{}
	for _, name := range r.pending {
		node := s.Node(name)
		record := undo.OfNode(s, name)
		place := undo.PlaceIn(node, r.ID)
		isNewer := record != nil && !began.IsZero() && !record.Time.Time.Before(began)
		isOthers := isNewer && (place == nil || !place.Owns(record))
		if !isOthers {
			records[name] = node.Annotations[undo.Annotation]
		}
	}
	return records
}

// firstRunBegan returns when an earlier run of the roll took its first node, or zero if there was none.
func (r *Roll) firstRunBegan(s *cluster.Snapshot) time.Time {
	var first time.Time
	for _, node := range s.Nodes {
		place := undo.PlaceIn(node, r.ID)
		if place == nil {
			continue
		}
		if first.IsZero() || place.Time.Time.Before(first) {
			first = place.Time.Time
		}
	}
	return first
}

// DrainedByOther returns the blocker for a node that the roll has yet to touch, if someone else has drained it
// meanwhile. Otherwise it returns nil.
func (r *Roll) DrainedByOther(node *corev1.Node) *report.Why {
	record, _ := undo.ReadNode(node)
	if record == nil || node.Annotations[undo.Annotation] == r.initialRecords[node.Name] {
		return nil
	}
	return &report.Why{
		Reason:   report.ReasonOtherMaintenance,
		Message:  describeMaintenance(record) + " since the roll began, and the roll would put it back in service",
		Remedies: remedy.List(remedy.Advise("once that work is over, run the roll again after").Restore(node.Name)),
	}
}

// describeMaintenance says who has taken a node out, and why.
func describeMaintenance(record *undo.Node) string {
	if record.Reason == "" {
		return record.User + " has taken it out"
	}
	return fmt.Sprintf("%s has taken it out (%s)", record.User, record.Reason)
}

// warnOfEarlierMaintenance adds a warning to a node's plan if the node was drained before the roll began.
func (r *Roll) warnOfEarlierMaintenance(n *plan.Node, node *corev1.Node) {
	record, _ := undo.ReadNode(node)
	drained := record != nil && record.Drained
	if drained && undo.PlaceIn(node, r.ID) == nil {
		n.Warn("%s already; the roll runs its command there, and puts it back in service", describeMaintenance(record))
	}
}
