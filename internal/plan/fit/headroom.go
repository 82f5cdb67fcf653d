package fit

import "slices"

// Headroom is what further pods may use of a forecast without getting in the way of those
// that it has placed. They cannot be steered, so each is charged to every node that could get it.
type Headroom struct {
	forecast *Forecast
	// nodes are those that the placed pods are to have, and rules the constraints of those pods.
	nodes []int
	rules []constraint
}

// Headroom is not affected by later changes to the forecast.
func (f *Forecast) Headroom() *Headroom {
	h := &Headroom{forecast: f.Fork()}
	for _, r := range f.assumed {
		h.nodes = append(h.nodes, r.node)
		h.rules = append(
			h.rules, f.constraints(f.newJob(Request{Prediction: Prediction{Pod: r.pod}}), nil, outlook{})...)
	}
	slices.Sort(h.nodes)
	h.nodes = slices.Compact(h.nodes)
	return h
}

// Admit charges a pod if there is room for it wherever it lands, and no rule ties it to a placed pod.
func (h *Headroom) Admit(next Prediction) bool {
	f := h.forecast
	j := f.newJob(Request{Prediction: next})
	repels := func(r *placedPod) bool {
		return slices.ContainsFunc(j.excludes, func(term podTerm) bool { return term.selects(r.pod) })
	}
	if slices.ContainsFunc(f.assumed, repels) ||
		slices.ContainsFunc(h.rules, func(c constraint) bool { return c.concerns(&j.placedPod) }) ||
		slices.ContainsFunc(h.open(j), func(n int) bool { return f.free.row(n).lacks(j.needs) }) {
		return false
	}
	h.charge(j)
	return true
}

// Expect charges a pod that is on its way whether or not there is room.
func (h *Headroom) Expect(next Prediction) { h.charge(h.forecast.newJob(Request{Prediction: next})) }

func (h *Headroom) charge(j *job) {
	for _, n := range h.open(j) {
		h.forecast.free.row(n).take(j.needs)
	}
}

// open returns those of the nodes that the scheduler could give a pod now, before the placed pods have come.
func (h *Headroom) open(j *job) []int {
	f := h.forecast
	return slices.DeleteFunc(slices.Clone(h.nodes), func(n int) bool {
		return j.otherScheduler() == "" && (!f.schedulable(j, n, outlook{}) || f.model.free.row(n).lacks(j.needs))
	})
}
