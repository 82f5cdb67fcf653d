package schedule

import (
	"slices"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/estimate"
)

// headStarts works out, for a forecast, how long each node will have moved its VMs ahead by the time it is taken.
// That way a forecast plans each node only once. A real roll has no need of it, since its snapshots show the moves.
type headStarts struct {
	// clusterSlots is how many migrations run at once in the whole cluster.
	clusterSlots float64
	// slotsIdleAt is when those would have got through the migrations of the nodes that have been taken so far.
	slotsIdleAt estimate.Range
	// takenAt and finishedAt have the roll's clock for the nodes that have been taken, or finished, in the forecast.
	takenAt, finishedAt map[string]estimate.Range
	// firstFinishedAt is nil until a node has finished.
	firstFinishedAt *estimate.Range
	// nextInLineSince has an entry for each place that has just come free: the time at which the node that held it
	// was taken, and the node that will get it came to be next in line.
	nextInLineSince []estimate.Range
}

func newHeadStarts(r *Roll, s *cluster.Snapshot) *headStarts {
	h := &headStarts{
		clusterSlots: float64(max(r.options.MigrationSlots(s).PerCluster, 1)),
		slotsIdleAt:  r.now,
		takenAt:      map[string]estimate.Range{},
		finishedAt:   map[string]estimate.Range{},
	}
	if len(r.finished) > 0 {
		h.firstFinishedAt = new(r.now)
	}
	return h
}

// nextBegins returns when the next node to be taken will have begun to migrate, which is now if it had no head start.
func (h *headStarts) nextBegins(now estimate.Range) estimate.Range {
	if h.firstFinishedAt == nil || len(h.nextInLineSince) == 0 {
		return now
	}
	return h.nextInLineSince[0].Max(*h.firstFinishedAt).Max(h.slotsIdleAt).Capped(now)
}

// addTo gives the next node to be taken its head start. Its VMs then prefer the nodes that were in service when that
// began to those that have finished since.
func (h *headStarts) addTo(hints *plan.RollHints, now estimate.Range) {
	begins := h.nextBegins(now)
	headStart := now.Minus(begins)
	if headStart.Seconds() == 0 {
		return
	}
	var before, since []string
	for _, name := range hints.Prefer[0] {
		if h.finishedAt[name].Seconds() <= begins.Seconds() {
			before = append(before, name)
		} else {
			since = append(since, name)
		}
	}
	hints.HeadStart = plan.HeadStart{Time: headStart, Targets: before}
	hints.Prefer = slices.Concat([][]string{before, since}, hints.Prefer[1:])
}

// noteTaken gives a node the first free place, and counts its migrations against the slots.
func (h *headStarts) noteTaken(n *plan.Node, now estimate.Range) {
	h.slotsIdleAt = h.slotsIdleAt.Max(h.nextBegins(now))
	for _, move := range n.Timing.Moves {
		h.slotsIdleAt = h.slotsIdleAt.Plus(move.Takes.Times(1 / h.clusterSlots))
	}
	h.takenAt[n.Name] = now
	if len(h.nextInLineSince) > 0 {
		h.nextInLineSince = h.nextInLineSince[1:]
	}
}

// noteFinished frees the places of the nodes that finish together, and forgets those that came free earlier.
func (h *headStarts) noteFinished(names []string, now estimate.Range) {
	h.nextInLineSince = nil
	for _, name := range names {
		h.finishedAt[name] = now
		h.nextInLineSince = append(h.nextInLineSince, h.takenAt[name])
	}
	if h.firstFinishedAt == nil && len(names) > 0 {
		h.firstFinishedAt = &now
	}
}
