package fit

import (
	"cmp"
	"slices"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// skipCounts counts the items that get no node, by rank from the highest. Of two, the one that sorts first is better.
type skipCounts []int

// countSkipped counts, by rank, those of some items to which an assignment gives no node.
func (p *packer) countSkipped(a assignment, items []*item) skipCounts {
	counts := make(skipCounts, p.rankCount)
	for _, it := range items {
		if a[it.index] == noNode {
			counts[it.rankIndex]++
		}
	}
	return counts
}

// packMost is for items that do not all fit. It leaves out the fewest of the highest rank,
// then the fewest of the next, and so on.
func (p *packer) packMost(items []*item) assignment {
	allHardestFirst := p.sortedByRankThen(hardestFirst)
	allSmallestFirst := p.sortedByRankThen(smallestFirst)
	best := p.emptyAssignment()
	// Something is left out either way, so placing one more is worth less effort.
	effort := p.effort / 4 / p.rankCount
	for rankIndex := range p.rankCount {
		ranksHighEnough := func(it *item) bool { return it.rankIndex <= rankIndex }
		hardest := cluster.Filter(allHardestFirst, ranksHighEnough)
		smallest := cluster.Filter(allSmallestFirst, ranksHighEnough)
		attempts := []assignment{
			p.packGreedily(hardest, emptiestNode),
			p.packGreedily(hardest, fullestNode),
			p.packGreedily(smallest, fullestNode),
			p.extend(best, smallest),
		}
		for _, attempt := range attempts {
			if slices.Compare(p.countSkipped(attempt, items), p.countSkipped(best, items)) < 0 {
				best = attempt
			}
		}
		best = p.searchForFewerSkipped(best, hardest, rankIndex, effort)
	}
	return best
}

// sortedByRankThen is sortedItems from the highest rank to the lowest, and by a comparison within each.
func (p *packer) sortedByRankThen(compare func(a, b *item) int) []*item {
	return p.sortedItems(func(a, b *item) int {
		return cmp.Or(cmp.Compare(a.rankIndex, b.rankIndex), compare(a, b))
	})
}

// searchForFewerSkipped improves on an assignment, by one more item of a rank at a time, until the search fails.
func (p *packer) searchForFewerSkipped(best assignment, items []*item, rankIndex, effort int) assignment {
	s := p.newSearch(items, effort)
	for {
		allowed := p.countSkipped(best, items)
		if allowed[rankIndex] == 0 {
			return best
		}
		allowed[rankIndex]--
		better := s.run(allowed)
		if better == nil {
			return best
		}
		best = better
	}
}

// extend keeps the nodes of an assignment, and greedily places what else it can.
func (p *packer) extend(a assignment, items []*item) assignment {
	var kept, rest []*item
	for _, it := range items {
		if n := a[it.index]; n != noNode {
			pinned := *it
			pinned.feasible = []int{n}
			kept = append(kept, &pinned)
		} else if !it.ordered { // An ordered item might have had to come before some that are kept.
			rest = append(rest, it)
		}
	}
	return p.packGreedily(append(kept, rest...), fullestNode)
}
