package schedule

import (
	"slices"

	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/estimate"
)

// Outage is a node that a roll has taken out, and that has yet to settle.
type Outage struct {
	Node string
	// Drained is set once only the command, the reboot and the settling are left.
	Drained bool
	// InMaintenance is set while its drain is under way.
	InMaintenance bool
	// Blocked is set while its drain can go no further.
	Blocked bool

	// since is the roll's clock when the node was last planned, or drained.
	since estimate.Range
	// work is what its last plan asks of the cluster. Once the node is drained, it has only the stopped VMs.
	work plan.Work
	// emptied is set once a forecast has made the moves of that work in its snapshot.
	emptied bool
}

func outageNames(outages []Outage) []string {
	names := make([]string, len(outages))
	for i, o := range outages {
		names[i] = o.Node
	}
	return names
}

// isWaiting reports whether the ith node that is out can go no further until another is back.
func (r *Roll) isWaiting(i int) bool {
	waitsForEarlier := r.out[i].work.Waits && i > 0
	return r.out[i].Blocked || waitsForEarlier
}

// ReturningNodes names the other nodes that will come back into service by themselves, and so are worth waiting for.
func (r *Roll) ReturningNodes(node string) []string {
	var names []string
	for i, o := range r.out {
		if o.Node != node && !r.isWaiting(i) {
			names = append(names, o.Node)
		}
	}
	return names
}

// asOfNow returns an outage as a plan needs it: with the time that has passed, and the time until the node is back.
func (r *Roll) asOfNow(o Outage) plan.OutNode {
	reboot := r.rebootTime()
	out := plan.OutNode{Node: o.Node, Elapsed: r.now.Minus(o.since), Emptied: o.emptied, Work: o.work}
	if o.Drained {
		out.Remaining = reboot.After(out.Elapsed.Seconds())
	} else {
		out.Remaining = o.work.Timing.End.Plus(reboot).Plus(estimate.Overhead()).Minus(out.Elapsed)
	}
	return out
}

// Hints returns what the plan of a node has to know of the rest of the roll. A node that is not out counts as coming
// after all that are.
func (r *Roll) Hints(node string) plan.RollHints {
	h := plan.RollHints{
		Pending:          slices.Clone(r.pending),
		Demands:          r.demands,
		OutEarlier:       make([]plan.OutNode, 0, len(r.out)),
		Failed:           slices.Clone(r.failed),
		RestoredFirst:    slices.Clone(r.assumedBack),
		Prefer:           r.prefer,
		Down:             r.down.Clone(),
		RestartSucceeded: r.restartSucceeded,
	}
	own := r.indexOfOut(node)
	if r.headStarts != nil && own < 0 {
		r.headStarts.addTo(&h, r.now)
	}
	for i, o := range r.out {
		if i == own {
			h.Targets = o.work.Targets
			continue
		}
		if own >= 0 && i > own {
			h.OutLater = append(h.OutLater, r.asOfNow(o))
		} else {
			h.OutEarlier = append(h.OutEarlier, r.asOfNow(o))
		}
		h.LaterRestarts = append(h.LaterRestarts, o.work.Restarts...)
		h.Down.Insert(o.work.GoingDown...)
	}
	for _, name := range r.pending {
		if name != node {
			h.LaterRestarts = append(h.LaterRestarts, r.restarts[name]...)
		}
	}
	return h
}

// updateDemands brings what the roll knows of its later VMs up to a planner's snapshot.
func (r *Roll) updateDemands(p *plan.Planner) {
	r.demands = p.Demands(r.demands, r.pending, outageNames(r.out))
}
