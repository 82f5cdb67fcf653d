package fit

import (
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"
	schedulinghelper "k8s.io/component-helpers/scheduling/corev1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// assumptionLevel is how much is assumed to go well. Each level includes those before it.
type assumptionLevel int

const (
	assumeNothing assumptionLevel = iota
	// assumeWaiting: terminating pods end, and late TSC labels arrive.
	assumeWaiting
	// assumeBestOrder: the other pending pods move in whatever order suits best.
	assumeBestOrder
	// assumePreemption: pods of lower priority are preempted, unless they run VMs.
	assumePreemption
	// assumeBestCase: estimated sizes are too high, shared volumes are attached already, and
	// another vendor's CPU will do.
	assumeBestCase
)

// describe words a level as the condition under which a pod may fit.
func (level assumptionLevel) describe() string {
	switch level {
	case assumeWaiting:
		return "once terminating pods have gone and new nodes are labelled"
	case assumeBestOrder:
		return "depending on the order of the moves"
	case assumePreemption:
		return "if the scheduler preempts pods of lower priority"
	default:
		return "if their sizes or their volumes are overestimated, or another vendor's CPU will do"
	}
}

// assumptions loosen the rules. The zero value takes things as they stand. The others
// err on the side of fitting, so that what fails under them fails for certain.
type assumptions struct {
	level assumptionLevel
	// movable are the pending pods that may get a node, so that their source pods go.
	movable []*pendingPod
	// preemptBelow is the priority below which pods may be preempted.
	preemptBelow int32
	// preemptsVMs is set only to find out which VMs a pod would preempt, and never to place it.
	preemptsVMs bool
}

// newAssumptions returns what a level allows to be assumed in placing one pod.
func newAssumptions(level assumptionLevel, movable []*pendingPod, pending *pendingPod) assumptions {
	a := assumptions{level: level, preemptBelow: math.MinInt32}
	if level >= assumeBestOrder {
		a.movable = movable
	}
	if level >= assumePreemption {
		a.preemptBelow = preemptionPriority(pending.Pod)
	}
	return a
}

// preemptionPriority returns the priority below which a pod preempts others. For one that never
// preempts, that is the lowest possible.
func preemptionPriority(pod *corev1.Pod) int32 {
	if policy := pod.Spec.PreemptionPolicy; policy != nil && *policy == corev1.PreemptNever {
		return math.MinInt32
	}
	return schedulinghelper.PodPriority(pod)
}

// terminatesOrIsPreempted reports whether a pod is assumed to go without the drain's doing.
func (a assumptions) terminatesOrIsPreempted(placed *placedPod) bool {
	if a.level == assumeNothing {
		return false
	}
	return cluster.Terminating(placed.pod) || a.mayPreempt(placed)
}

// mayPreempt reports whether a pod's priority is low enough for it to be preempted. A launcher
// is spared unless preemptsVMs is set.
func (a assumptions) mayPreempt(placed *placedPod) bool {
	if schedulinghelper.PodPriority(placed.pod) >= a.preemptBelow {
		return false
	}
	return a.preemptsVMs || !cluster.IsLauncher(placed.pod)
}

// mayBeGone reports whether a placed pod may be gone by the time that a pending pod is scheduled.
// A migration's own source never is.
func (a assumptions) mayBeGone(placed *placedPod, pending *pendingPod) bool {
	if a.level == assumeNothing || placed == pending.source {
		return false
	}
	if a.terminatesOrIsPreempted(placed) {
		return true
	}
	return slices.ContainsFunc(a.movable, func(other *pendingPod) bool { return other.source == placed })
}

// otherMovesAffect reports whether a pod's constraint counts another movable pod, or that pod's source.
func (a assumptions) otherMovesAffect(c constraint, pending *pendingPod) bool {
	for _, other := range a.movable {
		if other == pending {
			continue
		}
		if c.concerns(&other.placedPod) {
			return true
		}
		if other.source != nil && c.concerns(other.source) {
			return true
		}
	}
	return false
}

// needsOf returns the resources that a pod must find on a node. In the best case that is less than predicted.
func (a assumptions) needsOf(pending *pendingPod) []resourceNeed {
	if a.level < assumeBestCase {
		return pending.needs
	}
	needs := withoutVolumes(pending.needs, pending.uncertainVolumes)
	if !pending.mayBeSmaller() {
		return needs
	}
	// Estimates are off by a launcher's overhead or a few vCPUs, never by half.
	needs = slices.Clone(needs)
	for i, need := range needs {
		if need.column == columnMemory || need.column == columnCPU {
			needs[i].amount = (need.amount + 1) / 2
		}
	}
	return needs
}

// freeUnder returns a copy of what is free on each node, with the room of the pods that are assumed to go.
func (f *Forecast) freeUnder(assume assumptions) resourceTable {
	free := f.free.clone()
	if assume.level == assumeNothing {
		return free
	}
	for i, amount := range f.model.reclaimableUnder(assume).amounts {
		free.amounts[i] += amount
	}
	// The model knows nothing of this forecast: a removed pod has now been counted twice, and an added one not at all.
	for _, placed := range f.removed {
		if assume.terminatesOrIsPreempted(placed) {
			free.row(placed.node).subtract(placed.needs)
		}
	}
	for _, placed := range f.added {
		if assume.terminatesOrIsPreempted(placed) {
			free.row(placed.node).add(placed.needs)
		}
	}
	for _, pending := range assume.movable {
		if source := pending.source; source != nil && !assume.terminatesOrIsPreempted(source) {
			free.row(source.node).add(source.needs)
		}
	}
	return free
}

// preemptionKey is the part of the assumptions that decides which pods are preempted.
type preemptionKey struct {
	below       int32
	preemptsVMs bool
}

// reclaimableUnder adds up, by node, the requests of the snapshot's pods that terminate or may be preempted.
func (m *Model) reclaimableUnder(assume assumptions) resourceTable {
	key := preemptionKey{below: assume.preemptBelow, preemptsVMs: assume.preemptsVMs}
	return m.reclaimable.get(key, func() resourceTable {
		room := newResourceTable(len(m.nodes), m.free.width)
		for _, placed := range m.placed {
			if placed != nil && assume.terminatesOrIsPreempted(placed) {
				room.row(placed.node).add(placed.needs)
			}
		}
		return room
	})
}
