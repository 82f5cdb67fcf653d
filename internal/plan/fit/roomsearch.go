package fit

import (
	"cmp"
	"slices"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// roomSearch is a depth-first search for moves after which some pods all fit.
//
// It gives each pod a node even if that has no room for it, and then moves occupants off that node until it has. An
// occupant's own target may need the same in turn. So it tries only moves that something calls for, and still misses
// no solution: any that extends the present one has to move another occupant off a node that is overfull.
type roomSearch struct {
	*occupants
	// wanted are the pods to place, the hardest first.
	wanted []*roomPod
	// ruledOut and remaining are as in search.
	ruledOut  [][]int
	remaining []*totalDemand
	nodes     []int

	// mostMoves is the limit of the present run, and reachedLimit is set once that has made it pass anything over.
	mostMoves    int
	reachedLimit bool
	// directOnly keeps a run to moves that need no other move, which is far quicker.
	directOnly bool
	effortLeft int

	// free is what the nodes have left after the moves and the placed pods. It may be below zero.
	free          resourceTable
	moves, placed []roomStep
	solution      *roomSolution
}

// roomStep is a pod with the node that it goes to.
type roomStep struct {
	*roomPod
	target int
}

// roomSolution has the moves in a workable order, and then the wanted pods in the order of their requests.
type roomSolution struct{ moves, placed []roomStep }

// roomChoice is a node for a pod, and the fewest further moves that it would take.
type roomChoice struct {
	candidate
	moves int
}

func newRoomSearch(all *occupants, wanted []*roomPod) *roomSearch {
	f := all.forecast
	s := &roomSearch{occupants: all, wanted: slices.Clone(wanted), free: f.free.clone()}
	slices.SortStableFunc(s.wanted, func(a, b *roomPod) int {
		return cmp.Or(cmp.Compare(b.memory, a.memory), cmp.Compare(len(a.nodes), len(b.nodes)))
	})
	usable := newBitset(len(f.states))
	scratch := make(resourceRow, s.free.width)
	for depth, pod := range s.wanted {
		if twin := slices.IndexFunc(s.wanted[:depth], pod.interchangeableWith); twin >= 0 {
			s.ruledOut = append(s.ruledOut, s.ruledOut[twin])
		} else {
			s.ruledOut = append(s.ruledOut, make([]int, len(f.states)))
		}
		for _, n := range pod.nodes {
			usable.set(n)
		}
		rest := newTotalDemand(s.free.width)
		for _, later := range s.wanted[depth:] {
			rest.add(later.needs, scratch)
		}
		s.remaining = append(s.remaining, rest)
	}
	s.nodes = usable.list()
	return s
}

// fewestMoves returns the solution with the fewest moves that some effort finds, or nil. Unless cutShort is set, there
// is none with fewer. It does not set out to do with none, which is what Place has tried.
func (s *roomSearch) fewestMoves(effort int) (best *roomSolution, cutShort bool) {
	if s.exceedsAllRoom() {
		return nil, false
	}
	// A quick solution comes first, so that there is one to offer if the thorough search gives up.
	s.effortLeft = effort / 4
	s.directOnly = true
	for limit := unlimited; limit >= 1 && s.run(limit); limit = len(best.moves) - 1 {
		best = s.solution
	}
	s.effortLeft = effort - effort/4
	s.directOnly = false
	for limit := 1; best == nil || limit < len(best.moves); limit++ {
		found := s.run(limit)
		switch {
		case found:
			return s.solution, false
		case s.effortLeft <= 0:
			return best, true
		case !s.reachedLimit:
			return best, false
		}
	}
	return best, false
}

// exceedsAllRoom reports whether the pods need more of a resource than is free on all the nodes in service. Moves only
// gather room.
func (s *roomSearch) exceedsAllRoom() bool {
	for column, needed := range s.remaining[0].total {
		for n, state := range s.forecast.states {
			if state.inService() {
				needed -= max(s.free.row(n)[column], 0)
			}
		}
		if needed > 0 {
			return true
		}
	}
	return false
}

// run reports whether it has found a solution with at most some moves.
func (s *roomSearch) run(mostMoves int) bool {
	s.mostMoves = mostMoves
	s.reachedLimit = false
	return s.solve()
}

// solve extends the present moves and placements to a solution, and reports whether it could. It leaves them as they
// were.
func (s *roomSearch) solve() bool {
	s.effortLeft -= len(s.forecast.states) + len(s.moves) + len(s.placed)
	if s.effortLeft <= 0 {
		return false
	}
	if short, overfull := s.findOverfull(); overfull {
		return s.moveOccupant(short, -s.free.row(short.node)[short.column])
	}
	ordered, stuck := s.orderMoves()
	switch {
	case len(stuck) > 0:
		return s.breakCycle(stuck)
	case len(s.placed) < len(s.wanted):
		return s.placeNext()
	}
	return s.accept(ordered)
}

// findOverfull returns a resource of which a node has too little for the pods that are sent there.
func (s *roomSearch) findOverfull() (short nodeResource, found bool) {
	// The latest moves come first, so that a choice which cannot work fails before others are made.
	for _, steps := range [][]roomStep{s.moves, s.placed} {
		for _, step := range slices.Backward(steps) {
			free := s.free.row(step.target)
			for _, need := range step.needs {
				if free[need.column] < 0 {
					return nodeResource{node: step.target, column: need.column}, true
				}
			}
		}
	}
	return nodeResource{}, false
}

// placeNext tries the next wanted pod on each of its nodes.
func (s *roomSearch) placeNext() bool {
	depth := len(s.placed)
	pod := s.wanted[depth]
	if len(s.moves) == s.mostMoves && s.remaining[depth].exceeds(s.free, s.nodes) {
		s.reachedLimit = true
		return false
	}
	ruledOut := s.ruledOut[depth]
	var failed []int
	defer func() {
		for _, n := range failed {
			ruledOut[n]--
		}
	}()
	for _, choice := range s.choicesFor(pod, s.mostMoves-len(s.moves)) {
		if ruledOut[choice.node] > 0 {
			continue
		}
		s.placed = append(s.placed, roomStep{roomPod: pod, target: choice.node})
		s.free.row(choice.node).subtract(pod.needs)
		found := s.solve()
		s.free.row(choice.node).add(pod.needs)
		s.placed = s.placed[:depth]
		if found || s.effortLeft <= 0 {
			return found
		}
		failed = append(failed, choice.node)
		ruledOut[choice.node]++
	}
	return false
}

// moveOccupant tries to move each occupant that would help to free an amount of a resource.
func (s *roomSearch) moveOccupant(short nodeResource, amount int64) bool {
	var tried []*occupant
	defer func() {
		for _, o := range tried {
			o.unavailable = false
		}
	}()
	for _, o := range s.inOrderToTry(short, amount) {
		if !s.allows(s.fewestToFree(short, amount), s.mostMoves-len(s.moves)) || s.effortLeft <= 0 {
			return false
		}
		if !s.mayMove(o) {
			continue
		}
		hasFailedTwin := slices.ContainsFunc(tried, func(other *occupant) bool {
			return slices.Equal(o.needs, other.needs) && o.successor.interchangeableWith(other.successor)
		})
		o.unavailable = true
		tried = append(tried, o)
		if !hasFailedTwin && s.move(o) {
			return true
		}
	}
	return false
}

// move tries an occupant on each of the nodes that it could go to.
func (s *roomSearch) move(o *occupant) bool {
	furtherMoves := s.mostMoves - len(s.moves) - 1
	if s.directOnly {
		furtherMoves = 0
	}
	for _, choice := range s.choicesFor(o.successor, furtherMoves) {
		step := roomStep{roomPod: o.successor, target: choice.node}
		s.moves = append(s.moves, step)
		step.apply(s.free)
		found := s.solve()
		step.revert(s.free)
		s.moves = s.moves[:len(s.moves)-1]
		if found || s.effortLeft <= 0 {
			return found
		}
	}
	return false
}

// breakCycle is for moves that would fit in the end, but that wait for each other's room, as two VMs that swap do. It
// tries one more move off each of their targets.
func (s *roomSearch) breakCycle(stuck []roomStep) bool {
	if s.directOnly {
		return false
	}
	return slices.ContainsFunc(stuck, func(step roomStep) bool {
		return s.moveOccupant(nodeResource{node: step.target, column: columnPods}, 1)
	})
}

// allows reports whether some moves are within a limit, and notes it if only the limit stands in their way.
func (s *roomSearch) allows(moves, limit int) bool {
	if moves == unlimited {
		return false
	}
	if moves > limit {
		s.reachedLimit = true
	}
	return moves <= limit
}

// choicesFor returns the nodes that a pod could get by at most some further moves. The fewest moves come first, then
// the best tier, and then the node whose room is nearest to what the pod needs.
func (s *roomSearch) choicesFor(pod *roomPod, mostMoves int) []roomChoice {
	s.effortLeft -= len(pod.nodes)
	var choices []roomChoice
	for _, n := range s.nodesLeftTo(pod) {
		moves := 0
		strategy := fullestNode
		if s.free.row(n).lacks(pod.needs) {
			moves = s.fewestToFit(pod, n, mostMoves)
			strategy = emptiestNode
		}
		if s.allows(moves, mostMoves) {
			c := s.forecast.newCandidate(pod.pendingPod, n, s.free, strategy)
			choices = append(choices, roomChoice{candidate: c, moves: moves})
		}
	}
	slices.SortStableFunc(choices, func(a, b roomChoice) int {
		return cmp.Or(cmp.Compare(a.moves, b.moves), cmp.Compare(a.tier, b.tier), cmp.Compare(b.score, a.score))
	})
	return choices
}

// fewestToFit returns no more than the moves that it takes for a pod to fit a node that lacks room for it.
func (s *roomSearch) fewestToFit(pod *roomPod, n, mostMoves int) int {
	moves := 1
	if mostMoves == 0 {
		return moves // That is too many already.
	}
	for _, need := range pod.needs {
		if lacking := need.amount - s.free.row(n)[need.column]; lacking > 0 {
			moves = max(moves, s.fewestToFree(nodeResource{node: n, column: need.column}, lacking))
		}
	}
	return moves
}

// nodesLeftTo returns the nodes of a pod that none of the pods which have been given a node keeps it off.
func (s *roomSearch) nodesLeftTo(pod *roomPod) []int {
	nodes := pod.nodes
	for _, steps := range [][]roomStep{s.moves, s.placed} {
		for _, step := range steps {
			for _, t := range pod.apartIn(step.roomPod) {
				closed := t.domain[step.target]
				nodes = cluster.Filter(nodes, func(n int) bool { return closed == noDomain || t.domain[n] != closed })
			}
		}
	}
	return nodes
}

// accept carries a solution out on a copy of the forecast, and keeps it if every step passes every rule. The search
// itself follows only room and exclusions.
func (s *roomSearch) accept(moves []roomStep) bool {
	placed := slices.Clone(s.placed)
	slices.SortFunc(placed, func(a, b roomStep) int { return cmp.Compare(a.index, b.index) })
	trial := s.forecast.Fork()
	for _, step := range slices.Concat(moves, placed) {
		s.effortLeft -= len(s.forecast.states)
		if fits := trial.commitIfFits(step.pendingPod, step.target); !fits {
			return false
		}
	}
	s.solution = &roomSolution{moves: moves, placed: placed}
	return true
}
