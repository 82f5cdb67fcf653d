package fit

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	schedulinghelper "k8s.io/component-helpers/scheduling/corev1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// Preemption is the room that the scheduler would make for a pod by powering VMs off.
type Preemption struct {
	Node string
	// Launchers are those that are the likeliest to be chosen there.
	Launchers []*corev1.Pod
}

// findPreemption is for a pod that certainly has no node otherwise. It finds the VMs that the scheduler
// would preempt for it, and returns nil if preempting VMs would not give it a node either.
func (f *Forecast) findPreemption(pending *pendingPod, movable []*pendingPod) *Preemption {
	assume := newAssumptions(assumePreemption, movable, pending)
	if assume.preemptBelow <= f.model.lowestVMPriority {
		return nil
	}
	assume.preemptsVMs = true
	p := f.newPackerFor(pending, assume)
	n := p.firstFit(p.items[0])
	if n == noNode {
		return nil
	}
	victims := f.victims(pending, n, assume)
	if len(victims) == 0 {
		return nil
	}
	return &Preemption{Node: f.model.nodes[n].Name, Launchers: victims}
}

// victims picks launchers on node n, from the lowest priority up, until a pod has room there. If it
// is not room that the pod lacks, any of them may be the obstacle, so it returns them all.
func (f *Forecast) victims(pending *pendingPod, n int, assume assumptions) []*corev1.Pod {
	launchers := f.preemptibleLaunchers(n, assume)
	assume.preemptsVMs = false
	free := f.freeUnder(assume).row(n)
	lackedRoom := free.lacks(pending.needs)
	var victims []*corev1.Pod
	for _, launcher := range launchers {
		if lackedRoom && !free.lacks(pending.needs) {
			break
		}
		free.add(launcher.needs)
		victims = append(victims, launcher.pod)
	}
	return victims
}

// preemptibleLaunchers returns the launchers on node n that may be preempted, from the lowest priority up.
func (f *Forecast) preemptibleLaunchers(n int, assume assumptions) []*placedPod {
	preemptible := func(placed *placedPod) bool {
		if placed.node != n || !cluster.IsLauncher(placed.pod) {
			return false
		}
		return !cluster.Terminating(placed.pod) && assume.mayPreempt(placed)
	}
	launchers := cluster.Filter(f.launchersOn(n), preemptible)
	launchers = append(launchers, cluster.Filter(f.added, preemptible)...)
	slices.SortStableFunc(launchers, func(a, b *placedPod) int {
		return cmp.Compare(schedulinghelper.PodPriority(a.pod), schedulinghelper.PodPriority(b.pod))
	})
	return launchers
}
