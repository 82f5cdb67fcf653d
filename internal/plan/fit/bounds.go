package fit

import (
	"math"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// load sums up a set of items.
type load struct {
	count                    int64
	total, smallest, largest []int64 // by column
}

func (p *problem) loadOf(items []*item) load {
	width := p.free.width
	l := load{
		count:    int64(len(items)),
		total:    make([]int64, width),
		smallest: slices.Repeat([]int64{math.MaxInt64}, width),
		largest:  make([]int64, width),
	}
	row := make(resourceRow, width)
	for _, it := range items {
		clear(row)
		row.give(it.demand)
		for column, amount := range row {
			l.total[column] += amount
			l.smallest[column] = min(l.smallest[column], amount)
			l.largest[column] = max(l.largest[column], amount)
		}
	}
	return l
}

// exceeds reports whether a load is more than some nodes can hold, by count or by
// amount. A node that cannot take even the smallest item holds nothing.
func (l load) exceeds(room resourceTable, nodes []int) bool {
	slots := int64(0)
	usable := make([]int64, room.width)
	for _, n := range nodes {
		row := room.row(n)
		holds := l.count
		for column, smallest := range l.smallest {
			if smallest > 0 && row[column] < smallest*holds {
				holds = max(row[column], 0) / smallest
			}
		}
		slots += holds
		for column, free := range row {
			usable[column] += min(max(free, 0), holds*l.largest[column])
		}
	}
	for column, total := range l.total {
		if total > usable[column] {
			return true
		}
	}
	return slots < l.count
}

// overfull proves, without a search, that not all items can be placed. It looks at
// the sets that tend to be the trouble: those confined to the same nodes, the
// largest, and those that repel each other.
func (p *problem) overfull(items []*item) bool {
	// Counting every departure beforehand can only add room.
	room := p.free.clone()
	for _, it := range items {
		if r := it.departure; r != nil {
			room.row(r.node).give(r.needs)
		}
	}
	for i, it := range items {
		if len(it.watches) > 0 && p.outnumbered(it, items[i+1:]) {
			return true
		}
		if slices.ContainsFunc(items[:i], it.interchangeable) {
			continue
		}
		confined := cluster.Filter(items, func(other *item) bool { return other.optionSet.within(it.optionSet) })
		if p.loadOf(confined).exceeds(room, it.options) {
			return true
		}
		large := slices.DeleteFunc(confined, func(other *item) bool { return other.memory < it.memory })
		if p.loadOf(large).exceeds(room, it.options) {
			return true
		}
	}
	return false
}

// outnumbered reports whether an item belongs to a group whose members all repel
// each other, and that has more members than domains to put them in.
func (p *problem) outnumbered(first *item, later []*item) bool {
	for _, c := range first.constraints {
		r, ok := c.(*antiAffinity)
		if !ok {
			continue
		}
		group := []*item{first}
		for _, it := range later {
			if rivals := p.rivals(it, r.topology); !slices.ContainsFunc(group, func(member *item) bool {
				return !rivals.has(member.index)
			}) {
				group = append(group, it)
			}
		}
		domains := sets.New[int]()
		for _, n := range optionsOfAny(group, len(r.domain)) {
			domains.Insert(r.domain[n])
		}
		if !domains.Has(noDomain) && len(group) > len(domains) {
			return true
		}
	}
	return false
}

// rivals returns the indexes of the items that cannot share a domain with one.
func (p *problem) rivals(it *item, t *topology) bitset {
	rivals := newBitset(len(p.items))
	for _, l := range it.watches {
		if r, ok := l.constraint.(*antiAffinity); ok && l.arrives && r.topology == t {
			rivals.set(l.mover.index)
		}
	}
	return rivals
}

func optionsOfAny(items []*item, nodes int) []int {
	var options []int
	for n := range nodes {
		if slices.ContainsFunc(items, func(it *item) bool { return it.optionSet.has(n) }) {
			options = append(options, n)
		}
	}
	return options
}
