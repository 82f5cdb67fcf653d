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
	for outlook := range (Range{}) {
		var waiting, running []int
		for i := range moves {
			waiting = append(waiting, i)
		}
		for now := 0.0; len(waiting) > 0; {
			waiting = slices.DeleteFunc(waiting, func(i int) bool {
				if !slots.admit(moves, running, i) {
					return false
				}
				ends[i][outlook] = now + moves[i].Takes[outlook]
				running = append(running, i)
				return true
			})
			now = math.Inf(1)
			for _, i := range running {
				now = min(now, ends[i][outlook])
			}
			running = slices.DeleteFunc(running, func(i int) bool { return ends[i][outlook] <= now })
		}
	}
	return ends
}

func (s Slots) admit(moves []Move, running []int, next int) bool {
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
	return len(running) == 0 ||
		len(running) < s.PerCluster && fromNode < s.PerNode && (quota == 0 || inNamespace < quota)
}
