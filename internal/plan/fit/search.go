package fit

import (
	"cmp"
	"slices"
)

// searchEffort bounds a search, in visits to a node. It is a count and not a time,
// so that a slow machine gives the same answer as a fast one.
const searchEffort = 400_000

// search is a depth-first search for a packing. At each depth it decides the item at that index of sequence.
type search struct {
	*packer
	sequence   []*item
	effortLeft int
	result     assignment
	// skipsLeft is how many more items of each rank may be left out, and totalSkipsLeft is their sum.
	skipsLeft      skipCounts
	totalSkipsLeft int
	// depthsByMemory has the depths of the items, from the least memory to the most.
	depthsByMemory []int

	// Once an item has failed on a node, those interchangeable with it need not try
	// it. ruledOut counts such failures by depth and node, and those items share a row.
	ruledOut [][]int
	// remaining sums up the items from each depth on.
	remaining []*totalDemand
	nodes     []int // those that are feasible for any item
}

// newSearch prepares a search that decides some items in their order, and gives up after some effort.
func (p *packer) newSearch(sequence []*item, effort int) *search {
	nodeCount := len(p.forecast.states)
	s := &search{packer: p, sequence: sequence, effortLeft: effort, nodes: feasibleForAny(sequence, nodeCount)}
	for depth, it := range sequence {
		if twin := slices.IndexFunc(sequence[:depth], it.interchangeableWith); twin >= 0 {
			s.ruledOut = append(s.ruledOut, s.ruledOut[twin])
		} else {
			s.ruledOut = append(s.ruledOut, make([]int, nodeCount))
		}
		s.remaining = append(s.remaining, p.totalDemandOf(sequence[depth:]))
		s.depthsByMemory = append(s.depthsByMemory, depth)
	}
	slices.SortFunc(s.depthsByMemory, func(a, b int) int { return cmp.Compare(sequence[a].memory, sequence[b].memory) })
	return s
}

// interchangeableWith reports whether two items could swap nodes in any packing.
func (it *item) interchangeableWith(other *item) bool {
	if it.ordered || other.ordered {
		return false
	}
	if it.rankIndex != other.rankIndex {
		return false
	}
	return slices.Equal(it.demand, other.demand) && slices.Equal(it.feasibleSet, other.feasibleSet)
}

// run returns an assignment that leaves out no more items than allowed. It returns nil
// if there is none, or if the effort is spent.
func (s *search) run(allowed skipCounts) assignment {
	s.result = s.emptyAssignment()
	s.skipsLeft = make(skipCounts, s.rankCount)
	s.totalSkipsLeft = 0
	for rankIndex, count := range allowed {
		s.skipsLeft[rankIndex] = count
		s.totalSkipsLeft += count
	}
	if found := s.solveFrom(0); !found {
		return nil
	}
	return s.result
}

// solveFrom decides the items from a depth on, and reports whether it succeeded. It tries the first on
// each node that it fits, and then tries leaving it out. The nodes of a solution are written to s.result.
func (s *search) solveFrom(depth int) bool {
	if depth == len(s.sequence) {
		return true
	}
	it := s.sequence[depth]
	s.effortLeft -= len(s.nodes)
	s.forecast.model.effortSpent += len(s.nodes)
	if s.effortLeft <= 0 {
		return false
	}
	// While ordered items are left, a source pod's going may yet make room.
	if !it.ordered && s.restCannotFit(depth) {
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
		sameAsLastFailure := len(failed) > 0 && s.nodesAreEquivalent(depth, c.node, failed[len(failed)-1])
		if !sameAsLastFailure {
			s.place(it, c.node)
			found := s.solveFrom(depth + 1)
			s.unplace(it, c.node)
			if found {
				s.result[it.index] = c.node
				return true
			}
		}
		if s.effortLeft <= 0 {
			return false
		}
		failed = append(failed, c.node)
		ruledOut[c.node]++
	}
	return s.solveWithout(depth)
}

// solveWithout leaves out the item at a depth, if that is still allowed, and decides those after it.
func (s *search) solveWithout(depth int) bool {
	rankIndex := s.sequence[depth].rankIndex
	if s.skipsLeft[rankIndex] == 0 {
		return false
	}
	s.skipsLeft[rankIndex]--
	s.totalSkipsLeft--
	found := s.solveFrom(depth + 1)
	s.skipsLeft[rankIndex]++
	s.totalSkipsLeft++
	return found
}

// restCannotFit reports whether the items from a depth on need more room than there is, even without
// the largest that may be left out.
func (s *search) restCannotFit(depth int) bool {
	if s.totalSkipsLeft == 0 {
		return s.remaining[depth].exceeds(s.free, s.nodes)
	}
	var usableMemory int64
	for _, n := range s.nodes {
		if free := s.free.row(n)[columnMemory]; free >= s.remaining[depth].smallest[columnMemory] {
			usableMemory += free
		}
	}
	var neededMemory int64
	skipsLeft := slices.Clone(s.skipsLeft)
	for _, itemDepth := range slices.Backward(s.depthsByMemory) {
		if itemDepth < depth {
			continue
		}
		it := s.sequence[itemDepth]
		if skipsLeft[it.rankIndex] > 0 {
			skipsLeft[it.rankIndex]--
		} else {
			neededMemory += it.memory
		}
	}
	return neededMemory > usableMemory
}

// candidates returns the nodes that an item fits and that are not ruled out: the best tier first, and
// within it the fullest node.
func (s *search) candidates(it *item, ruledOut []int) []candidate {
	var candidates []candidate
	for _, n := range it.feasible {
		if ruledOut[n] == 0 && s.fits(it, n) {
			candidates = append(candidates, s.forecast.newCandidate(it.pendingPod, n, s.free, fullestNode))
		}
	}
	slices.SortFunc(candidates, func(a, b candidate) int {
		return cmp.Or(cmp.Compare(a.tier, b.tier), cmp.Compare(b.score, a.score), cmp.Compare(a.node, b.node))
	})
	return candidates
}

// nodesAreEquivalent reports whether the items from a depth on cannot tell nodes a and b apart.
func (s *search) nodesAreEquivalent(depth, a, b int) bool {
	if !slices.Equal(s.free.row(a), s.free.row(b)) {
		return false
	}
	for _, it := range s.sequence[depth:] {
		if it.ordered || it.feasibleSet.has(a) != it.feasibleSet.has(b) {
			return false
		}
	}
	return true
}
