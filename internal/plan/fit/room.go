package fit

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// RoomEffort bounds a search for room, in the same unit as searchEffort.
type RoomEffort int

const (
	// ThoroughSearch is for moves that are to be made.
	ThoroughSearch RoomEffort = 2_000_000
	// BriefSearch is for telling whether there are any.
	BriefSearch RoomEffort = ThoroughSearch / 10
)

// RoomRequest is a request of a drain in which some pods have found no node.
type RoomRequest struct {
	Request
	// Node is the one that it has found, or "". A request that has found one must find one again.
	Node string
}

// Movable returns the request by which a running launcher would migrate. It reports false for one that must stay.
type Movable func(launcher *corev1.Pod) (Request, bool)

// Room is a way to fit more of a drain's pods, by migrating others first.
type Room struct {
	// Moves are in an order in which each fits once the source pods of the earlier ones have ended.
	Moves []RoomMove
	// Targets has the node of each request after the moves, or "". It is nil if no more of them fit than before.
	Targets []string
	// CutShort is set if the search gave up, so that fewer moves might do, or more requests might be helped.
	CutShort bool
}

// HelpsAll reports whether every request has a node after the moves.
func (r Room) HelpsAll() bool { return r.Targets != nil && !slices.Contains(r.Targets, "") }

// RoomMove is the migration of a launcher that is in the way.
type RoomMove struct {
	Launcher *corev1.Pod
	Target   string
}

// MayGainFromRoom reports whether a request has no node, and nothing but more room is likely to give it one.
func (p Placement) MayGainFromRoom() bool {
	return p.Node == "" && (p.Uncertain == "" || p.Uncertain == searchGaveUp)
}

// LacksOnlyRoom reports whether some node would take a request if it had no VMs. It leaves the forecast as it is.
func (f *Forecast) LacksOnlyRoom(r Request) bool {
	pod := f.newRoomPod(r)
	return slices.ContainsFunc(pod.nodes, func(n int) bool {
		room := slices.Clone(f.free.row(n))
		for _, launcher := range f.launchersOn(n) {
			room.add(launcher.needs)
		}
		return !room.lacks(pod.needs)
	})
}

// MakeRoom finds the fewest migrations after which all the requests fit. Each launcher moves at most once, and only
// for the room that it takes. If no moves help all the requests, it helps those that it can, from the highest rank.
// It leaves the forecast as it is.
func (f *Forecast) MakeRoom(requests []RoomRequest, movable Movable, effort RoomEffort) Room {
	occupants := newOccupants(f, movable)
	var placed, unplaced []*roomPod
	for i, r := range requests {
		pod := f.newRoomPod(r.Request)
		pod.index = i
		if r.Node == "" {
			unplaced = append(unplaced, pod)
			continue
		}
		// An affinity to another of the requests may be all that admits it there.
		if n := f.model.nodeNamed(r.Node); !slices.Contains(pod.nodes, n) {
			pod.nodes = append(pod.nodes, n)
		}
		placed = append(placed, pod)
	}

	best, cutShort := newRoomSearch(occupants, slices.Concat(placed, unplaced)).fewestMoves(int(effort))
	if best != nil || len(unplaced) == 1 {
		return f.roomOf(best, len(requests), cutShort)
	}
	slices.SortStableFunc(unplaced, func(a, b *roomPod) int {
		return cmp.Or(cmp.Compare(b.Rank, a.Rank), cmp.Compare(a.memory, b.memory))
	})
	for _, pod := range unplaced {
		oneMore := append(slices.Clip(placed), pod)
		found, gaveUp := newRoomSearch(occupants, oneMore).fewestMoves(int(effort) / len(unplaced))
		cutShort = cutShort || gaveUp
		if found != nil {
			best = found
			placed = oneMore
		}
	}
	return f.roomOf(best, len(requests), cutShort)
}

// roomOf names the pods and the nodes of a solution, which may be nil.
func (f *Forecast) roomOf(solution *roomSolution, requests int, cutShort bool) Room {
	room := Room{CutShort: cutShort}
	if solution == nil {
		return room
	}
	for _, move := range solution.moves {
		room.Moves = append(room.Moves, RoomMove{Launcher: move.SourcePod, Target: f.model.nodes[move.target].Name})
	}
	room.Targets = make([]string, requests)
	for _, placed := range solution.placed {
		room.Targets[placed.index] = f.model.nodes[placed.target].Name
	}
	return room
}

// TryOn reports whether one node would take a request as things stand, and if so adds it to the forecast.
func (f *Forecast) TryOn(r Request, node string) bool {
	n := f.model.nodeNamed(node)
	return n != noNode && f.commitIfFits(f.newPendingPod(r), n)
}

// commitIfFits is TryOn for a pod that has been looked up.
func (f *Forecast) commitIfFits(pending *pendingPod, n int) bool {
	if !f.suits(pending, n) || f.free.row(n).lacks(pending.needs) {
		return false
	}
	if firstViolated(f.constraintsOf(pending, nil, assumptions{}), n) != nil {
		return false
	}
	f.commit(pending, n)
	return true
}

// roomPod is a pending pod in a search for room: one of the drain's, or the successor of one that is in their way.
type roomPod struct {
	*pendingPod
	// index is that of its request, if it is the drain's.
	index int
	// nodes are those that would take it but for room.
	nodes       []int
	constraints []constraint
	// unconstrained is set if no other pod keeps it off any node.
	unconstrained bool
	apart         cache[*roomPod, []*topology]
}

func (f *Forecast) newRoomPod(r Request) *roomPod {
	pending := f.newPendingPod(r)
	pod := &roomPod{
		pendingPod:    pending,
		constraints:   f.constraintsOf(pending, nil, assumptions{}),
		unconstrained: true,
		apart:         cache[*roomPod, []*topology]{},
	}
	for n := range f.states {
		if firstViolated(pod.constraints, n) != nil {
			pod.unconstrained = pod.unconstrained && n == pending.originNode
			continue
		}
		if f.suits(pending, n) && !f.model.allocatable.row(n).lacks(pending.needs) {
			pod.nodes = append(pod.nodes, n)
		}
	}
	return pod
}

// interchangeableWith reports whether two pods could swap nodes in any solution.
func (p *roomPod) interchangeableWith(other *roomPod) bool {
	if !p.unconstrained || !other.unconstrained {
		return false
	}
	return slices.Equal(p.needs, other.needs) && slices.Equal(p.nodes, other.nodes)
}

// apartIn returns the topologies in which an anti-affinity or a host port keeps two pods out of one domain.
func (p *roomPod) apartIn(other *roomPod) []*topology {
	if p.unconstrained || other.unconstrained {
		return nil
	}
	return p.apart.get(other, func() []*topology { return append(p.excludesIn(other), other.excludesIn(p)...) })
}

// excludesIn is apartIn by the rules of one of the two pods.
func (p *roomPod) excludesIn(other *roomPod) []*topology {
	var topologies []*topology
	for _, c := range p.constraints {
		if rule, isExclusion := c.(*exclusion); isExclusion && rule.concerns(&other.placedPod) {
			topologies = append(topologies, rule.topology)
		}
	}
	return topologies
}
