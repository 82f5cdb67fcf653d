package fit

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// pendingPod is a Request for a node, with all that can be worked out about it in advance.
type pendingPod struct {
	Request
	placedPod
	filter      *nodeFilter
	volumes     []topologyVolume
	source      *placedPod // the migration's source pod; nil if there is none, or it has gone
	originNode  int        // the node of the pod that this one replaces
	migrates    bool       // it is a migration's target, so it cannot use originNode
	memory, cpu int64
	tiers       []tier // by node; nil if the request neither prefers nor avoids any

	// visibleNeeds are those that the scheduler knows of when it picks the node. hasHiddenVolumes is
	// set if there are more: an attachment pod asks for the hot-plugged volumes only afterwards.
	visibleNeeds     []resourceNeed
	hasHiddenVolumes bool
	// uncertainVolumes are among the needs, but may turn out not to count against an attach limit.
	uncertainVolumes []csiVolume
}

// tier says how much a request wants a node. Lower is better, and preferred nodes are below zero.
type tier int32

const (
	tierOrdinary tier = iota
	tierAvoided
)

// newPendingPod looks up a request's pod, volumes and nodes in the model.
func (f *Forecast) newPendingPod(r Request) *pendingPod {
	m := f.model
	pending := &pendingPod{
		Request:    r,
		placedPod:  m.newPredictedPod(r.Pod),
		filter:     m.filterFor(r.Prediction),
		volumes:    m.topologyVolumes(r.Prediction),
		source:     f.placedPodFor(r.SourcePod),
		originNode: m.nodeNamed(r.From),
		migrates:   r.SourcePod != nil || r.IsMigrationTarget,
		tiers:      m.nodeTiers(r.Prefer, r.Avoid),
	}
	if r.SourcePod != nil {
		pending.originNode = m.nodeNamed(r.SourcePod.Spec.NodeName)
	}
	m.addVolumeNeeds(pending)
	pending.memory = amounts(pending.needs).of(corev1.ResourceMemory)
	pending.cpu = amounts(pending.needs).of(corev1.ResourceCPU)
	return pending
}

// newPendingPods is newPendingPod for each of some requests.
func (f *Forecast) newPendingPods(requests []Request) []*pendingPod {
	batch := make([]*pendingPod, len(requests))
	for i, r := range requests {
		batch[i] = f.newPendingPod(r)
	}
	return batch
}

// nodeTiers gives every node a tier: the earlier its group in prefer, the lower. It returns nil if
// no node is preferred or avoided.
func (m *Model) nodeTiers(prefer [][]string, avoid []string) []tier {
	if len(prefer) == 0 && len(avoid) == 0 {
		return nil
	}
	tiers := m.preferredTiers(prefer)
	if len(avoid) > 0 {
		tiers = slices.Clone(tiers)
	}
	for _, n := range m.nodesNamed(avoid) {
		tiers[n] = tierAvoided
	}
	return tiers
}

// preference has some groups of nodes, the best first, and the tier that they give each node.
type preference struct {
	groups [][]string
	tiers  []tier
}

// preferredTiers returns the tier of each node by its group, in a list that is shared. All the pods of a plan prefer
// the same nodes, so it keeps its last answer.
func (m *Model) preferredTiers(groups [][]string) []tier {
	last := m.lastPreference
	if last.tiers != nil && slices.EqualFunc(last.groups, groups, slices.Equal) {
		return last.tiers
	}
	tiers := make([]tier, len(m.nodes))
	for i, group := range groups {
		for _, n := range m.nodesNamed(group) {
			tiers[n] = tier(i - len(groups))
		}
	}
	m.lastPreference = preference{groups: groups, tiers: tiers}
	return tiers
}

// tierOf says how much a pod wants node n. Lower is better.
func (f *Forecast) tierOf(pending *pendingPod, n int) tier {
	switch {
	case f.states[n].cordoned: // The pod tolerates the cordon, but somebody wants that node empty.
		return tierAvoided
	case pending.tiers != nil:
		return pending.tiers[n]
	}
	return tierOrdinary
}

// schedulable reports whether node n passes those of the scheduler's filters that no other pod
// affects: the node selector and affinity, the taints, and the volumes' topology.
func (f *Forecast) schedulable(pending *pendingPod, n int, assume assumptions) bool {
	if !pending.filter.nodes[n].selectedUnder(assume.level) || pending.filter.blockedByTaint(n, f.states[n]) {
		return false
	}
	for i := range pending.volumes {
		if !pending.volumes[i].hotplugged && !pending.volumes[i].reachable[n] {
			return false
		}
	}
	return true
}

// acceptable reports whether node n passes the rules that the scheduler does not know of. Only
// steering keeps a pod off a node that is schedulable but not acceptable.
func (f *Forecast) acceptable(pending *pendingPod, n int, assume assumptions) bool {
	state := &f.states[n]
	if !state.inService() {
		return false
	}
	cannotReceiveMigration := n == pending.originNode || state.pausedGuest != ""
	if pending.migrates && cannotReceiveMigration {
		return false
	}
	if pending.filter.nodes[n].otherVendor && assume.level < assumeBestCase {
		return false
	}
	return f.matchesTargetSelector(pending, n) && pending.unreachableVolume(n) == nil
}

// suits reports whether node n is both schedulable and acceptable as things stand.
func (f *Forecast) suits(pending *pendingPod, n int) bool {
	return f.schedulable(pending, n, assumptions{}) && f.acceptable(pending, n, assumptions{})
}

// fitsButForHiddenVolumes is for a node that lacks room for the pod. It reports whether the
// scheduler would think that the pod fits, since it does not see the hot-plugged volumes.
func (p *pendingPod) fitsButForHiddenVolumes(free resourceRow) bool {
	return p.hasHiddenVolumes && !free.lacks(p.visibleNeeds)
}

// matchesTargetSelector reports whether the request's selector, if it has one, allows node n.
func (f *Forecast) matchesTargetSelector(pending *pendingPod, n int) bool {
	return pending.TargetSelector == nil || pending.TargetSelector.Matches(labels.Set(f.model.nodes[n].Labels))
}

// unreachableVolume returns the first of the pod's volumes that node n cannot reach, or nil.
func (p *pendingPod) unreachableVolume(n int) *topologyVolume {
	for i := range p.volumes {
		if !p.volumes[i].reachable[n] {
			return &p.volumes[i]
		}
	}
	return nil
}

// hasCustomScheduler reports whether the pod is placed by another scheduler than the default one.
func (p *pendingPod) hasCustomScheduler() bool {
	name := p.Pod.Spec.SchedulerName
	return name != "" && name != corev1.DefaultSchedulerName
}

// customSchedulerMessage says why nothing is certain of a pod that has a custom scheduler.
func (p *pendingPod) customSchedulerMessage() string {
	return fmt.Sprintf("it is placed by the scheduler %s, whose rules are unknown", p.Pod.Spec.SchedulerName)
}

// mayBeSmaller reports whether the pod's size is an estimate that could be too high.
func (p *pendingPod) mayBeSmaller() bool { return p.Estimate != "" && !p.EstimateIsLowerBound }

// uncertaintyOn says why node n, which passes every rule, may still not take a pod. It returns "" if it will.
func (m *Model) uncertaintyOn(pending *pendingPod, n int) string {
	switch {
	case pending.hasCustomScheduler():
		return pending.customSchedulerMessage()
	case m.usesDRA(pending, n):
		return "it claims devices through dynamic resource allocation, which is not forecast"
	}
	return pending.Estimate
}
