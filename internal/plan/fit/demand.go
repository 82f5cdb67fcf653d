package fit

import (
	"cmp"
	"encoding/binary"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// Demand is what a pod will ask of the other nodes when its own is drained. It is small and never changes, so a roll
// can keep one for every VM. It holds for every model with the same Layout.
type Demand struct {
	Pod *corev1.Pod
	// Choices counts the other nodes that could take the pod if they were empty.
	Choices int
	// MustLeave is the topology key of a zone, or the like, in which an anti-affinity does not let it stay, or "".
	MustLeave string

	needs []resourceNeed
	// nodes has those nodes, and its own if that could too.
	nodes bitset
	// dependsOnPods is set if those nodes may be others once some other pod has moved.
	dependsOnPods bool
}

// DemandOf returns the demand of a running pod. r is the request for its successor.
func (f *Forecast) DemandOf(pod *corev1.Pod, r Request) Demand {
	pending := f.newPendingPod(r)
	constraints := f.constraintsBeyondNode(pending)
	pending.migrates = false // Its own node counts too, so that like pods on different nodes get the same set.
	d := Demand{Pod: pod, needs: pending.needs, nodes: newBitset(len(f.states)), dependsOnPods: len(constraints) > 0}
	if rule, ok := firstViolated(constraints, f.model.nodeNamed(pod.Spec.NodeName)).(*exclusion); ok {
		d.MustLeave = rule.key
	}
	for n := range f.states {
		if !f.suits(pending, n) || f.model.allocatable.row(n).lacks(pending.needs) {
			continue
		}
		if firstViolated(constraints, n) != nil {
			continue
		}
		d.nodes.set(n)
		if n != pending.originNode {
			d.Choices++
		}
	}
	return d
}

// constraintsBeyondNode returns those of a pod's constraints that can keep it off a node even when that is empty.
func (f *Forecast) constraintsBeyondNode(pending *pendingPod) []constraint {
	constraints := f.affinityConstraints(pending, assumptions{})
	if !f.model.pods.anyTermSpansNodes {
		return constraints
	}
	own := f.antiAffinityConstraints(pending, assumptions{})
	others := f.othersAntiAffinityConstraints(pending, nil, assumptions{})
	for _, c := range slices.Concat(own, others) {
		if rule, ok := c.(*exclusion); ok && spansNodes(rule.key) {
			constraints = append(constraints, c)
		}
	}
	return constraints
}

// spansNodes reports whether the domains of a topology key may have several nodes each, as zones do.
func spansNodes(topologyKey string) bool { return topologyKey != corev1.LabelHostname }

func (d Demand) memory() int64 { return amounts(d.needs).of(corev1.ResourceMemory) }

func totalMemory(demands []Demand) int64 {
	var memory int64
	for _, d := range demands {
		memory += d.memory()
	}
	return memory
}

// NodeDemand is the demand of all the pods that will leave one node.
type NodeDemand struct {
	node int
	// room is what the node has free once they have left.
	room resourceRow
	// groups have the fewest choices first.
	groups []demandGroup
	// memoryLeavingZone is that of the pods which have to leave its zone.
	memoryLeavingZone int64
}

// demandGroup is the pods of one node that can use the same nodes.
type demandGroup struct {
	// pool names that set of nodes.
	pool string
	// demands have the largest first, and total adds them up.
	demands []Demand
	total   []resourceNeed
	// spareMemory is that of as many more pods like the largest as their node has room for.
	spareMemory int64
}

// NodeDemandOf groups the demands of a node's pods. A pod that no other node could take counts as staying.
func (f *Forecast) NodeDemandOf(node string, demands []Demand) *NodeDemand {
	n := f.model.nodeNamed(node)
	result := &NodeDemand{node: n, room: slices.Clone(f.free.row(n))}
	leaving := cluster.Filter(demands, func(d Demand) bool { return d.Choices > 0 })
	slices.SortStableFunc(leaving, func(a, b Demand) int {
		return cmp.Or(cmp.Compare(a.Choices, b.Choices), slices.Compare(a.nodes, b.nodes),
			cmp.Compare(b.memory(), a.memory()))
	})
	first := 0
	for i, d := range leaving {
		result.room.add(d.needs)
		if d.MustLeave != "" {
			result.memoryLeavingZone += d.memory()
		}
		endsGroup := i+1 == len(leaving) || !slices.Equal(d.nodes, leaving[i+1].nodes)
		if endsGroup {
			result.groups = append(result.groups, f.newDemandGroup(n, leaving[first:i+1]))
			first = i + 1
		}
	}
	return result
}

// newDemandGroup adds up the demands of some pods on node n, which can all use the same nodes.
func (f *Forecast) newDemandGroup(n int, demands []Demand) demandGroup {
	m := f.model
	var pool []byte
	for _, word := range demands[0].nodes {
		pool = binary.BigEndian.AppendUint64(pool, word)
	}
	// A node that its own pods could not come back to adds nothing to their pool when it is emptied, so they need room
	// of their own. A large pool gets its room from its other nodes, as those are emptied, and a zone gets it from the
	// pods that have to leave it in turn.
	const largePool = 8
	isRefilled := demands[0].Choices >= largePool || demands[0].MustLeave != ""
	if !demands[0].nodes.has(n) && !isRefilled {
		pool = append(pool, m.nodes[n].Name...)
	}
	var total amounts
	for _, d := range demands {
		for _, need := range d.needs {
			total = total.plus(need.name, need.amount)
		}
	}
	for i := range total {
		total[i].column = m.columns[total[i].name]
	}
	largest := demands[0]
	copies := int64(unlimited)
	for _, need := range largest.needs {
		copies = min(copies, max(f.free.row(n)[need.column], 0)/need.amount)
	}
	return demandGroup{pool: string(pool), demands: demands, total: total, spareMemory: copies * largest.memory()}
}

// MemoryShortage is how much memory some pods need, and how much is free on all the nodes that they can use.
type MemoryShortage struct{ Needed, Free int64 }

// ShortageUntilBack reports whether some of a node's pods need more memory than their other nodes have free, until
// some nodes that are out come back. It only adds up, so the pods may not fit even if it finds no shortage.
func (f *Forecast) ShortageUntilBack(node *NodeDemand, out []string) (MemoryShortage, bool) {
	returning := f.model.nodesNamed(out)
	for _, group := range node.groups {
		pool := group.demands[0].nodes
		shortage := MemoryShortage{Needed: node.memoryConfinedTo(pool)}
		var comesBack int64
		for _, n := range pool.list() {
			free := max(f.free.row(n)[columnMemory], 0)
			if !f.states[n].inMaintenance && n != node.node {
				shortage.Free += free
			} else if slices.Contains(returning, n) {
				comesBack += free
			}
		}
		if shortage.Free < shortage.Needed && shortage.Needed <= shortage.Free+comesBack {
			return shortage, true
		}
	}
	return MemoryShortage{}, false
}

// memoryConfinedTo adds up the memory of the pods that certainly can use no node outside a pool.
func (d *NodeDemand) memoryConfinedTo(pool bitset) int64 {
	var memory int64
	for _, group := range d.groups {
		for _, demand := range group.demands {
			if !demand.dependsOnPods && demand.nodes.isSubsetOf(pool) {
				memory += demand.memory()
			}
		}
	}
	return memory
}

// Layout is what a Demand depends on, apart from its pod: the nodes, their labels, and the kinds of resource.
type Layout struct {
	nodes   []*corev1.Node
	columns map[corev1.ResourceName]int
}

// Layout returns that of the model.
func (m *Model) Layout() Layout { return Layout{nodes: m.nodes, columns: m.columns} }

// Equal reports whether the demands that were made with one layout hold with the other.
func (l Layout) Equal(other Layout) bool {
	sameNode := func(a, b *corev1.Node) bool {
		if a == b {
			return true
		}
		return a.Name == b.Name && maps.Equal(a.Labels, b.Labels)
	}
	return maps.Equal(l.columns, other.columns) && slices.EqualFunc(l.nodes, other.nodes, sameNode)
}
