package fit

import "slices"

// assignment gives each item of a problem a node, or noNode.
type assignment []int

func (p *problem) unassigned() assignment { return slices.Repeat([]int{noNode}, len(p.items)) }

func (a assignment) placed() int {
	count := 0
	for _, n := range a {
		if n != noNode {
			count++
		}
	}
	return count
}

// strategy says which of two equally welcome nodes to try first.
type strategy float64

const (
	emptiestNode strategy = 1 // as the scheduler does
	fullestNode  strategy = -1
)

// candidate is a node that an item fits.
type candidate struct {
	node  int
	tier  tier
	score float64
}

func (f *Forecast) candidate(j *job, n int, free resourceTable, s strategy) candidate {
	return candidate{n, f.tier(j, n), float64(s) * f.model.roomLeft(free, n, j.memory, j.cpu)}
}

func (c candidate) beats(other candidate) bool {
	if other.node == noNode {
		return true
	}
	return c.tier < other.tier || c.tier == other.tier && c.score > other.score
}

// pack places all the items, or else the most that it can. It reports whether it has ruled out
// placing all those that have options, should it not have done so.
func (p *problem) pack() (best assignment, proved bool) {
	items := p.sequence(hardestFirst)
	if a := p.packWelcome(items); a != nil {
		return a, true
	}
	best, proved = p.packAll(items)
	if best == nil {
		best = p.packMost(items)
	}
	return best, proved
}

// packAll places every item. If it returns nil, it reports whether that is impossible.
func (p *problem) packAll(items []*item) (a assignment, proved bool) {
	for _, s := range []strategy{emptiestNode, fullestNode} {
		if a := p.greedy(items, s); a.placed() == len(items) {
			return a, true
		}
	}
	if p.overfull(items) {
		return nil, true
	}
	s := p.newSearch(items, searchEffort)
	return s.run(nil), s.effort > 0
}

// packWelcome tries to give every item one of its most welcome nodes, which
// spreading alone may fail to do. It returns nil if it cannot, or need not.
func (p *problem) packWelcome(items []*item) assignment {
	if !slices.ContainsFunc(items, func(it *item) bool { return it.tiers != nil }) {
		return nil
	}
	narrowed := make([]*item, len(items))
	for i, it := range items {
		best := tierAvoided
		for _, n := range it.options {
			best = min(best, p.forecast.tier(it.job, n))
		}
		choosy := *it
		choosy.options = nil
		choosy.optionSet = newBitset(len(p.forecast.states))
		for _, n := range it.options {
			if p.forecast.tier(it.job, n) == best {
				choosy.options = append(choosy.options, n)
				choosy.optionSet.set(n)
			}
		}
		narrowed[i] = &choosy
	}
	a, _ := p.packAll(narrowed)
	return a
}

// greedy gives each item in turn its best node, and leaves the problem as it was.
func (p *problem) greedy(items []*item, s strategy) assignment {
	a := p.unassigned()
	for _, it := range items {
		best := candidate{node: noNode}
		for _, n := range it.options {
			if c := p.forecast.candidate(it.job, n, p.free, s); c.beats(best) && p.fits(it, n) {
				best = c
			}
		}
		a[it.index] = best.node
		if best.node != noNode {
			p.move(it, best.node)
		}
	}
	for _, it := range items {
		if n := a[it.index]; n != noNode {
			p.undo(it, n)
		}
	}
	return a
}
