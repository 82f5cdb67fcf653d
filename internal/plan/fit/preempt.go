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

// preemption is for a job that certainly has no place otherwise. It returns nil if no VM's going would give it one.
func (f *Forecast) preemption(j *job, movers []*job) *Preemption {
	o := newOutlook(assumePreemption, movers, j)
	if o.priority <= f.model.lowestVMPriority {
		return nil
	}
	o.preemptsVMs = true
	p := f.newProblem([]*job{j}, o)
	n := p.firstFit(p.items[0])
	if n == noNode {
		return nil
	}
	victims := f.victims(j, n, o)
	if len(victims) == 0 {
		return nil
	}
	return &Preemption{Node: f.model.nodes[n].Name, Launchers: victims}
}

// victims takes the launchers of the lowest priority until a job has room on a node. If it is
// not room that the job lacks, any of them may be in its way.
func (f *Forecast) victims(j *job, n int, o outlook) []*corev1.Pod {
	onNode := func(r *placedPod) bool {
		return r.node == n && cluster.IsLauncher(r.pod) && !cluster.Terminating(r.pod) && o.preempts(r)
	}
	candidates := cluster.Filter(f.model.pods.placed, func(r *placedPod) bool { return onNode(r) && !f.gone.has(r.id) })
	candidates = append(candidates, cluster.Filter(f.assumed, onNode)...)
	slices.SortStableFunc(candidates, func(a, b *placedPod) int {
		return cmp.Compare(schedulinghelper.PodPriority(a.pod), schedulinghelper.PodPriority(b.pod))
	})

	o.preemptsVMs = false
	free := f.room(o).row(n)
	lacksRoom := free.lacks(j.needs)
	var pods []*corev1.Pod
	for _, r := range candidates {
		if lacksRoom && !free.lacks(j.needs) {
			break
		}
		free.give(r.needs)
		pods = append(pods, r.pod)
	}
	return pods
}
