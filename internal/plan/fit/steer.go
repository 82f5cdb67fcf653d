package fit

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"
)

// steering decides which items must be steered: sent to their planned node, and not left to the
// scheduler. If those are, every placed item finds a node as good as its planned one, wherever
// the scheduler puts the rest.
type steering struct {
	*packer
	plan    assignment
	placed  []*item
	steered []bool // by item
}

// itemsToSteer reports, for each item, whether it must be sent to the node that a plan gives it.
func (p *packer) itemsToSteer(plan assignment) []bool {
	s := &steering{packer: p, plan: plan, steered: make([]bool, len(p.items))}
	for _, it := range p.items {
		if plan[it.index] != noNode {
			s.placed = append(s.placed, it)
			s.steered[it.index] = s.schedulerMayChooseWorse(it)
		}
	}
	all := p.totalDemandOf(s.placed)
	safe := make([]bool, len(p.items))
	for _, it := range s.placed {
		safe[it.index] = !s.steered[it.index] && s.alwaysFindsRoom(it, all)
	}
	// A newly steered item has only one node left, which must then be protected too.
	for changed := true; changed; {
		changed = false
		for _, it := range s.placed {
			if safe[it.index] && !s.steered[it.index] {
				continue
			}
			if steeredMore := s.protectPlannedNode(it); steeredMore {
				changed = true
			}
		}
	}
	return s.steered
}

// schedulerMayChooseWorse reports whether the scheduler might give an item a node that it must not
// use, or one of a worse tier than the plan did.
func (s *steering) schedulerMayChooseWorse(it *item) bool {
	hasChoice := len(it.feasible) > 1
	mayHitHiddenAttachLimit := it.hasHiddenVolumes && hasChoice && s.othersMayUseUpAttachLimit(it)
	if mayHitHiddenAttachLimit {
		return true
	}
	if !it.schedulableSet.isSubsetOf(it.feasibleSet) {
		return true
	}
	plannedTier := s.forecast.tierOf(it.pendingPod, s.plan[it.index])
	return slices.ContainsFunc(it.feasible, func(n int) bool {
		return s.forecast.tierOf(it.pendingPod, n) > plannedTier
	})
}

// othersMayUseUpAttachLimit reports whether any of an item's feasible nodes cannot attach the
// volumes of all the items, for a CSI driver that this item needs.
func (s *steering) othersMayUseUpAttachLimit(it *item) bool {
	for _, need := range it.demand {
		if _, isAttachLimit := attachDriver(need.name); !isAttachLimit {
			continue
		}
		var total int64
		for _, other := range s.items {
			total += amounts(other.demand).of(need.name)
		}
		if slices.ContainsFunc(it.feasible, func(n int) bool { return s.free.row(n)[need.column] < total }) {
			return true
		}
	}
	return false
}

// protectPlannedNode steers the other items that could keep an item off its planned node, by a
// constraint or by taking its room. It reports whether it has steered any that was not before.
func (s *steering) protectPlannedNode(it *item) (steeredMore bool) {
	steer := func(other *item) {
		leftToScheduler := s.plan[other.index] != noNode && !s.steered[other.index]
		if leftToScheduler && len(other.feasible) > 1 {
			s.steered[other.index] = true
			steeredMore = true
		}
	}
	for _, d := range it.affectedBy {
		if d.countsNewPod {
			steer(d.mover)
		}
	}

	n := s.plan[it.index]
	freeAtWorst := slices.Clone(s.free.row(n))
	var mayLandHere []*item
	for _, other := range s.placed {
		if other == it {
			continue
		}
		if s.plan[other.index] == n {
			freeAtWorst.subtract(other.demand)
		} else if !s.steered[other.index] && other.schedulableSet.has(n) {
			freeAtWorst.subtract(other.demand)
			mayLandHere = append(mayLandHere, other)
		}
	}
	if freeAtWorst.lacks(it.demand) {
		for _, other := range mayLandHere {
			steer(other)
		}
	}
	return steeredMore
}

// alwaysFindsRoom reports whether the other items are too few, or too small, to fill all of an
// item's feasible nodes, wherever they land. all sums up the placed items, this one included.
func (s *steering) alwaysFindsRoom(it *item, all *totalDemand) bool {
	if slices.ContainsFunc(it.affectedBy, func(d dependency) bool { return !d.isExclusion() }) {
		return false // Affinity and spread can close any number of nodes.
	}
	// What it costs to fill each node is measured in two ways: in items, and as a share of
	// all that the others need of a resource.
	var costsInItems, costsInShares []fillCost
	var itemsToFillAll int64
	scarceColumns := sets.New[int]()
	for _, n := range it.feasible {
		if !s.fits(it, n) {
			continue
		}
		free := s.free.row(n)
		itemsToFill := all.count
		shareToFill := 1.0
		for _, need := range it.demand {
			slack := free[need.column] - need.amount
			othersNeed := all.total[need.column] - need.amount
			if slack < othersNeed {
				scarceColumns.Insert(need.column)
				itemsToFill = min(itemsToFill, slack/all.largest[need.column]+1)
				shareToFill = min(shareToFill, float64(slack)/float64(othersNeed))
			}
		}
		itemsToFillAll += itemsToFill
		if itemsToFillAll >= all.count && len(it.affectedBy) == 0 {
			return true
		}
		costsInItems = append(costsInItems, fillCost{node: n, amount: float64(itemsToFill)})
		costsInShares = append(costsInShares, fillCost{node: n, amount: shareToFill})
	}
	if s.costToCloseAllNodes(it, costsInItems) >= float64(all.count) {
		return true
	}
	// Together, the others have one whole share of each scarce resource.
	const roundingError = 1e-9
	return s.costToCloseAllNodes(it, costsInShares) > float64(len(scarceColumns))+roundingError
}

// fillCost is what it takes to fill a node until an item no longer fits.
type fillCost struct {
	node   int
	amount float64
}

// costToCloseAllNodes adds up the costs of filling an item's nodes, less those of the costliest
// domains: each item that excludes this one closes a whole domain at no cost.
func (s *steering) costToCloseAllNodes(it *item, costs []fillCost) float64 {
	var total float64
	for _, cost := range costs {
		total += cost.amount
	}
	var seen []*topology
	for _, d := range it.affectedBy {
		rule, ok := d.constraint.(*exclusion)
		if !ok || slices.Contains(seen, rule.topology) {
			continue
		}
		seen = append(seen, rule.topology)
		closedDomains := min(s.excludedItems(it, rule.topology).len(), rule.domains)
		for _, amount := range domainCostsFromHighest(costs, rule.topology)[:closedDomains] {
			total -= amount
		}
	}
	return total
}

// domainCostsFromHighest adds up the nodes' costs by domain, and sorts the sums in descending order.
func domainCostsFromHighest(costs []fillCost, t *topology) []float64 {
	sums := make([]float64, t.domains)
	for _, cost := range costs {
		if domain := t.domain[cost.node]; domain != noDomain {
			sums[domain] += cost.amount
		}
	}
	slices.SortFunc(sums, func(a, b float64) int { return cmp.Compare(b, a) })
	return sums
}
