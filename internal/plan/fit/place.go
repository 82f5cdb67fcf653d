package fit

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// Prediction is a pod that is yet to be created, with the facts about it that its spec cannot express.
type Prediction struct {
	// Pod shares memory with the snapshot: copy it to change it.
	Pod *corev1.Pod

	From              string   // the node of its predecessor
	IsMigrationTarget bool     // it is a migration's target
	Hotplugged        []string // claims that another pod mounts for it
	Vendor            string   // the CPU vendor that it needs, where KubeVirt does not select that
	Estimate          string   // why its size is only an estimate, if it is
	// EstimateIsLowerBound is set if that estimate can only be too low.
	EstimateIsLowerBound bool

	// Attachment is the pod that mounts the Hotplugged claims on a migration's target node.
	Attachment *corev1.Pod
	// CopiedClaim is the claim that a migration creates for TPM or EFI state. It has the name of the old one.
	CopiedClaim *corev1.PersistentVolumeClaim
}

// Request asks for a node for a predicted pod. Only the Prediction is required.
type Request struct {
	Prediction
	// SourcePod is a migration's source pod. It is still there while this request
	// is judged, and gone for later ones.
	SourcePod *corev1.Pod
	// TargetSelector selects the nodes that may be used.
	TargetSelector labels.Selector
	// Prefer has groups of nodes to use if at all possible, the best first.
	Prefer [][]string
	// Avoid names nodes to use only as a last resort. It outranks Prefer.
	Avoid []string
	// Rank decides who is left out if not all fit: one request outweighs any number of a lower rank.
	Rank int64
	// Tentative keeps room for the request while Place packs, but does not add its pod to the forecast.
	Tentative bool
}

// Placement answers a Request.
type Placement struct {
	// Node is empty if none was found.
	Node string
	// Uncertain says why the outcome cannot be known. If both it and Node are
	// empty, there is certainly no place.
	Uncertain string
	// Crowded is set if there is no Node, though there would be for this request alone.
	Crowded bool
	// SchedulerMayPickBadly is set if the scheduler, left alone, might choose a node that another
	// request needs, or that this one should not use.
	SchedulerMayPickBadly bool
	// Rejected gives, if there is no Node, the reason of every node but the source.
	Rejected []report.Rejection
	// Remedy is, if there is no Node, the most useful thing to do about it.
	Remedy remedy.Remedy
	// Preemption is set if there is no place, unless the scheduler preempts VMs to make one.
	Preemption *Preemption
}

// Place finds nodes for the requests together, to be carried out in their order, and adds those that
// it places to the forecast. If not all fit, it places as many as it can of each rank, from the highest.
func (f *Forecast) Place(requests []Request) []Placement { return f.place(f.newPendingPods(requests)) }

// place is Place for pods that have been looked up.
func (f *Forecast) place(batch []*pendingPod) []Placement {
	if len(batch) == 0 {
		return nil
	}
	p := f.newPacker(batch, assumptions{})
	plan, conclusive := p.pack()
	steered := p.itemsToSteer(plan)

	placements := make([]Placement, len(batch))
	if plan.placedCount() < len(batch) {
		d := newDiagnosis(p, plan, conclusive)
		for _, it := range p.items {
			if plan[it.index] == noNode {
				placements[it.index] = d.explain(it)
			}
		}
	}
	for i, pending := range batch {
		n := plan[i]
		if n == noNode {
			continue
		}
		placements[i] = f.placementOn(pending, n, steered[i])
		if !pending.Tentative {
			f.commit(pending, n)
		}
	}
	return placements
}

// placementOn returns the answer for a pod that has been given node n.
func (f *Forecast) placementOn(pending *pendingPod, n int, steer bool) Placement {
	p := Placement{
		Node:                  f.model.nodes[n].Name,
		Uncertain:             f.model.uncertaintyOn(pending, n),
		SchedulerMayPickBadly: steer,
	}
	mayBreakSpread := steer && slices.ContainsFunc(pending.Pod.Spec.TopologySpreadConstraints, needsSeveralDomains)
	if mayBreakSpread && p.Uncertain == "" {
		p.Uncertain = "steering it to one node leaves its topology spread fewer domains than minDomains, " +
			"so the scheduler may refuse"
	}
	return p
}

// commit adds a pod to node n, and removes its source pod.
func (f *Forecast) commit(pending *pendingPod, n int) {
	f.add(pending.placedPod, n)
	f.Remove(pending.SourcePod)
}

// Try answers one request as Place would, but faster, and leaves the forecast as it is.
func (f *Forecast) Try(r Request) Placement {
	pending := f.newPendingPod(r)
	constraints := f.constraintsOf(pending, nil, assumptions{})
	best := candidate{node: noNode}
	worstTier := tier(-len(r.Prefer))
	schedulerMayPickUnusable := false
	for n := range f.states {
		if !f.schedulable(pending, n, assumptions{}) {
			continue
		}
		free := f.free.row(n)
		lacksRoom := free.lacks(pending.needs)
		if lacksRoom && !pending.fitsButForHiddenVolumes(free) {
			continue
		}
		if firstViolated(constraints, n) != nil {
			continue
		}
		if lacksRoom || !f.acceptable(pending, n, assumptions{}) {
			schedulerMayPickUnusable = true
			continue
		}
		c := f.newCandidate(pending, n, f.free, emptiestNode)
		worstTier = max(worstTier, c.tier)
		if c.betterThan(best) {
			best = c
		}
	}
	if best.node == noNode {
		const conclusive = true
		p := f.newPackerFor(pending, assumptions{})
		return newDiagnosis(p, p.emptyAssignment(), conclusive).explain(p.items[0])
	}
	steer := schedulerMayPickUnusable || worstTier > best.tier
	return f.placementOn(pending, best.node, steer)
}
