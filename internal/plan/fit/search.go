package fit

import (
	"cmp"
	"slices"
)

// searchEffort bounds a search, in visits to a node. It is a count and not a time,
// so that a slow machine gives the same answer as a fast one.
const searchEffort = 400_000

// search is a depth-first search for a packing.
type search struct {
	*problem
	sequence []*item
	effort   int
	current  assignment
	// skips is how many more items of each rank may be left out, and spare is their sum.
	skips skips
	spare int
	// bySize has the depths of the items, from the least memory to the most.
	bySize []int

	// Once an item has failed on a node, those interchangeable with it need not try
	// it. ruledOut counts such failures by depth and node, and those items share a row.
	ruledOut [][]int
	// remaining sums up the items from each depth on.
	remaining []load
	nodes     []int // the options of any item
}

func (p *problem) newSearch(sequence []*item, effort int) *search {
	s := &search{problem: p, sequence: sequence, effort: effort, nodes: optionsOfAny(sequence, len(p.forecast.states))}
	for depth, it := range sequence {
		if twin := slices.IndexFunc(sequence[:depth], it.interchangeable); twin >= 0 {
			s.ruledOut = append(s.ruledOut, s.ruledOut[twin])
		} else {
			s.ruledOut = append(s.ruledOut, make([]int, len(p.forecast.states)))
		}
		s.remaining = append(s.remaining, p.loadOf(sequence[depth:]))
		s.bySize = append(s.bySize, depth)
	}
	slices.SortFunc(s.bySize, func(a, b int) int { return cmp.Compare(sequence[a].memory, sequence[b].memory) })
	return s
}

func (it *item) interchangeable(other *item) bool {
	return !it.ordered && !other.ordered && it.level == other.level && slices.Equal(it.demand, other.demand) &&
		slices.Equal(it.optionSet, other.optionSet)
}

// run returns an assignment that leaves out no more items than allowed. It returns nil
// if there is none, or if the effort is spent.
func (s *search) run(allowed skips) assignment {
	s.current = s.unassigned()
	s.skips = make(skips, s.levels)
	s.spare = 0
	for level, count := range allowed {
		s.skips[level] = count
		s.spare = s.spare + count
	}
	if !s.descend(0) {
		return nil
	}
	return s.current
}

func (s *search) descend(depth int) bool {
	if depth == len(s.sequence) {
		return true
	}
	it := s.sequence[depth]
	s.effort -= len(s.nodes)
	if s.effort <= 0 {
		return false
	}
	// While ordered items are left, a departure may yet make room.
	if !it.ordered && s.overflows(depth) {
		return false
	}

	ruledOut := s.ruledOut[depth]
	var failed []int
	defer func() {
		for _, n := range failed {
			ruledOut[n]--
		}
	}()
	for _, c := range s.candidates(it, ruledOut) {
		if len(failed) == 0 || !s.alike(depth, c.node, failed[len(failed)-1]) {
			s.move(it, c.node)
			found := s.descend(depth + 1)
			s.undo(it, c.node)
			if found {
				s.current[it.index] = c.node
				return true
			}
		}
		if s.effort <= 0 {
			return false
		}
		failed = append(failed, c.node)
		ruledOut[c.node]++
	}
	if s.skips[it.level] == 0 {
		return false
	}
	s.skips[it.level] = s.skips[it.level] - 1
	s.spare = s.spare - 1
	found := s.descend(depth + 1)
	s.skips[it.level] = s.skips[it.level] + 1
	s.spare = s.spare + 1
	return found
}

// overflows reports whether the items from a depth on need more room than there is, even without the largest
// that may be left out.
func (s *search) overflows(depth int) bool {
	if s.spare == 0 {
		return s.remaining[depth].exceeds(s.free, s.nodes)
	}
	var room int64
	for _, n := range s.nodes {
		if free := s.free.row(n)[columnMemory]; free >= s.remaining[depth].smallest[columnMemory] {
			room += free
		}
	}
	allowed := slices.Clone(s.skips)
	for _, at := range slices.Backward(s.bySize) {
		it := s.sequence[at]
		switch {
		case at < depth:
		case allowed[it.level] > 0:
			allowed[it.level]--
		default:
			room -= it.memory
		}
	}
	return room < 0
}

func (s *search) candidates(it *item, ruledOut []int) []candidate {
	var candidates []candidate
	for _, n := range it.options {
		if ruledOut[n] == 0 && s.fits(it, n) {
			candidates = append(candidates, s.forecast.candidate(it.job, n, s.free, fullestNode))
		}
	}
	slices.SortFunc(candidates, func(a, b candidate) int {
		return cmp.Or(cmp.Compare(a.tier, b.tier), cmp.Compare(b.score, a.score), cmp.Compare(a.node, b.node))
	})
	return candidates
}

// alike reports whether the items from a depth on cannot tell two nodes apart.
func (s *search) alike(depth, a, b int) bool {
	return slices.Equal(s.free.row(a), s.free.row(b)) && !slices.ContainsFunc(s.sequence[depth:], func(it *item) bool {
		return it.ordered || it.optionSet.has(a) != it.optionSet.has(b)
	})
}
