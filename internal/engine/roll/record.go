package roll

import (
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/budget"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
)

// loadRecord sets the node's record to the one that an earlier run of this roll has left, or to a new one. Call it
// with the node locked. It fails if the node has been deleted, or drained by someone else since the roll chose it.
func (n *nodeRoll) loadRecord(s *cluster.Snapshot) error {
	node := s.Node(n.Name)
	if node == nil {
		return errDeleted
	}
	needsCommand := n.roll.rules.Stage(node) == undo.StageMaintain
	var drainedByOther bool
	n.roll.locked(func() { drainedByOther = n.roll.schedule.DrainedByOther(node) != nil })
	if needsCommand && drainedByOther {
		return errNotNow
	}
	earlier := undo.PlaceIn(node, n.roll.rules.ID)
	stillDraining := earlier != nil && earlier.Stage == undo.StageMaintain && node.Annotations[undo.Annotation] != ""
	switch {
	case earlier == nil:
		n.record = n.newRecord(s)
	case needsCommand && !stillDraining:
		// It has been put back in service, so it begins afresh. The VMs that it has shut down still count.
		n.record = n.newRecord(s)
		n.record.Down = earlier.Down
	default:
		n.record = earlier
	}
	n.record.Closed = false
	n.record.Total = len(n.roll.names)
	return nil
}

// newRecord returns the node's baseline. A budget that is unhealthy only because of the roll's other nodes is not
// excused by it.
func (n *nodeRoll) newRecord(s *cluster.Snapshot) *undo.Roll {
	record := baseline(s, n.Name, n.roll.rules.ID)
	record.Position = n.number
	disturbed := n.otherNodes().disturbedBudgets
	n.roll.locked(func() {
		for _, pdb := range cluster.Filter(s.Budgets, budget.Healthy) {
			n.roll.everHealthy.Insert(cluster.Key(pdb))
		}
		record.UnhealthyBudgets = slices.DeleteFunc(record.UnhealthyBudgets, func(key string) bool {
			return disturbed.Has(key) && n.roll.everHealthy.Has(key)
		})
	})
	return record
}

// baseline returns a node's first record, which notes what is in good order before its maintenance. Only that can
// be waited for afterwards.
func baseline(s *cluster.Snapshot, node, id string) *undo.Roll {
	var withPods, withoutPods []string
	for _, pdb := range s.Budgets {
		if budget.Healthy(pdb) {
			continue
		}
		if pdb.Status.ExpectedPods == 0 {
			withoutPods = append(withoutPods, cluster.Key(pdb))
		} else {
			withPods = append(withPods, cluster.Key(pdb))
		}
	}
	return &undo.Roll{
		Header:       undo.For(node),
		ID:           id,
		Stage:        undo.StageMaintain,
		Time:         metav1.NewTime(s.Now),
		MayPutBack:   undo.OfNode(s, node) == nil,
		NoHandler:    !expectsHandler(s, s.Node(node)),
		DaemonSets:   readyDaemonSets(s, node),
		CephClusters: budget.NewIndex(s).CephClusters(node),
		// The list is cut short if it does not fit the annotation, so those that matter least come last.
		UnhealthyBudgets: slices.Concat(withPods, withoutPods),
	}
}

// nextStage returns a record one stage further on. A finished one no longer has its baseline.
func nextStage(record *undo.Roll) *undo.Roll {
	next := *record
	switch record.Stage {
	case undo.StageMaintain:
		next.Stage = undo.StageReturn
	case undo.StageReturn:
		next.Stage = undo.StageSettle
	default:
		next = undo.Roll{
			Header: record.Header,
			ID:     record.ID,
			Stage:  undo.StageFinished,
			Time:   record.Time,
			Total:  record.Total,
			Down:   record.Down,
		}
	}
	return &next
}

// writeRecords edits a copy of the node: it notes the homes of its VMs until it has been restored and, if the roll
// has an ID, its place in the roll.
func (n *nodeRoll) writeRecords(node *corev1.Node) {
	if n.record.Stage == undo.StageMaintain || n.record.Stage == undo.StageReturn {
		n.roll.thisRun.NoteHomes(n.Snapshot(), node)
	}
	if n.record.ID != "" {
		n.record.Write(node)
	}
}

// saveRecord brings the roll's records on the node up to date. It waits for an API server that the command has
// taken down. After a signal it still tries for a few seconds, so that the next run does not repeat the command.
func (n *nodeRoll) saveRecord(ctx context.Context) error {
	n.record.History = n.history()
	if node := n.Snapshot().Node(n.Name); node != nil && !changesAnnotations(node, n.writeRecords) {
		return nil
	}
	limited, cancel := n.withSettleLimit(ctx, n.roll.options.SettleTimeout)
	defer cancel()
	remainingBefore := n.result.Remaining
	err := n.repeatWhileLocked(limited, reconcile.NoLimit, "Noting progress", n.stepSave)
	if err == nil || ctx.Err() == nil {
		return err
	}
	n.result.Remaining = remainingBefore
	err = n.saveRecordBriefly(ctx)
	return errors.Join(context.Cause(ctx), err)
}

// saveRecordBriefly tries to store the records for a few seconds, even if the context has ended.
func (n *nodeRoll) saveRecordBriefly(ctx context.Context) error {
	const limit = 5 * time.Second
	return n.repeatWhileLocked(context.WithoutCancel(ctx), limit, "Stopping", n.stepSave)
}

func (n *nodeRoll) stepSave(ctx context.Context, s *cluster.Snapshot) []reconcile.Wait {
	return n.EditNode(ctx, s, "noting its place in the roll", n.writeRecords)
}
