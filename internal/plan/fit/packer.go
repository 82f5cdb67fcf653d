package fit

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// packer is a bin-packing problem: some pending pods, to be placed together under one set of assumptions.
type packer struct {
	forecast  *Forecast
	assume    assumptions
	free      resourceTable
	items     []*item // in request order
	sourcesOn []int32 // by node: how many of the items' freed sources are on it
	rankCount int     // how many different ranks the items have
	effort    int     // the most that a search may take
}

// item is a pending pod within a packer.
type item struct {
	*pendingPod
	index       int // in packer.items
	rankIndex   int // 0 for the highest rank among the items, 1 for the next, and so on
	demand      []resourceNeed
	constraints []constraint
	// freedSource is the source pod, whose room is freed when the item is placed. It is nil under
	// favourable assumptions, which have freed that room beforehand.
	freedSource *placedPod

	// schedulableSet holds every node that the scheduler might choose, wherever the other items go.
	schedulableSet bitset
	// feasible lists those of them that the item may be planned on. feasibleSet holds the same nodes.
	feasible    []int
	feasibleSet bitset

	// affects are the other items' constraints that change when this one is placed.
	// affectedBy are this one's constraints that change when another is.
	affects, affectedBy []dependency
	// ordered items must be placed in request order, because the order changes the result.
	ordered bool
}

// dependency says that placing one item, the mover, changes a constraint of another.
type dependency struct {
	mover        *item
	constraint   constraint
	countsNewPod bool // the constraint counts the mover's new pod
	countsSource bool // the constraint counts the mover's source pod
}

// isExclusion reports whether the constraint keeps pods apart, as anti-affinity and host ports do.
func (d dependency) isExclusion() bool {
	_, ok := d.constraint.(*exclusion)
	return ok
}

// newPacker makes an item of each pod, and works out its feasible nodes and how the items affect each other.
func (f *Forecast) newPacker(batch []*pendingPod, assume assumptions) *packer {
	ranks := ranksFromHighest(batch)
	indexed := indexBatch(batch)
	p := &packer{
		forecast:  f,
		assume:    assume,
		free:      f.freeUnder(assume),
		sourcesOn: make([]int32, len(f.states)),
		rankCount: len(ranks),
		effort:    searchEffort,
	}
	for i, pending := range batch {
		it := &item{
			pendingPod:  pending,
			index:       i,
			rankIndex:   slices.Index(ranks, pending.Rank),
			demand:      assume.needsOf(pending),
			constraints: f.constraintsOf(pending, indexed, assume),
		}
		if assume.level == assumeNothing && pending.source != nil {
			it.freedSource = pending.source
			p.sourcesOn[pending.source.node]++
		}
		p.items = append(p.items, it)
	}
	for _, it := range p.items {
		p.findDependencies(it, indexed.index)
		p.findFeasibleNodes(it)
	}
	p.markOrdered()
	return p
}

// newPackerFor returns a packer with one pod as its only item.
func (f *Forecast) newPackerFor(pending *pendingPod, assume assumptions) *packer {
	return f.newPacker([]*pendingPod{pending}, assume)
}

// ranksFromHighest returns the distinct ranks of some pods, in descending order.
func ranksFromHighest(batch []*pendingPod) []int64 {
	distinct := sets.New[int64]()
	for _, pending := range batch {
		distinct.Insert(pending.Rank)
	}
	ranks := sets.List(distinct)
	slices.Reverse(ranks)
	return ranks
}

// hasOthersSource reports whether node n runs the source pod of another item, whose move would make room there.
func (p *packer) hasOthersSource(it *item, n int) bool {
	if it.freedSource != nil && it.freedSource.node == n {
		return p.sourcesOn[n] > 1
	}
	return p.sourcesOn[n] > 0
}

// findDependencies finds the other items that an item's constraints count, and records that on both sides.
func (p *packer) findDependencies(it *item, index *listIndex) {
	for _, c := range it.constraints {
		for _, i := range c.candidatesIn(index) {
			mover := p.items[i]
			if mover == it {
				continue
			}
			d := dependency{
				mover:        mover,
				constraint:   c,
				countsNewPod: c.concerns(&mover.placedPod),
				countsSource: mover.freedSource != nil && c.concerns(mover.freedSource),
			}
			if d.countsNewPod || d.countsSource {
				mover.affects = append(mover.affects, d)
				it.affectedBy = append(it.affectedBy, d)
			}
		}
	}
}

// findFeasibleNodes fills in an item's schedulable and feasible nodes. It keeps a node that
// another item's move could make usable.
func (p *packer) findFeasibleNodes(it *item) {
	f := p.forecast
	fixedConstraints := cluster.Filter(it.constraints, func(c constraint) bool { return !it.othersMayLoosen(c) })
	it.schedulableSet = newBitset(len(f.states))
	it.feasibleSet = newBitset(len(f.states))
	for n := range f.states {
		if !f.schedulable(it.pendingPod, n, p.assume) {
			continue
		}
		free := p.free.row(n)
		lacksRoom := !p.hasOthersSource(it, n) && free.lacks(it.demand)
		if lacksRoom && !it.fitsButForHiddenVolumes(free) {
			continue
		}
		if firstViolated(fixedConstraints, n) != nil {
			continue
		}
		it.schedulableSet.set(n)
		if !lacksRoom && f.acceptable(it.pendingPod, n, p.assume) {
			it.feasibleSet.set(n)
		}
	}
	it.feasible = it.feasibleSet.list()
}

// othersMayLoosen reports whether another item's move could make a constraint admit a node that it
// now refuses. A new pod can only make an exclusion stricter.
func (it *item) othersMayLoosen(c constraint) bool {
	for _, d := range it.affectedBy {
		mayLoosen := d.countsSource || !d.isExclusion()
		if d.constraint == c && mayLoosen {
			return true
		}
	}
	return false
}

// markOrdered marks the items whose order matters: those that share a constraint with another, those
// that may use the room of another's source pod, and those whose source pod's room may be used.
func (p *packer) markOrdered() {
	reusedNodes := newBitset(len(p.forecast.states))
	for _, it := range p.items {
		it.ordered = len(it.affects) > 0 || len(it.affectedBy) > 0
		for _, n := range it.feasible {
			if p.hasOthersSource(it, n) {
				reusedNodes.set(n)
				it.ordered = true
			}
		}
	}
	for _, it := range p.items {
		if it.freedSource != nil && reusedNodes.has(it.freedSource.node) {
			it.ordered = true
		}
	}
}

// fits reports whether an item can go to its feasible node n, given the items placed so far.
func (p *packer) fits(it *item, n int) bool {
	return !p.free.row(n).lacks(it.demand) && firstViolated(it.constraints, n) == nil
}

// firstFit returns the first feasible node that an item fits, or noNode.
func (p *packer) firstFit(it *item) int {
	for _, n := range it.feasible {
		if p.fits(it, n) {
			return n
		}
	}
	return noNode
}

// place puts an item on node n and takes its source pod away.
func (p *packer) place(it *item, n int) {
	p.free.row(n).subtract(it.demand)
	if source := it.freedSource; source != nil {
		p.free.row(source.node).add(source.needs)
	}
	it.updateAffectedConstraints(n, +1)
}

// unplace reverses place.
func (p *packer) unplace(it *item, n int) {
	p.free.row(n).add(it.demand)
	if source := it.freedSource; source != nil {
		p.free.row(source.node).subtract(source.needs)
	}
	it.updateAffectedConstraints(n, -1)
}

// updateAffectedConstraints tells the other items' constraints that the item has been placed on
// node n (delta +1), or taken off it again (delta -1).
func (it *item) updateAffectedConstraints(n, delta int) {
	for _, d := range it.affects {
		if d.countsNewPod {
			d.constraint.count(n, delta)
		}
		if d.countsSource {
			d.constraint.count(it.freedSource.node, -delta)
		}
	}
}

// sortedItems returns the items that have a feasible node, in the order in which to place
// them: first the ordered ones as requested, and then the rest by a comparison.
func (p *packer) sortedItems(compare func(a, b *item) int) []*item {
	items := cluster.Filter(p.items, func(it *item) bool { return len(it.feasible) > 0 })
	slices.SortStableFunc(items, func(a, b *item) int {
		switch {
		case a.ordered && b.ordered:
			return 0
		case a.ordered:
			return -1
		case b.ordered:
			return 1
		}
		return compare(a, b)
	})
	return items
}

// hardestFirst sorts items by fewest feasible nodes, and then from the largest to the smallest.
func hardestFirst(a, b *item) int {
	return cmp.Or(cmp.Compare(len(a.feasible), len(b.feasible)), smallestFirst(b, a))
}

// smallestFirst sorts items by memory, and then by CPU.
func smallestFirst(a, b *item) int {
	return cmp.Or(cmp.Compare(a.memory, b.memory), cmp.Compare(a.cpu, b.cpu))
}
