package nodestatus

import (
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// unfinishedRolls returns the rolls that have reached one of the named nodes, and have not ended.
//
// A roll that is between two nodes counts only if it is the latest. Each roll overwrites the records of the one before,
// which then looks unfinished.
func unfinishedRolls(s *cluster.Snapshot, names []string) []report.RollStatus {
	byID := map[string]*report.RollStatus{}
	reached := sets.New[string]()
	latest := &undo.Roll{}
	for _, node := range s.Nodes {
		record, _ := undo.ReadRoll(node)
		if record == nil {
			continue
		}
		if byID[record.ID] == nil {
			byID[record.ID] = &report.RollStatus{ID: record.ID, Current: []string{}}
		}
		countNode(s, byID[record.ID], node.Name, record)
		if slices.Contains(names, node.Name) {
			reached.Insert(record.ID)
		}
		if !record.Time.Before(&latest.Time) {
			latest = record
		}
	}
	rolls := []report.RollStatus{}
	for _, id := range sets.List(reached) {
		roll := byID[id]
		hasNodesToCome := id == latest.ID && roll.Finished < roll.Total
		if len(roll.Current) > 0 || hasNodesToCome {
			rolls = append(rolls, *roll)
		}
	}
	return rolls
}

// countNode adds a node to the status of its roll, as finished or as current.
func countNode(s *cluster.Snapshot, roll *report.RollStatus, node string, record *undo.Roll) {
	roll.Total = max(roll.Total, record.Total)
	if record.Stage == undo.StageFinished {
		roll.Finished++
		return
	}
	roll.Current = append(roll.Current, node)
	if s.Draining(node) {
		roll.Live = true
	}
}
