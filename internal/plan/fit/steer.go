package fit

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"
)

// steering decides which items must be sent to their planned node. It guarantees
// that if those are, every placed item finds a welcome node, wherever the
// scheduler puts the rest.
type steering struct {
	*problem
	plan    assignment
	placed  []*item
	steered []bool // by item
}

func (p *problem) steer(plan assignment) []bool {
	s := &steering{problem: p, plan: plan, steered: make([]bool, len(p.items))}
	for _, it := range p.items {
		if plan[it.index] != noNode {
			s.placed = append(s.placed, it)
			s.steered[it.index] = s.mayStray(it)
		}
	}
	all := p.loadOf(s.placed)
	safe := make([]bool, len(p.items))
	for _, it := range s.placed {
		safe[it.index] = !s.steered[it.index] && s.safeAnywhere(it, all)
	}
	// A steered item has only one node left, which then needs guarding in its turn.
	for changed := true; changed; {
		changed = false
		for _, it := range s.placed {
			if s.steered[it.index] || !safe[it.index] {
				changed = s.guard(it) || changed
			}
		}
	}
	return s.steered
}

// mayStray reports whether the scheduler might choose a less welcome node than the plan did.
func (s *steering) mayStray(it *item) bool {
	f := s.forecast
	if it.hidesVolumes && len(it.options) > 1 && s.contendsForAttachments(it) {
		return true // Others may take the places that the scheduler does not know it needs.
	}
	planned := f.tier(it.job, s.plan[it.index])
	return !it.reach.within(it.optionSet) ||
		slices.ContainsFunc(it.options, func(n int) bool { return f.tier(it.job, n) > planned })
}

// contendsForAttachments reports whether the other items' volumes could leave an item too few places on any of
// its options.
func (s *steering) contendsForAttachments(it *item) bool {
	for _, d := range it.demand {
		if _, attaches := attachDriver(d.name); !attaches {
			continue
		}
		var total int64
		for _, other := range s.items {
			total += amounts(other.demand).of(d.name)
		}
		if slices.ContainsFunc(it.options, func(n int) bool { return s.free.row(n)[d.column] < total }) {
			return true
		}
	}
	return false
}

// guard steers whatever might spoil an item's planned node, and reports whether
// that changed anything.
func (s *steering) guard(it *item) (changed bool) {
	pin := func(other *item) {
		if s.plan[other.index] != noNode && !s.steered[other.index] && len(other.options) > 1 {
			s.steered[other.index] = true
			changed = true
		}
	}
	for _, l := range it.watches {
		if l.arrives {
			pin(l.mover)
		}
	}

	n := s.plan[it.index]
	worst := slices.Clone(s.free.row(n))
	var visitors []*item
	for _, other := range s.placed {
		switch {
		case other == it:
		case s.plan[other.index] == n:
			worst.take(other.demand)
		case !s.steered[other.index] && other.reach.has(n):
			worst.take(other.demand)
			visitors = append(visitors, other)
		}
	}
	if worst.lacks(it.demand) {
		for _, other := range visitors {
			pin(other)
		}
	}
	return changed
}

// safeAnywhere reports whether the other items are too few, or too small, to
// spoil all of an item's options.
func (s *steering) safeAnywhere(it *item, all load) bool {
	if slices.ContainsFunc(it.watches, func(l link) bool { return !l.repulsive() }) {
		return false
	}
	// What it costs to fill each node: in items, and as a share of all that the
	// others need of a resource.
	var byCount, byShare []cost
	var enough int64
	contested := sets.New[int]()
	for _, n := range it.options {
		if !s.fits(it, n) {
			continue
		}
		row := s.free.row(n)
		items := all.count
		share := 1.0
		for _, d := range it.demand {
			slack := row[d.column] - d.amount
			others := all.total[d.column] - d.amount
			if slack < others {
				contested.Insert(d.column)
				items = min(items, slack/all.largest[d.column]+1)
				share = min(share, float64(slack)/float64(others))
			}
		}
		enough += items
		if enough >= all.count && len(it.watches) == 0 {
			return true
		}
		byCount = append(byCount, cost{n, float64(items)})
		byShare = append(byShare, cost{n, share})
	}
	const rounding = 1e-9
	return s.costToStrand(it, byCount) >= float64(all.count) ||
		s.costToStrand(it, byShare) > float64(len(contested))+rounding
}

// cost is what it takes to fill a node until an item no longer fits.
type cost struct {
	node   int
	amount float64
}

// costToStrand adds up the costs, less those of the dearest domains: each item
// that repels this one closes a whole domain for nothing.
func (s *steering) costToStrand(it *item, costs []cost) float64 {
	var total float64
	for _, c := range costs {
		total += c.amount
	}
	var seen []*topology
	for _, l := range it.watches {
		r, ok := l.constraint.(*antiAffinity)
		if !ok || slices.Contains(seen, r.topology) {
			continue
		}
		seen = append(seen, r.topology)
		byDomain := make([]float64, r.domains)
		for _, c := range costs {
			if d := r.domain[c.node]; d != noDomain {
				byDomain[d] += c.amount
			}
		}
		slices.SortFunc(byDomain, func(a, b float64) int { return cmp.Compare(b, a) })
		for _, amount := range byDomain[:min(s.rivals(it, r.topology).len(), r.domains)] {
			total -= amount
		}
	}
	return total
}
