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
	ends := make([]float64, len(moves))
	var waiting, running []int // indexes of moves
	for i := range moves {
		waiting = append(waiting, i)
	}
	now := 0.0
	for len(waiting) > 0 {
		stillWaiting := waiting[:0]
		for _, i := range waiting {
			if slots.canStart(moves, running, i) {
				ends[i] = now + moves[i].Takes[rangeCase]
				running = append(running, i)
			} else {
				stillWaiting = append(stillWaiting, i)
			}
		}
		waiting = stillWaiting

		// Skip to the next moment at which a slot is freed.
		now = math.Inf(1)
		for _, i := range running {
			now = min(now, ends[i])
		}
		running = slices.DeleteFunc(running, func(i int) bool { return ends[i] <= now })
	}
	return ends
}

// canStart reports whether the move at index next gets a slot while some others run. One always does if none runs.
func (s Slots) canStart(moves []Move, running []int, next int) bool {
	if len(running) == 0 {
		return true
	}
	var fromNode, inNamespace int
	for _, i := range running {
		if moves[i].Node == moves[next].Node {
			fromNode++
		}
		if moves[i].Namespace == moves[next].Namespace {
			inNamespace++
		}
	}
	quota := moves[next].QuotaSlots
	quotaAllows := quota == 0 || inNamespace < quota
	slotIsFree := len(running) < s.PerCluster && fromNode < s.PerNode
	return slotIsFree && quotaAllows
}
