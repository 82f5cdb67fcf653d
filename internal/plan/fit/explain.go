package fit

import (
	"iter"
	"slices"

	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// rejection is why a node refuses a pod. It does not name the node, so nodes with
// equal rejections make one group.
type rejection struct {
	reason report.Reason
	// aboutPod begins the message, as in "needs 2 GiB of memory".
	aboutPod string
	// aboutNode, or its plural aboutNodes, may end it, as in "has less free".
	aboutNode, aboutNodes string
	remedy                remedyFunc
	// tooSmall is set on a shortage that moving pods away would not end.
	tooSmall bool
}

// sameMessageAs reports whether two rejections have the same reason and words.
func (r rejection) sameMessageAs(other rejection) bool {
	sameWords := r.aboutPod == other.aboutPod && r.aboutNode == other.aboutNode
	return r.reason == other.reason && sameWords
}

// message words the rejection for the nodes that share it.
func (r rejection) message(nodes []string) string {
	switch {
	case r.aboutNode == "":
		return r.aboutPod
	case len(nodes) == 1:
		return r.aboutPod + "; " + nodes[0] + " " + r.aboutNode
	}
	return r.aboutPod + "; they " + r.aboutNodes
}

// explainer says why each node refuses one item of a packer.
type explainer struct {
	*packer
	item *item
	// worded saves wording a rejection again for each node that shares it.
	worded cache[rejectionKey, rejection]
}

// rejectionKey identifies a rejection that many nodes are likely to share.
type rejectionKey struct {
	need      resourceNeed
	shortage  shortageKind
	volume    *topologyVolume
	exclusion *exclusion
}

// explainerFor returns the explainer of the item at an index.
func (p *packer) explainerFor(index int) explainer {
	return explainer{packer: p, item: p.items[index], worded: cache[rejectionKey, rejection]{}}
}

// rejections yields all of node n's reasons to refuse the item, the most lasting first. The cordon
// comes last, so that it is reported only where lifting it would help.
func (e explainer) rejections(n int) iter.Seq[rejection] {
	return func(yield func(rejection) bool) {
		checks := []func(n int) (r rejection, rejected bool){
			e.checkDraining,
			e.checkTargetSelector,
			e.checkReady,
			e.checkPausedGuest,
			e.checkNodeLabels,
			e.checkVolumes,
			e.checkTaints,
			e.checkResources,
			e.checkConstraints,
			e.checkCordon,
		}
		for _, check := range checks {
			r, rejected := check(n)
			if !rejected {
				continue
			}
			if more := yield(r); !more {
				return
			}
		}
	}
}

// firstRejection returns node n's most lasting reason to refuse the item, or false if it has none.
func (e explainer) firstRejection(n int) (rejection, bool) {
	for r := range e.rejections(n) {
		return r, true
	}
	return rejection{}, false
}

// checkDraining rejects a node that this drain empties too.
func (e explainer) checkDraining(n int) (r rejection, rejected bool) {
	if !e.forecast.states[n].draining {
		return rejection{}, false
	}
	return rejection{
		reason:   report.ReasonDraining,
		aboutPod: "being drained too",
		remedy:   fixedRemedy("drain fewer nodes at a time"),
	}, true
}

// checkTargetSelector rejects a node that --target-selector does not match.
func (e explainer) checkTargetSelector(n int) (r rejection, rejected bool) {
	if e.forecast.matchesTargetSelector(e.item.pendingPod, n) {
		return rejection{}, false
	}
	return rejection{
		reason:   report.ReasonTargetSelector,
		aboutPod: "outside the target selector " + e.item.TargetSelector.String(),
		remedy:   fixedRemedy("widen --target-selector"),
	}, true
}

// isDown reports whether node n is not Ready, or has a taint for that which the item does not tolerate.
func (e explainer) isDown(n int) bool {
	state := e.forecast.states[n]
	return !state.ready || e.item.filter.blockedByUnreadyTaint(n, state)
}

// checkReady rejects a node that is down.
func (e explainer) checkReady(n int) (r rejection, rejected bool) {
	if !e.isDown(n) {
		return rejection{}, false
	}
	return rejection{
		reason:   report.ReasonNodeNotReady,
		aboutPod: "not Ready",
		remedy: func(node string) remedy.Remedy {
			return remedy.Advise("bring %s back", node).Kubectl("describe", "node", node)
		},
	}, true
}

// checkPausedGuest rejects, for a migration, a node on which an I/O error has paused another guest.
func (e explainer) checkPausedGuest(n int) (r rejection, rejected bool) {
	guest := e.forecast.states[n].pausedGuest
	if guest == "" || !e.item.migrates {
		return rejection{}, false
	}
	return rejection{
		reason:   report.ReasonGuestPaused,
		aboutPod: "an I/O error paused VM " + guest + " as it arrived there",
		remedy: func(node string) remedy.Remedy {
			return remedy.Advise("mend the storage on %s, and then unpause or stop VM %s", node, guest)
		},
	}, true
}

// checkNodeLabels rejects a node that fails the node selector or affinity, or has another vendor's CPU.
func (e explainer) checkNodeLabels(n int) (r rejection, rejected bool) {
	node := e.forecast.model.nodes[n]
	match := e.item.filter.nodes[n]
	if !match.selectedUnder(e.assume.level) {
		r = e.item.filter.explainMismatch(n, node)
		// If the node is down, so is its virt-handler. That is no second problem.
		followsFromOutage := r.reason == report.ReasonNoVirtualization && e.isDown(n)
		return r, !followsFromOutage
	}
	if match.otherVendor && e.assume.level < assumeBestCase {
		return vendorMismatch(e.item.Vendor, node), true
	}
	return rejection{}, false
}

// checkVolumes rejects a node that cannot reach one of the item's volumes.
func (e explainer) checkVolumes(n int) (r rejection, rejected bool) {
	volume := e.item.unreachableVolume(n)
	if volume == nil {
		return rejection{}, false
	}
	return e.worded.get(rejectionKey{volume: volume}, volume.rejection), true
}

// checkTaints rejects a node for a taint that the item does not tolerate. It ignores the taints of a
// node in maintenance, which are likely to be ours.
func (e explainer) checkTaints(n int) (r rejection, rejected bool) {
	taint := e.item.filter.nodes[n].taint
	if taint == nil || e.forecast.states[n].inMaintenance {
		return rejection{}, false
	}
	return taintRejection(taint), true
}

// checkResources rejects a node that lacks a resource. Of several shortages it picks the hardest to mend.
func (e explainer) checkResources(n int) (r rejection, rejected bool) {
	var worst rejectionKey
	free := e.free.row(n)
	for _, need := range e.item.demand {
		if need.amount <= free[need.column] {
			continue
		}
		// Favourable assumptions may have lowered the demand. The message gives the whole amount.
		need.amount = amounts(e.item.needs).of(need.name)
		kind := e.forecast.model.shortageKindOf(n, need)
		if !rejected || kind > worst.shortage {
			worst = rejectionKey{need: need, shortage: kind}
			rejected = true
		}
	}
	if !rejected {
		return rejection{}, false
	}
	return e.worded.get(worst, func() rejection { return shortageRejection(worst.need, worst.shortage) }), true
}

// checkConstraints rejects a node for a host port, pod affinity, pod anti-affinity or topology spread.
func (e explainer) checkConstraints(n int) (r rejection, rejected bool) {
	violated := firstViolated(e.item.constraints, n)
	if violated == nil {
		return rejection{}, false
	}
	if rule, ok := violated.(*exclusion); ok {
		return e.worded.get(rejectionKey{exclusion: rule}, rule.explain), true
	}
	return violated.rejection(n), true
}

// checkCordon rejects a node that is in another maintenance, or that somebody else has cordoned.
func (e explainer) checkCordon(n int) (r rejection, rejected bool) {
	state := e.forecast.states[n]
	switch {
	case state.draining:
		return rejection{}, false // The cordon is this drain's own.
	case state.inMaintenance:
		return rejection{
			reason:   report.ReasonInMaintenance,
			aboutPod: "in maintenance",
			remedy: func(node string) remedy.Remedy {
				return remedy.Advise("wait until the maintenance of %s has ended", node)
			},
		}, true
	case e.item.filter.blockedByCordon(n, state):
		return rejection{
			reason:   report.ReasonCordoned,
			aboutPod: "cordoned",
			remedy:   func(node string) remedy.Remedy { return remedy.Kubectl("uncordon", node) },
		}, true
	default:
		return rejection{}, false
	}
}

// explainRejections groups the nodes by why they refuse a pod, and picks the easiest remedy. The
// explainers are all for that pod, and each node's reason comes from the first that has one.
func explainRejections(explainers ...explainer) ([]report.Rejection, remedy.Remedy) {
	rejecting := findRejectingNodes(explainers)
	if len(rejecting) == 0 {
		return nil, remedy.Advise("add a node: the cluster has no other")
	}
	groups := groupByMessage(rejecting)
	return groups, easiestRemedy(rejecting)
}

// rejectingNode is a node that refuses a pod.
type rejectingNode struct {
	node int
	name string
	// first is its most lasting reason, and explainer can list the rest.
	first     rejection
	explainer *explainer
	// difficulty is that of the first reason. That of its hardest can be no lower.
	difficulty int
}

// findRejectingNodes asks each explainer in turn about every node, but the one that the pod has to leave.
func findRejectingNodes(explainers []explainer) []rejectingNode {
	f := explainers[0].forecast
	pending := explainers[0].item.pendingPod
	rejecting := make([]rejectingNode, 0, len(f.model.nodes))
	for n, node := range f.model.nodes {
		cannotStay := pending.migrates || f.states[n].draining
		if n == pending.originNode && cannotStay {
			continue
		}
		for i := range explainers {
			e := &explainers[i]
			if r, rejected := e.firstRejection(n); rejected {
				found := rejectingNode{node: n, name: node.Name, first: r, explainer: e, difficulty: r.difficulty()}
				rejecting = append(rejecting, found)
				break
			}
		}
	}
	return rejecting
}

// groupByMessage puts the nodes whose first reason reads the same into one entry.
func groupByMessage(rejecting []rejectingNode) []report.Rejection {
	var distinct []rejection
	var groups []report.Rejection
	for _, node := range rejecting {
		i := slices.IndexFunc(distinct, node.first.sameMessageAs)
		if i < 0 {
			i = len(distinct)
			distinct = append(distinct, node.first)
			groups = append(groups, report.Rejection{Reason: node.first.reason})
		}
		groups[i].Nodes = append(groups[i].Nodes, node.name)
	}
	for i, r := range distinct {
		groups[i].Message = r.message(groups[i].Nodes)
	}
	return groups
}
