package fit

import (
	"slices"
)

// assignment gives each item of a packer, by its index, a node or noNode.
type assignment []int

// emptyAssignment returns an assignment in which no item has a node.
func (p *packer) emptyAssignment() assignment { return slices.Repeat([]int{noNode}, len(p.items)) }

// placedCount returns how many items have a node.
func (a assignment) placedCount() int {
	count := 0
	for _, n := range a {
		if n != noNode {
			count++
		}
	}
	return count
}

// strategy says which of two nodes of one tier to try first. It is the sign of the node's score.
type strategy float64

const (
	emptiestNode strategy = 1 // as the scheduler does
	fullestNode  strategy = -1
)

// candidate is a node that an item fits, with what decides how good a choice it is.
type candidate struct {
	node  int
	tier  tier
	score float64
}

// newCandidate scores node n for a pod.
func (f *Forecast) newCandidate(pending *pendingPod, n int, free resourceTable, s strategy) candidate {
	return candidate{
		node:  n,
		tier:  f.tierOf(pending, n),
		score: float64(s) * f.model.leastAllocatedScore(free, n, pending.memory, pending.cpu),
	}
}

// betterThan prefers any node to none, then the lower tier, and then the higher score.
func (c candidate) betterThan(other candidate) bool {
	if other.node == noNode {
		return true
	}
	if c.tier != other.tier {
		return c.tier < other.tier
	}
	return c.score > other.score
}

// pack places all the items, or else the most that it can. conclusive is false if the search for
// a way to place all those that have a feasible node gave up.
func (p *packer) pack() (best assignment, conclusive bool) {
	items := p.sortedItems(hardestFirst)
	if preferred := p.packOnPreferredNodes(items); preferred != nil {
		return preferred, true
	}
	best, conclusive = p.packAll(items)
	if best == nil {
		best = p.packMost(items)
	}
	return best, conclusive
}

// packAll places every item, greedily if it can and otherwise by a search. It returns nil if it
// finds no way. conclusive then says whether there is none, or the search just gave up.
func (p *packer) packAll(items []*item) (all assignment, conclusive bool) {
	for _, s := range []strategy{emptiestNode, fullestNode} {
		greedy := p.packGreedily(items, s)
		if greedy.placedCount() == len(items) {
			return greedy, true
		}
	}
	if p.cannotAllFit(items) {
		return nil, true
	}
	s := p.newSearch(items, p.effort)
	all = s.run(nil)
	return all, s.effortLeft > 0
}

// packOnPreferredNodes tries to give every item a node of the best tier that it has, which greedy
// packing alone may fail to do. It returns nil if it cannot, or if no item prefers or avoids any node.
func (p *packer) packOnPreferredNodes(items []*item) assignment {
	if !slices.ContainsFunc(items, func(it *item) bool { return it.tiers != nil }) {
		return nil
	}
	narrowed := make([]*item, len(items))
	for i, it := range items {
		narrowed[i] = p.limitedToBestTier(it)
	}
	all, _ := p.packAll(narrowed)
	return all
}

// limitedToBestTier returns a copy of an item that keeps only the feasible nodes of the best tier.
func (p *packer) limitedToBestTier(it *item) *item {
	best := tierAvoided
	for _, n := range it.feasible {
		best = min(best, p.forecast.tierOf(it.pendingPod, n))
	}
	limited := *it
	limited.feasibleSet = newBitset(len(p.forecast.states))
	for _, n := range it.feasible {
		if p.forecast.tierOf(it.pendingPod, n) == best {
			limited.feasibleSet.set(n)
		}
	}
	limited.feasible = limited.feasibleSet.list()
	return &limited
}

// packGreedily gives each item, one after another, the best node that it still fits. It leaves the packer as it was.
func (p *packer) packGreedily(items []*item, s strategy) assignment {
	result := p.emptyAssignment()
	for _, it := range items {
		best := candidate{node: noNode}
		for _, n := range it.feasible {
			c := p.forecast.newCandidate(it.pendingPod, n, p.free, s)
			if c.betterThan(best) && p.fits(it, n) {
				best = c
			}
		}
		result[it.index] = best.node
		if best.node != noNode {
			p.place(it, best.node)
		}
	}
	for _, it := range items {
		if n := result[it.index]; n != noNode {
			p.unplace(it, n)
		}
	}
	return result
}
