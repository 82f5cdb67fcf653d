package fit

import (
	"slices"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// searchGaveUp is why it is uncertain whether some pods fit together, if nothing else is in doubt.
const searchGaveUp = "the search for a way to fit all of them together gave up"

// diagnosis works out, for the items that a plan leaves out, why they have no node and whether that is certain.
type diagnosis struct {
	// strict is the packer that made the plan. It assumes nothing.
	strict *packer
	// afterPlan is the forecast once the plan is carried out. It is nil unless an item is crowded.
	afterPlan *Forecast
	// fitAlone are the pods that the plan has placed, or that would fit but for the others.
	fitAlone []*pendingPod
	// movable adds those that fit under some assumption.
	movable []*pendingPod
	// crowded says, by item, whether it has no node though it would fit alone.
	crowded []bool
	// conclusive is false if the search for the plan gave up.
	conclusive bool
	// whyAllMayFitCache is keyed by the priority below which the pod that is left out preempts.
	whyAllMayFitCache cache[int32, string]
}

// newDiagnosis sorts a packer's items by whether they have a node in a plan, would fit alone, or neither.
func newDiagnosis(p *packer, plan assignment, conclusive bool) *diagnosis {
	d := &diagnosis{
		strict:            p,
		crowded:           make([]bool, len(p.items)),
		conclusive:        conclusive,
		whyAllMayFitCache: cache[int32, string]{},
	}
	var stuck []*pendingPod
	for _, it := range p.items {
		placed := plan[it.index] != noNode
		d.crowded[it.index] = !placed && p.firstFit(it) != noNode
		if placed || d.crowded[it.index] {
			d.fitAlone = append(d.fitAlone, it.pendingPod)
		} else {
			stuck = append(stuck, it.pendingPod)
		}
	}
	d.findMovable(stuck)

	if slices.Contains(d.crowded, true) {
		d.afterPlan = p.forecast.Fork()
		for _, it := range p.items {
			if n := plan[it.index]; n != noNode {
				d.afterPlan.commit(it.pendingPod, n)
			}
		}
	}
	return d
}

// findMovable fills in d.movable. It starts from the pods that fit alone, and adds each stuck pod that may
// fit once those have moved, until no more do. So two that only wait for each other are not movable.
func (d *diagnosis) findMovable(stuck []*pendingPod) {
	d.movable = slices.Clone(d.fitAlone)
	if len(d.strict.items) == 1 {
		return
	}
	for {
		var stillStuck []*pendingPod
		for _, pending := range stuck {
			if pending.hasCustomScheduler() || d.nodeAssuming(assumeBestCase, pending) != noNode {
				d.movable = append(d.movable, pending)
			} else {
				stillStuck = append(stillStuck, pending)
			}
		}
		if len(stillStuck) == len(stuck) {
			return
		}
		stuck = stillStuck
	}
}

// packerAssuming returns a packer for one pod alone, under a level of assumptions.
func (d *diagnosis) packerAssuming(level assumptionLevel, pending *pendingPod) *packer {
	return d.strict.forecast.newPackerFor(pending, newAssumptions(level, d.movable, pending))
}

// nodeAssuming returns a node that one pod fits under a level of assumptions, or noNode.
func (d *diagnosis) nodeAssuming(level assumptionLevel, pending *pendingPod) int {
	p := d.packerAssuming(level, pending)
	return p.firstFit(p.items[0])
}

// explain returns the answer for an item that the plan has left out.
func (d *diagnosis) explain(it *item) Placement {
	if d.crowded[it.index] {
		return d.explainCrowded(it)
	}
	return d.explainNoFit(it)
}

// explainCrowded is for an item that would fit alone. It gives each node's reason once the others are placed.
func (d *diagnosis) explainCrowded(it *item) Placement {
	pending := *it.pendingPod
	pending.source = d.afterPlan.placedPodFor(pending.SourcePod)
	placement := Placement{Crowded: true}
	afterPlan := d.afterPlan.newPackerFor(&pending, assumptions{})
	placement.Rejected, placement.Remedy = explainRejections(afterPlan.explainerFor(0))
	placement.Uncertain = d.whyAllMayFitCache.get(preemptionPriority(it.Pod), func() string {
		return d.whyAllMayFit(it.pendingPod)
	})
	if it.hasCustomScheduler() {
		placement.Uncertain = it.customSchedulerMessage()
	}
	if placement.Uncertain == "" {
		placement.Preemption = d.afterPlan.findPreemption(&pending, nil)
	}
	return placement
}

// explainNoFit is for an item that fits no node even alone.
func (d *diagnosis) explainNoFit(it *item) Placement {
	// A reason that holds even in the best case is the one that the administrator must hear of.
	bestCase := d.packerAssuming(assumeBestCase, it.pendingPod)
	var placement Placement
	placement.Rejected, placement.Remedy = explainRejections(bestCase.explainerFor(0), d.strict.explainerFor(it.index))
	switch {
	case it.hasCustomScheduler() && d.strict.forecast.fitsAnEmptyNode(it.pendingPod):
		placement.Uncertain = it.customSchedulerMessage()
	case bestCase.firstFit(bestCase.items[0]) != noNode:
		placement.Uncertain = d.whyItMayFit(it.pendingPod)
	default:
		placement.Preemption = d.strict.forecast.findPreemption(it.pendingPod, d.movable)
	}
	return placement
}

// fitsAnEmptyNode reports whether any kubelet could admit a pod, whichever scheduler sends it there.
func (f *Forecast) fitsAnEmptyNode(pending *pendingPod) bool {
	needs := assumptions{level: assumeBestCase}.needsOf(pending)
	for n, state := range f.states {
		if !state.draining && !f.model.allocatable.row(n).lacks(needs) {
			return true
		}
	}
	return false
}

// whyItMayFit describes the weakest assumption under which a pod fits a node. It returns "" if there is none.
func (d *diagnosis) whyItMayFit(pending *pendingPod) string {
	for level := assumeWaiting; level <= assumeBestCase; level++ {
		n := d.nodeAssuming(level, pending)
		if n == noNode {
			continue
		}
		name := d.strict.forecast.model.nodes[n].Name
		match := pending.filter.nodes[n]
		switch {
		case level == assumeWaiting && match.awaitsTSCLabel:
			return "it fits " + name + " once virt-controller has labelled that node for its TSC frequency"
		case level == assumeBestCase && match.otherVendor:
			return "it fits only nodes with another vendor's CPU, such as " + name +
				", where the migration is likely to fail"
		case level == assumeBestCase && !pending.mayBeSmaller():
			return "it may fit " + name +
				": it is over an attach limit there only by volumes that are shared, or yet to be made"
		case level == assumeBestCase:
			return "it may fit " + name + ": " + pending.Estimate
		default:
			return "it may fit " + name + " " + level.describe()
		}
	}
	return ""
}

// whyAllMayFit says why the pods that each fit alone might fit together after all. It returns "" if they
// certainly do not. Only the one that is left out may preempt: those that have a node will just take it.
func (d *diagnosis) whyAllMayFit(leftOut *pendingPod) string {
	batch := cluster.Filter(d.fitAlone, func(pending *pendingPod) bool { return !pending.hasCustomScheduler() })
	packAssuming := func(level assumptionLevel) (allFit, conclusive bool) {
		p := d.strict.forecast.newPacker(batch, newAssumptions(level, d.movable, leftOut))
		items := p.sortedItems(hardestFirst)
		all, conclusive := p.packAll(items)
		return all != nil && len(items) == len(batch), conclusive
	}

	fitAtBest, conclusiveAtBest := packAssuming(assumeBestCase)
	switch {
	case !fitAtBest && conclusiveAtBest:
		return ""
	case !fitAtBest || !d.conclusive:
		return searchGaveUp
	case len(batch) < len(d.fitAlone):
		return "it competes for room with pods of another scheduler, whose rules are unknown"
	}
	const mayFit = "all of them may fit together "
	for level := assumeWaiting; level < assumeBestCase; level++ {
		if allFit, _ := packAssuming(level); allFit {
			return mayFit + level.describe()
		}
	}
	return mayFit + assumeBestCase.describe()
}
