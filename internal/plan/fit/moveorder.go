package fit

import "slices"

// apply takes a move's room on its target, and frees that of its source pod.
func (step roomStep) apply(free resourceTable) {
	free.row(step.target).subtract(step.needs)
	free.row(step.source.node).add(step.source.needs)
}

// revert reverses apply.
func (step roomStep) revert(free resourceTable) {
	free.row(step.target).add(step.needs)
	free.row(step.source.node).subtract(step.source.needs)
}

// orderMoves returns the search's moves in an order in which each fits while its source pod still runs. They must all
// fit in the end. If there is no such order, it returns instead the moves that may have to wait for another.
func (s *roomSearch) orderMoves() (ordered, stuck []roomStep) {
	stuck = slices.DeleteFunc(slices.Clone(s.moves), func(step roomStep) bool { return !step.mayWaitFor(s.moves) })
	if len(stuck) == 0 {
		return slices.Clone(s.moves), nil
	}
	ordered, found := s.orderFrom(s.forecast.free.clone(), s.moves)
	if found {
		return ordered, nil
	}
	return nil, stuck
}

// mayWaitFor reports whether one of some moves leaves this one's target.
func (step roomStep) mayWaitFor(moves []roomStep) bool {
	return slices.ContainsFunc(moves, func(other roomStep) bool { return other.source.node == step.target })
}

// orderFrom orders some moves, given what is free before the first. It leaves that as it was.
func (s *roomSearch) orderFrom(free resourceTable, moves []roomStep) (ordered []roomStep, found bool) {
	if len(moves) == 0 {
		return nil, true
	}
	s.effortLeft -= len(moves)
	first := 0
	last := len(moves) - 1
	// A move that waits for none can only help the others by going first, so then no other order needs trying.
	if i := slices.IndexFunc(moves, func(step roomStep) bool { return !step.mayWaitFor(moves) }); i >= 0 {
		first = i
		last = i
	}
	for i := first; i <= last && s.effortLeft > 0; i++ {
		step := moves[i]
		if free.row(step.target).lacks(step.needs) {
			continue
		}
		step.apply(free)
		rest, found := s.orderFrom(free, slices.Concat(moves[:i], moves[i+1:]))
		step.revert(free)
		if found {
			return append([]roomStep{step}, rest...), true
		}
	}
	return nil, false
}
