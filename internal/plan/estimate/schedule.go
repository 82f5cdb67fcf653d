package estimate

import (
	"math"
	"slices"
)

// Move is a migration that waits for a slot.
type Move struct {
	Node, Namespace string
	Takes           Range
	// QuotaSlots is how many may run at once in its namespace. Zero means any number.
	QuotaSlots int
}

// Slots are how many migrations run at once.
type Slots struct{ PerNode, PerCluster int }

// Schedule returns when each move ends, if each free slot goes to the first move that can use it.
func Schedule(moves []Move, slots Slots) []Range {
	ends := make([]Range, len(moves))
	for _, rangeCase := range []int{likely, best, worst} {
		for i, end := range simulate(moves, slots, rangeCase) {
			ends[i][rangeCase] = end
		}
	}
	return ends
}

// simulate returns the second at which each move ends, if all take their likely, their best or their worst time.
func simulate(moves []Move, slots Slots, rangeCase int) []float64 {
	s := simulation{moves: moves, slots: slots, rangeCase: rangeCase, ends: make([]float64, len(moves))}
	queues := queuesByNode(moves)
	for len(queues) > 0 {
		for q := 0; q < len(queues) && s.clusterHasSlot(); {
			queues[q] = s.startFrom(queues[q])
			if len(queues[q]) == 0 {
				queues = slices.Delete(queues, q, q+1)
			} else {
				q++
			}
		}
		s.skipToNextEnd()
	}
	return s.ends
}

// queuesByNode returns the indexes of the moves, in order, and begins a new list wherever their node changes. A whole
// list can then be passed over while its node has no slot.
func queuesByNode(moves []Move) [][]int {
	indexes := make([]int, len(moves))
	var queues [][]int
	first := 0
	for i := range moves {
		indexes[i] = i
		if i+1 == len(moves) || moves[i+1].Node != moves[i].Node {
			queues = append(queues, indexes[first:i+1])
			first = i + 1
		}
	}
	return queues
}

// simulation runs moves through the slots. One move can always start if none runs, whatever the limits.
type simulation struct {
	moves     []Move
	slots     Slots
	rangeCase int
	now       float64
	ends      []float64
	running   []int // indexes of moves
}

// startFrom starts those of one node's moves that can start now, and returns the rest.
func (s *simulation) startFrom(queue []int) []int {
	node := s.moves[queue[0]].Node
	for q := 0; q < len(queue) && s.hasSlotFor(node); {
		i := queue[q]
		if !s.quotaAllows(&s.moves[i]) {
			q++
			continue
		}
		s.ends[i] = s.now + s.moves[i].Takes[s.rangeCase]
		s.running = append(s.running, i)
		queue = slices.Delete(queue, q, q+1)
	}
	return queue
}

// skipToNextEnd goes to the next moment at which a slot is freed.
func (s *simulation) skipToNextEnd() {
	s.now = math.Inf(1)
	for _, i := range s.running {
		s.now = min(s.now, s.ends[i])
	}
	s.running = slices.DeleteFunc(s.running, func(i int) bool { return s.ends[i] <= s.now })
}

func (s *simulation) clusterHasSlot() bool { return len(s.running) < max(s.slots.PerCluster, 1) }

// hasSlotFor reports whether both the cluster and a node have a free slot.
func (s *simulation) hasSlotFor(node string) bool {
	if len(s.running) == 0 {
		return true
	}
	fromNode := s.countRunning(func(move *Move) bool { return move.Node == node })
	return s.clusterHasSlot() && fromNode < s.slots.PerNode
}

// quotaAllows reports whether a move's namespace has room for one more.
func (s *simulation) quotaAllows(next *Move) bool {
	if next.QuotaSlots == 0 || next.QuotaSlots > len(s.running) {
		return true
	}
	return s.countRunning(func(move *Move) bool { return move.Namespace == next.Namespace }) < next.QuotaSlots
}

func (s *simulation) countRunning(counts func(*Move) bool) int {
	count := 0
	for _, i := range s.running {
		if counts(&s.moves[i]) {
			count++
		}
	}
	return count
}
