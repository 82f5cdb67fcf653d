package fit

import "slices"

// Headroom is the room that further pods may use without taking what the pods added to a forecast need.
// The further pods cannot be steered, so each is charged to every node that could get it.
type Headroom struct {
	forecast *Forecast
	// nodes are those that the added pods are planned on, and constraints are those of the added pods.
	nodes       []int
	constraints []constraint
}

// Headroom returns the room that the pods added so far leave. Later changes to the forecast do not affect it.
func (f *Forecast) Headroom() *Headroom {
	h := &Headroom{forecast: f.Fork()}
	for _, added := range f.added {
		pending := f.newPendingPod(Request{Prediction: Prediction{Pod: added.pod}})
		h.nodes = append(h.nodes, added.node)
		h.constraints = append(h.constraints, f.constraintsOf(pending, nil, assumptions{})...)
	}
	slices.Sort(h.nodes)
	h.nodes = slices.Compact(h.nodes)
	return h
}

// Admit charges a pod and returns true, if there is room for it wherever it lands and no constraint
// ties it to an added pod.
func (h *Headroom) Admit(next Prediction) bool {
	pending := h.forecast.newPendingPod(Request{Prediction: next})
	if h.sharesConstraint(pending) {
		return false
	}
	for _, n := range h.nodesOpenTo(pending) {
		if h.forecast.free.row(n).lacks(pending.needs) {
			return false
		}
	}
	h.charge(pending)
	return true
}

// Expect charges a pod that will be scheduled whether or not there is room.
func (h *Headroom) Expect(next Prediction) {
	h.charge(h.forecast.newPendingPod(Request{Prediction: next}))
}

// sharesConstraint reports whether a pod's anti-affinity selects an added pod, or an added pod's constraint counts it.
func (h *Headroom) sharesConstraint(pending *pendingPod) bool {
	for _, added := range h.forecast.added {
		if slices.ContainsFunc(pending.antiAffinity, func(term podTerm) bool { return term.selects(added.pod) }) {
			return true
		}
	}
	return slices.ContainsFunc(h.constraints, func(c constraint) bool { return c.concerns(&pending.placedPod) })
}

// charge subtracts a pod's requests from every node that could get it.
func (h *Headroom) charge(pending *pendingPod) {
	for _, n := range h.nodesOpenTo(pending) {
		h.forecast.free.row(n).subtract(pending.needs)
	}
}

// nodesOpenTo returns those of h.nodes that the scheduler could give a pod now, before the added pods have come.
func (h *Headroom) nodesOpenTo(pending *pendingPod) []int {
	if pending.hasCustomScheduler() {
		return h.nodes
	}
	f := h.forecast
	return slices.DeleteFunc(slices.Clone(h.nodes), func(n int) bool {
		return !f.schedulable(pending, n, assumptions{}) || f.model.free.row(n).lacks(pending.needs)
	})
}
