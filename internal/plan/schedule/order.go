package schedule

import (
	"cmp"
	"maps"
	"slices"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
)

// progress says how far into maintenance a pending node is already, furthest first.
type progress int

const (
	// progressDrained is a node that a drain has emptied. It may be in the middle of a reboot.
	progressDrained progress = iota
	// progressBegunByRoll is a node at which an earlier run of the roll stopped.
	progressBegunByRoll
	// progressBegunByHand is a node whose drain was begun outside the roll.
	progressBegunByHand
	progressNone
)

// progressOf says how far into maintenance a node is. position is its place in the order of an earlier run, or 0:
// a node that then waited for another's storage must do so again.
func (r *Roll) progressOf(s *cluster.Snapshot, name string) (p progress, position int) {
	node := s.Node(name)
	if node == nil || node.Annotations[undo.Annotation] == "" {
		return progressNone, 0
	}
	p = progressBegunByHand
	if place := undo.PlaceIn(node, r.ID); place != nil {
		p = progressBegunByRoll
		position = place.Position
	}
	record, _ := undo.ReadNode(node)
	drained := record != nil && record.Drained
	if drained && undo.InMaintenance(s, node) {
		p = progressDrained
	}
	return p, position
}

// candidate is a pending node, with all that decides its place in the queue.
type candidate struct {
	name string
	// named is its index among the pending nodes.
	named int
	// deferred is its index among the deferred nodes, or -1.
	deferred int
	progress progress
	position int
	// urgency is 0 unless the node is urgent. The highest goes first.
	urgency int
	load    plan.Load
	// turn is the share of its zone that will be done halfway through its own maintenance. It is 0 unless zones go
	// in turn.
	turn float64
}

// queue returns the pending nodes in the order in which they are looked at.
func (r *Roll) queue(p *plan.Planner) []string {
	candidates := make([]candidate, len(r.pending))
	for i, name := range r.pending {
		c := candidate{name: name, named: i, deferred: slices.Index(r.deferred, name), load: p.LoadOf(name)}
		if at := slices.Index(r.urgent, name); at >= 0 {
			c.urgency = len(r.urgent) - at
		}
		c.progress, c.position = r.progressOf(p.Snapshot(), name)
		candidates[i] = c
	}
	slowestFirst := r.takesSlowestFirst(p.Snapshot())
	slices.SortFunc(candidates, func(a, b candidate) int {
		return cmp.Or(r.compare(a, b, slowestFirst), cmp.Compare(a.named, b.named))
	})
	if key := r.demands.ZoneKey(); key != "" && !r.InOrder {
		r.takeZonesInTurn(candidates, p.Snapshot(), key)
	}
	names := make([]string, len(candidates))
	for i, c := range candidates {
		names[i] = c.name
	}
	return names
}

// takeZonesInTurn reorders some sorted candidates so that the roll gets through all zones at the same pace. key is the
// label of the zones.
//
// Where VMs have to leave their zone, only the drain of a zone's own nodes makes room in it. By load alone, the zone
// that receives VMs would go last, and its VMs would then find the others full.
func (r *Roll) takeZonesInTurn(candidates []candidate, s *cluster.Snapshot, key string) {
	zoneOf := func(name string) string {
		if node := s.Node(name); node != nil {
			return node.Labels[key]
		}
		return ""
	}
	taken := map[string]float64{}
	for _, name := range slices.Concat(r.finished, r.failed, outageNames(r.out)) {
		taken[zoneOf(name)]++
	}
	size := maps.Clone(taken)
	for _, c := range candidates {
		size[zoneOf(c.name)]++
	}
	for i, c := range candidates {
		zone := zoneOf(c.name)
		candidates[i].turn = (taken[zone] + 0.5) / size[zone]
		taken[zone]++
	}
	slices.SortStableFunc(candidates, func(a, b candidate) int {
		return cmp.Or(compareStates(a, b), cmp.Compare(a.turn, b.turn))
	})
}

// takesSlowestFirst reports whether a wide roll should now take the longest drains first, so that its last nodes end
// together. Until a node is finished, the emptiest go first, since their VMs move twice. They do so up to the last
// round if the slow ones can move their VMs ahead meanwhile.
func (r *Roll) takesSlowestFirst(s *cluster.Snapshot) bool {
	if r.Width == 1 || len(r.finished) == 0 {
		return false
	}
	return len(r.pending) <= r.Width || !s.SupportsMigrationTarget()
}

// compareStates puts the nodes that are deferred last. First come those that are in maintenance already, and then
// the urgent ones.
func compareStates(a, b candidate) int {
	return cmp.Or(
		cmp.Compare(a.deferred, b.deferred),
		cmp.Compare(a.progress, b.progress),
		cmp.Compare(a.position, b.position),
		cmp.Compare(b.urgency, a.urgency),
	)
}

// compare orders pending nodes by their states and then, unless the roll keeps its order, by their load.
func (r *Roll) compare(a, b candidate, slowestFirst bool) int {
	byState := compareStates(a, b)
	if byState != 0 || r.InOrder {
		return byState
	}
	if slowestFirst {
		return cmp.Or(cmp.Compare(b.load.Seconds, a.load.Seconds), cmp.Compare(a.name, b.name))
	}
	return cmp.Or(
		cmp.Compare(a.load.VMs, b.load.VMs),
		cmp.Compare(a.load.MemoryBytes, b.load.MemoryBytes),
		cmp.Compare(a.name, b.name),
	)
}

// preferredTargets returns groups of nodes for VMs to go to, the best first. queue has the nodes that are to come, of
// which the width has free places for some now.
//
// Best is a node that the roll will not touch again. Worst is the next in the queue, which a VM that is migrating
// there would hold up.
func (r *Roll) preferredTargets(s *cluster.Snapshot, queue []string, freePlaces int) [][]string {
	split := min(max(freePlaces, 0), len(queue))
	next := queue[:split]
	later := queue[split:]
	firstWithSlack := r.nodesWithoutSlack(len(later))
	groups := [][]string{r.nodesInService(s), later[firstWithSlack:], later[:firstWithSlack]}
	for _, name := range slices.Backward(next) {
		groups = append(groups, []string{name})
	}
	return groups
}

// nodesWithoutSlack returns how many of some nodes to come, from the first on, would delay the end of the roll if they
// had more VMs to move. The others have time to move theirs ahead. Until a node is finished, that is as many as the
// last round has nodes, since those have to wait for them. After that, it is those that are next in line.
func (r *Roll) nodesWithoutSlack(nodes int) int {
	inLastRound := nodes % r.Width
	if len(r.finished) == 0 && inLastRound > 0 {
		return inLastRound
	}
	return min(r.Width, nodes)
}
