package fit

import (
	"cmp"
	"slices"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// skips counts the items that are left out, by level. Of two, the one that sorts first is the better.
type skips []int

func (p *problem) skipsOf(a assignment, items []*item) skips {
	counts := make(skips, p.levels)
	for _, it := range items {
		if a[it.index] == noNode {
			counts[it.level]++
		}
	}
	return counts
}

// packMost is for items that do not all fit. It leaves out the fewest of the highest rank,
// then the fewest of the next, and so on.
func (p *problem) packMost(items []*item) assignment {
	byRank := func(within func(a, b *item) int) []*item {
		return p.sequence(func(a, b *item) int { return cmp.Or(cmp.Compare(a.level, b.level), within(a, b)) })
	}
	hardest := byRank(hardestFirst)
	smallest := byRank(smallestFirst)
	best := p.unassigned()
	// Something is left over either way, so one more is worth less effort.
	effort := searchEffort / 4 / p.levels
	for level := range p.levels {
		upTo := func(all []*item) []*item {
			return cluster.Filter(all, func(it *item) bool { return it.level <= level })
		}
		sequence := upTo(hardest)
		for _, a := range []assignment{
			p.greedy(sequence, emptiestNode), p.greedy(sequence, fullestNode), p.greedy(upTo(smallest), fullestNode),
			p.topUp(best, upTo(smallest)),
		} {
			if slices.Compare(p.skipsOf(a, items), p.skipsOf(best, items)) < 0 {
				best = a
			}
		}
		s := p.newSearch(sequence, effort)
		for allowed := p.skipsOf(best, sequence); allowed[level] > 0; allowed = p.skipsOf(best, sequence) {
			allowed[level]--
			a := s.run(allowed)
			if a == nil {
				break
			}
			best = a
		}
	}
	return best
}

// topUp keeps the nodes of an assignment, and fits in what else it can.
func (p *problem) topUp(a assignment, items []*item) assignment {
	var sequence, rest []*item
	for _, it := range items {
		if n := a[it.index]; n != noNode {
			pinned := *it
			pinned.options = []int{n}
			sequence = append(sequence, &pinned)
		} else if !it.ordered { // Its turn would have come before some of those.
			rest = append(rest, it)
		}
	}
	return p.greedy(append(sequence, rest...), fullestNode)
}
