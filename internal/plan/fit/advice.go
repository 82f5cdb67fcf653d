package fit

import (
	"cmp"
	"slices"

	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// refusingNode is a node with the view in which it refuses a pod.
type refusingNode struct {
	view view
	node int
	// difficulty is that of its first objection. Its hardest can be no easier.
	difficulty int
}

// easiestRemedy says how to make use of the node that is nearest to being of use. It weighs all of
// each node's objections, since lifting a taint is no help on a node that is too small as well.
func easiestRemedy(refusing []refusingNode) remedy.Remedy {
	slices.SortStableFunc(refusing, func(a, b refusingNode) int { return cmp.Compare(a.difficulty, b.difficulty) })
	var best []objection
	var name string
	for _, r := range refusing {
		if best != nil && unbeatable(best, r.difficulty) {
			break
		}
		all := slices.Collect(r.view.objections(r.node))
		slices.SortStableFunc(all, func(a, b objection) int { return easierFirst(b, a) })
		if best == nil || compareObstacles(all, best) < 0 {
			best = all
			name = r.view.forecast.model.nodes[r.node].Name
		}
	}

	if best[0].rulesNodeOut() {
		return best[0].remedy(name)
	}
	remedies := make([]remedy.Remedy, len(best))
	for i, o := range best {
		remedies[i] = o.remedy(name)
	}
	return remedy.Together(remedies...)
}

// unbeatable reports whether no node with an objection of some difficulty can be nearer than the best so far.
func unbeatable(best []objection, difficulty int) bool {
	hardest := best[0].difficulty()
	return hardest < difficulty || hardest == difficulty && (len(best) == 1 || best[0].rulesNodeOut())
}

// compareObstacles orders two nodes' objections, each with its hardest first.
func compareObstacles(a, b []objection) int {
	return cmp.Or(easierFirst(a[0], b[0]), cmp.Compare(len(a), len(b)))
}

func easierFirst(a, b objection) int { return cmp.Compare(a.difficulty(), b.difficulty()) }

// rulesNodeOut reports whether an objection is to what the node is, so that its others do not matter.
func (o objection) rulesNodeOut() bool { return o.difficulty() >= difficulty(tooSmall) }

func (o objection) difficulty() int {
	if o.tooSmall {
		return difficulty(tooSmall)
	}
	return difficulty(o.reason)
}

// tooSmall stands, in the ranking, for any shortage that emptying the node would not end.
const tooSmall report.Reason = "TooSmall"

// difficulty ranks reasons by how far their nodes are from being of use.
func difficulty(reason report.Reason) int {
	return slices.Index([]report.Reason{
		report.ReasonCordoned, report.ReasonInMaintenance, report.ReasonGuestPaused,
		report.ReasonInsufficientMemory, report.ReasonInsufficientCPU, report.ReasonInsufficientStorage,
		report.ReasonTooManyPods, report.ReasonAttachLimit,
		report.ReasonTopologySpread, report.ReasonPodAntiAffinity, report.ReasonPodAffinity, report.ReasonHostPort,
		report.ReasonHugepages, report.ReasonDevice,
		report.ReasonDraining, report.ReasonTargetSelector, report.ReasonNodeNotReady, report.ReasonTaint,
		report.ReasonVolumeTopology, report.ReasonNodeAffinity, report.ReasonNodeSelector,
		tooSmall,
		report.ReasonTSCFrequency, report.ReasonMachineType, report.ReasonHyperV,
		report.ReasonCPUFeature, report.ReasonCPUModel, report.ReasonCPUVendor,
		report.ReasonNoVirtualization, report.ReasonArchitecture,
	}, reason)
}
