package nodestatus

import (
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// rollTally is what the nodes' records say of one roll.
type rollTally struct {
	report.RollStatus
	// reached are the nodes that have its record.
	reached []string
	// standsAt are those whose records keep it in the status. It has ended if there is none.
	standsAt []string
}

// tallyRolls returns every roll that has a record, in the order of their IDs.
//
// A roll stands at each node that it has begun and not finished. If it has nodes to come, it also stands at the last
// that it took, but only if it is the latest roll: each overwrites the records of the one before, which then looks
// unfinished. It never stands at a node whose record is closed.
func tallyRolls(s *cluster.Snapshot) []*rollTally {
	byID := map[string]*rollTally{}
	var latest *undo.Roll
	var latestNode string
	for _, node := range s.Nodes {
		record, _ := undo.ReadRoll(node)
		if record == nil {
			continue
		}
		if byID[record.ID] == nil {
			byID[record.ID] = &rollTally{RollStatus: report.RollStatus{ID: record.ID, Current: []string{}}}
		}
		byID[record.ID].add(s, node.Name, record)
		if latest == nil || !record.Time.Before(&latest.Time) {
			latest = record
			latestNode = node.Name
		}
	}
	var rolls []*rollTally
	for _, id := range slices.Sorted(maps.Keys(byID)) {
		roll := byID[id]
		hasNodesToCome := id == latest.ID && roll.Finished < roll.Total
		lastIsFinished := latest.Stage == undo.StageFinished && !latest.Closed
		if hasNodesToCome && lastIsFinished {
			roll.standsAt = append(roll.standsAt, latestNode)
		}
		rolls = append(rolls, roll)
	}
	return rolls
}

// add counts a node as finished or as current.
func (roll *rollTally) add(s *cluster.Snapshot, node string, record *undo.Roll) {
	roll.reached = append(roll.reached, node)
	roll.Total = max(roll.Total, record.Total)
	if record.Stage == undo.StageFinished {
		roll.Finished++
		return
	}
	if record.Closed {
		return
	}
	roll.Current = append(roll.Current, node)
	roll.standsAt = append(roll.standsAt, node)
	if s.Draining(node) {
		roll.Live = true
	}
}

// unfinishedRolls returns the rolls that have reached one of the named nodes, and have not ended.
func unfinishedRolls(s *cluster.Snapshot, names []string) []report.RollStatus {
	named := sets.New(names...)
	rolls := []report.RollStatus{}
	for _, roll := range tallyRolls(s) {
		if len(roll.standsAt) == 0 || !named.HasAny(roll.reached...) {
			continue
		}
		if roll.Live {
			roll.PausedBy = s.RollPausedBy(roll.ID)
		} else {
			// To restore a node that someone else has out would end their maintenance.
			roll.ClearedBy = cluster.Filter(roll.standsAt, func(node string) bool {
				return !undo.PlaceIn(s.Node(node), roll.ID).IsOvertakenBy(undo.OfNode(s, node))
			})
		}
		rolls = append(rolls, roll.RollStatus)
	}
	return rolls
}

// RollsStandingAt returns, by node, the ID of the unfinished roll that the node's record keeps in the status.
func RollsStandingAt(s *cluster.Snapshot) map[string]string {
	ids := map[string]string{}
	for _, roll := range tallyRolls(s) {
		for _, node := range roll.standsAt {
			ids[node] = roll.ID
		}
	}
	return ids
}
