package fit

import (
	"math"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// totalDemand sums up what a set of items asks for.
type totalDemand struct {
	count                    int64   // of items
	total, smallest, largest []int64 // by resource column
}

// totalDemandOf returns, for each resource, the sum, the least and the most that some items ask for.
func (p *packer) totalDemandOf(items []*item) *totalDemand {
	d := newTotalDemand(p.free.width)
	row := make(resourceRow, p.free.width)
	for _, it := range items {
		d.add(it.demand, row)
	}
	return d
}

// newTotalDemand returns the demand of no item.
func newTotalDemand(width int) *totalDemand {
	return &totalDemand{
		total:    make([]int64, width),
		smallest: slices.Repeat([]int64{math.MaxInt64}, width),
		largest:  make([]int64, width),
	}
}

// add counts one more item. It overwrites scratch, which spares an allocation for each.
func (d *totalDemand) add(needs []resourceNeed, scratch resourceRow) {
	clear(scratch)
	scratch.add(needs)
	d.count++
	for column, amount := range scratch {
		d.total[column] += amount
		d.smallest[column] = min(d.smallest[column], amount)
		d.largest[column] = max(d.largest[column], amount)
	}
}

// exceeds reports whether the items are more than some nodes can hold, by count or by
// amount. A node that cannot take even the smallest item holds nothing.
func (d *totalDemand) exceeds(free resourceTable, nodes []int) bool {
	var slots int64
	usable := make([]int64, free.width)
	for _, n := range nodes {
		row := free.row(n)
		mostItems := d.count
		for column, smallest := range d.smallest {
			if smallest > 0 && row[column] < smallest*mostItems {
				mostItems = max(row[column], 0) / smallest
			}
		}
		slots += mostItems
		for column, amount := range row {
			usable[column] += min(max(amount, 0), mostItems*d.largest[column])
		}
	}
	for column, total := range d.total {
		if total > usable[column] {
			return true
		}
	}
	return slots < d.count
}

// cannotAllFit tries to prove, without a search, that not all items can be placed. It looks at
// the sets that tend to be the trouble: those confined to the same nodes, the largest, and those
// that exclude each other. False means only that it has found no proof.
func (p *packer) cannotAllFit(items []*item) bool {
	// Taking every source pod away beforehand can only add room.
	free := p.free.clone()
	for _, it := range items {
		if source := it.freedSource; source != nil {
			free.row(source.node).add(source.needs)
		}
	}
	for i, it := range items {
		if len(it.affectedBy) > 0 && p.hasTooFewDomains(it, items[i+1:]) {
			return true
		}
		if slices.ContainsFunc(items[:i], it.interchangeableWith) {
			continue // The sets below have been checked already.
		}
		confined := cluster.Filter(items, func(other *item) bool {
			return other.feasibleSet.isSubsetOf(it.feasibleSet)
		})
		if p.totalDemandOf(confined).exceeds(free, it.feasible) {
			return true
		}
		atLeastAsLarge := slices.DeleteFunc(confined, func(other *item) bool { return other.memory < it.memory })
		if p.totalDemandOf(atLeastAsLarge).exceeds(free, it.feasible) {
			return true
		}
	}
	return false
}

// hasTooFewDomains reports whether an item belongs to a group whose members all exclude
// each other, and that has more members than topology domains to put them in.
func (p *packer) hasTooFewDomains(first *item, later []*item) bool {
	for _, c := range first.constraints {
		rule, ok := c.(*exclusion)
		if !ok {
			continue
		}
		group := p.mutuallyExclusiveGroup(first, later, rule.topology)
		domains := sets.New[int]()
		for _, n := range feasibleForAny(group, len(rule.domain)) {
			domains.Insert(rule.domain[n])
		}
		// A node outside the topology can take any number of them.
		if !domains.Has(noDomain) && len(group) > len(domains) {
			return true
		}
	}
	return false
}

// mutuallyExclusiveGroup starts with one item, and adds each later one that can share a domain with no member so far.
func (p *packer) mutuallyExclusiveGroup(first *item, later []*item, t *topology) []*item {
	group := []*item{first}
	for _, it := range later {
		excluded := p.excludedItems(it, t)
		canShareDomain := func(member *item) bool { return !excluded.has(member.index) }
		if !slices.ContainsFunc(group, canShareDomain) {
			group = append(group, it)
		}
	}
	return group
}

// excludedItems returns the indexes of the items that cannot share a domain of a topology with one.
func (p *packer) excludedItems(it *item, t *topology) bitset {
	excluded := newBitset(len(p.items))
	for _, d := range it.affectedBy {
		rule, ok := d.constraint.(*exclusion)
		if !ok {
			continue
		}
		if d.countsNewPod && rule.topology == t {
			excluded.set(d.mover.index)
		}
	}
	return excluded
}

// feasibleForAny returns the nodes that are feasible for at least one of some items.
func feasibleForAny(items []*item, nodeCount int) []int {
	var nodes []int
	for n := range nodeCount {
		if slices.ContainsFunc(items, func(it *item) bool { return it.feasibleSet.has(n) }) {
			nodes = append(nodes, n)
		}
	}
	return nodes
}
