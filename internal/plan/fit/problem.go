package fit

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// problem is a set of jobs to be placed together under one outlook.
type problem struct {
	forecast   *Forecast
	outlook    outlook
	free       resourceTable
	items      []*item // in request order
	departures []int32 // by node: how many of the items' departures are from it
	levels     int     // how many ranks the items have
}

// item is a job within a problem.
type item struct {
	*job
	index       int
	level       int // the place of its rank among those of the problem, from the highest
	demand      []need
	constraints []constraint
	// departure is the pod that the item's move removes. It is nil under a
	// favourable outlook, which has removed it beforehand.
	departure *placedPod

	// reach holds every node that the scheduler might choose, wherever the other
	// items go. options are the acceptable ones among them.
	reach     bitset
	options   []int
	optionSet bitset

	// links are the other items' constraints that this one's move changes, and
	// watches this one's constraints that they change.
	links, watches []link
	// ordered items must be placed in request order: their turn affects the result.
	ordered bool
}

// link ties the move of one item to a constraint of another.
type link struct {
	mover, owner     *item
	constraint       constraint
	arrives, departs bool // whether the new pod, and the source pod, concern it
}

func (f *Forecast) newProblem(jobs []*job, o outlook) *problem {
	p := &problem{forecast: f, outlook: o, free: f.room(o), departures: make([]int32, len(f.states))}
	ranks := sets.New[int64]()
	for _, j := range jobs {
		ranks.Insert(-j.Rank)
	}
	levels := sets.List(ranks)
	p.levels = len(levels)
	for i, j := range jobs {
		it := &item{
			job:         j,
			index:       i,
			level:       slices.Index(levels, -j.Rank),
			demand:      o.needs(j),
			constraints: f.constraints(j, jobs, o),
		}
		if o.assumption == assumeNothing && j.leaves != nil {
			it.departure = j.leaves
			p.departures[j.leaves.node]++
		}
		p.items = append(p.items, it)
	}
	for _, it := range p.items {
		p.link(it)
		p.findOptions(it)
	}
	p.markOrdered()
	return p
}

// vacatedFor reports whether another item's move makes room on a node.
func (p *problem) vacatedFor(it *item, n int) bool {
	if it.departure != nil && it.departure.node == n {
		return p.departures[n] > 1
	}
	return p.departures[n] > 0
}

func (p *problem) link(owner *item) {
	for _, c := range owner.constraints {
		for _, mover := range p.items {
			if mover == owner {
				continue
			}
			l := link{
				mover, owner, c, c.concerns(&mover.placedPod), mover.departure != nil && c.concerns(mover.departure),
			}
			if l.arrives || l.departs {
				mover.links = append(mover.links, l)
				owner.watches = append(owner.watches, l)
			}
		}
	}
}

func (p *problem) findOptions(it *item) {
	f := p.forecast
	fixed := cluster.Filter(it.constraints, func(c constraint) bool {
		return !slices.ContainsFunc(it.watches, func(l link) bool {
			return l.constraint == c && (l.departs || !l.repulsive())
		})
	})
	it.reach = newBitset(len(f.states))
	it.optionSet = newBitset(len(f.states))
	it.options = make([]int, 0, len(f.states))
	for n := range f.states {
		if !f.schedulable(it.job, n, p.outlook) {
			continue
		}
		free := p.free.row(n)
		short := !p.vacatedFor(it, n) && free.lacks(it.demand)
		if short && !it.misleadsScheduler(free) || violated(fixed, n) != nil {
			continue
		}
		it.reach.set(n)
		if !short && f.acceptable(it.job, n, p.outlook) {
			it.options = append(it.options, n)
			it.optionSet.set(n)
		}
	}
}

func (l link) repulsive() bool {
	_, ok := l.constraint.(*antiAffinity)
	return ok
}

func (p *problem) markOrdered() {
	reused := newBitset(len(p.forecast.states))
	for _, it := range p.items {
		it.ordered = len(it.links)+len(it.watches) > 0
		for _, n := range it.options {
			if p.vacatedFor(it, n) {
				reused.set(n)
				it.ordered = true
			}
		}
	}
	for _, it := range p.items {
		if r := it.departure; r != nil && reused.has(r.node) {
			it.ordered = true
		}
	}
}

// fits reports whether an item can go to one of its options, given the moves so far.
func (p *problem) fits(it *item, n int) bool {
	return !p.free.row(n).lacks(it.demand) && violated(it.constraints, n) == nil
}

// firstFit returns a node that an item fits, or noNode.
func (p *problem) firstFit(it *item) int {
	if i := slices.IndexFunc(it.options, func(n int) bool { return p.fits(it, n) }); i >= 0 {
		return it.options[i]
	}
	return noNode
}

// move puts an item on a node and takes its source pod away.
func (p *problem) move(it *item, n int) {
	p.free.row(n).take(it.demand)
	if r := it.departure; r != nil {
		p.free.row(r.node).give(r.needs)
	}
	it.recount(n, 1)
}

// undo reverses move.
func (p *problem) undo(it *item, n int) {
	p.free.row(n).give(it.demand)
	if r := it.departure; r != nil {
		p.free.row(r.node).take(r.needs)
	}
	it.recount(n, -1)
}

func (it *item) recount(n, sign int) {
	for _, l := range it.links {
		if l.arrives {
			l.constraint.count(n, sign)
		}
		if l.departs {
			l.constraint.count(it.departure.node, -sign)
		}
	}
}

// sequence returns the items that have options, in the order in which to decide
// them: the ordered ones as requested, and then the rest by a comparison.
func (p *problem) sequence(compare func(a, b *item) int) []*item {
	items := cluster.Filter(p.items, func(it *item) bool { return len(it.options) > 0 })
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

func hardestFirst(a, b *item) int {
	return cmp.Or(cmp.Compare(len(a.options), len(b.options)), smallestFirst(b, a))
}

func smallestFirst(a, b *item) int {
	return cmp.Or(cmp.Compare(a.memory, b.memory), cmp.Compare(a.cpu, b.cpu))
}
