package fit

import (
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"
	schedulinghelper "k8s.io/component-helpers/scheduling/corev1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// assumption is how much is assumed to go well. Each level includes those before it.
type assumption int

const (
	assumeNothing    assumption = iota
	assumeWaiting               // terminating pods end, and late TSC labels arrive
	assumeOrder                 // the other requests move in whatever way suits best
	assumePreemption            // pods of lower priority make way, unless they run VMs
	// estimated sizes are too high, shared volumes are attached already, and another vendor's CPU will do
	assumeBestCase
)

// outlook loosens the rules. The zero value takes things as they stand. The others
// err on the side of fitting, so that what fails under them fails for certain.
type outlook struct {
	assumption assumption
	// movers are the jobs that may get a place, and so leave their own.
	movers []*job
	// priority is that below which pods may be preempted.
	priority int32
	// preemptsVMs is set only to find out whom a pod would push out, and never to place it.
	preemptsVMs bool
}

// newOutlook returns the outlook for placing a job.
func newOutlook(level assumption, movers []*job, j *job) outlook {
	o := outlook{assumption: level, priority: math.MinInt32}
	if level >= assumeOrder {
		o.movers = movers
	}
	if policy := j.Pod.Spec.PreemptionPolicy; level >= assumePreemption &&
		(policy == nil || *policy != corev1.PreemptNever) {
		o.priority = schedulinghelper.PodPriority(j.Pod)
	}
	return o
}

// yields reports whether a pod gives up its room without being asked to by the drain.
func (o outlook) yields(r *placedPod) bool {
	return o.assumption >= assumeWaiting && (cluster.Terminating(r.pod) || o.preempts(r))
}

func (o outlook) preempts(r *placedPod) bool {
	return schedulinghelper.PodPriority(r.pod) < o.priority && (o.preemptsVMs || !cluster.IsLauncher(r.pod))
}

// mayGo reports whether a pod may be gone by the time that a job is scheduled.
func (o outlook) mayGo(r *placedPod, j *job) bool {
	if o.assumption == assumeNothing || r == j.leaves {
		return false
	}
	return o.yields(r) || slices.ContainsFunc(o.movers, func(mover *job) bool { return mover.leaves == r })
}

// moves reports whether another job's move may change a constraint's verdict.
func (o outlook) moves(c constraint, j *job) bool {
	return slices.ContainsFunc(o.movers, func(mover *job) bool {
		return mover != j && (c.concerns(&mover.placedPod) || mover.leaves != nil && c.concerns(mover.leaves))
	})
}

// needs returns what a job must find on a node.
func (o outlook) needs(j *job) []need {
	if o.assumption < assumeBestCase {
		return j.needs
	}
	needs := withoutVolumes(j.needs, j.doubtfulVolumes)
	if !j.mayBeSmaller() {
		return needs
	}
	// Estimates are off by a launcher's overhead or a few vCPUs, never by half.
	needs = slices.Clone(needs)
	for i, n := range needs {
		if n.column == columnMemory || n.column == columnCPU {
			needs[i].amount = (n.amount + 1) / 2
		}
	}
	return needs
}

func (j *job) mayBeSmaller() bool { return j.Estimate != "" && !j.AtLeast }

// room returns a copy of what is free on each node under an outlook.
func (f *Forecast) room(o outlook) resourceTable {
	free := f.free.clone()
	if o.assumption == assumeNothing {
		return free
	}
	for i, amount := range f.model.yielded(o).amounts {
		free.amounts[i] += amount
	}
	for _, r := range f.removed {
		if o.yields(r) {
			free.row(r.node).take(r.needs)
		}
	}
	for _, r := range f.assumed {
		if o.yields(r) {
			free.row(r.node).give(r.needs)
		}
	}
	for _, mover := range o.movers {
		if r := mover.leaves; r != nil && !o.yields(r) {
			free.row(r.node).give(r.needs)
		}
	}
	return free
}

// preemption is the part of an outlook that says which pods yield.
type preemption struct {
	priority int32
	ofVMs    bool
}

// yielded returns the room of the snapshot's pods that yield under a favourable outlook.
func (m *Model) yielded(o outlook) resourceTable {
	return m.reclaimable.get(preemption{o.priority, o.preemptsVMs}, func() resourceTable {
		room := newResourceTable(len(m.nodes), m.free.width)
		for _, r := range m.pods.placed {
			if o.yields(r) {
				room.row(r.node).give(r.needs)
			}
		}
		return room
	})
}
