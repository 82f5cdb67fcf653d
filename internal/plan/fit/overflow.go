package fit

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// Overflow returns the pods of a roll's later nodes for which room has to be kept elsewhere, since the nodes that are
// being emptied now could not take them. Those with the fewest choices come first.
//
// Of the nodes whose pods share a pool, only one has to find room in it: the next can use the one just emptied. So it
// returns, for each pool, the pods of the node that the pool can spare least, and the largest pod of any node. It
// leaves out a zone in which a later node will make the room.
func Overflow(emptied, later []*NodeDemand) []Demand {
	var pools []*poolOverflow
	byName := map[string]*poolOverflow{}
	room := make([]resourceRow, len(emptied))
	for _, node := range later {
		if len(node.groups) == 0 {
			continue
		}
		clear(room)
		for _, group := range node.groups {
			left := group.leftOver(emptied, room)
			if len(left) == 0 {
				continue
			}
			if byName[group.pool] == nil {
				byName[group.pool] = &poolOverflow{}
				pools = append(pools, byName[group.pool])
			}
			byName[group.pool].consider(left, group.spareMemory)
		}
	}

	var demands []Demand
	for _, pool := range pools {
		if slices.ContainsFunc(later, pool.getsRoomFrom) {
			continue
		}
		demands = append(demands, pool.most...)
		if pool.largest.memory() > pool.most[0].memory() {
			demands = append(demands, pool.largest)
		}
	}
	slices.SortStableFunc(demands, func(a, b Demand) int { return cmp.Compare(a.Choices, b.Choices) })
	return demands
}

// leftOver puts as many of a group's pods as it can on the emptied nodes, and returns the others. room has what is
// free on each of those nodes, or nil while nothing has been put there. It is reduced.
func (g demandGroup) leftOver(emptied []*NodeDemand, room []resourceRow) []Demand {
	left := g.demands
	for i, e := range emptied {
		if !g.demands[0].nodes.has(e.node) {
			continue
		}
		if room[i] == nil {
			room[i] = slices.Clone(e.room)
		}
		noneHasGone := len(left) == len(g.demands)
		if noneHasGone && !room[i].lacks(g.total) {
			room[i].subtract(g.total)
			return nil
		}
		var stillLeft []Demand
		for _, d := range left {
			if room[i].lacks(d.needs) {
				stillLeft = append(stillLeft, d)
			} else {
				room[i].subtract(d.needs)
			}
		}
		left = stillLeft
	}
	return left
}

// poolOverflow is the most that any one node asks of a pool.
type poolOverflow struct {
	// most are the pods of the node whose drain takes the most memory from the pool, which is mostMemory. That counts
	// the node's spare room too, since the pods that have moved there by then must leave as well.
	most       []Demand
	mostMemory int64
	// largest is the largest pod of any node.
	largest Demand
}

// consider takes in what one node asks of the pool. The largest pod is the first.
func (p *poolOverflow) consider(demands []Demand, spareMemory int64) {
	memory := spareMemory + totalMemory(demands)
	if p.most == nil || memory > p.mostMemory {
		p.most = demands
		p.mostMemory = memory
	}
	if demands[0].memory() > p.largest.memory() {
		p.largest = demands[0]
	}
}

// getsRoomFrom reports whether a node's drain will make the room that the pool's pods need. That is so if they have to
// leave their zone, and the node is in the pool and has as much to send out of its own.
func (p *poolOverflow) getsRoomFrom(node *NodeDemand) bool {
	first := p.most[0]
	if first.MustLeave == "" || !first.nodes.has(node.node) {
		return false
	}
	return node.memoryLeavingZone >= totalMemory(p.most)
}

// Targets returns a node for each request, or "", and leaves the forecast as it is. No verdict rests on it, so unlike
// Place it searches only briefly, and explains nothing.
func (f *Forecast) Targets(requests []Request) []string { return f.targets(f.newPendingPods(requests)) }

// targets is Targets for pods that have been looked up.
func (f *Forecast) targets(batch []*pendingPod) []string {
	p := f.newPacker(batch, assumptions{})
	p.effort = searchEffort / 100
	plan, _ := p.pack()
	targets := make([]string, len(batch))
	for i, n := range plan {
		if n != noNode {
			targets[i] = f.model.nodes[n].Name
		}
	}
	return targets
}

// WithRestored returns an independent copy in which some nodes are back in service.
func (f *Forecast) WithRestored(names []string) *Forecast {
	restored := f.Fork()
	restored.states = slices.Clone(f.states)
	for _, n := range f.model.nodesNamed(names) {
		restored.states[n] = nodeState{ready: true, restored: true}
	}
	return restored
}

// ApartBeyondNode returns the pods that a required anti-affinity, of either side, keeps out of a pod's zone or of
// another domain that is larger than a node.
func (m *Model) ApartBeyondNode(pod *corev1.Pod) []*corev1.Pod {
	placed := m.findPlaced(pod)
	if placed == nil || !m.pods.anyTermSpansNodes {
		return nil
	}
	var ids [][]int
	for _, term := range placed.antiAffinity {
		if spansNodes(term.topologyKey) {
			ids = append(ids, m.pods.selectedBy(term))
		}
	}
	for key, excluders := range m.excludersOf(pod) {
		if spansNodes(key) {
			ids = append(ids, excluders)
		}
	}
	return m.snapshot.Pods.At(cluster.SortedUnion(ids...))
}
