package fit

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// job is a request, read once.
type job struct {
	Request
	placedPod
	profile     *profile
	volumes     []confinedVolume
	leaves      *placedPod // nil if there is no source pod, or it has gone
	origin      int        // the node that the pod's predecessor is on
	migrates    bool       // the origin is out of bounds
	memory, cpu int64
	tiers       []tier // by node; nil if the request has no wishes

	// visibleNeeds are those that the scheduler knows of when it picks the node. hidesVolumes is
	// set if there are more: an attachment pod asks for the hot-plugged volumes only afterwards.
	visibleNeeds []need
	hidesVolumes bool
	// doubtfulVolumes are among the needs, but may take no place under an attach limit.
	doubtfulVolumes []csiVolume
}

// tier orders the nodes that fit by how welcome they are. Lower is better, and preferred nodes are below zero.
type tier int32

const (
	tierOrdinary tier = iota
	tierAvoided
)

func (f *Forecast) newJob(r Request) *job {
	m := f.model
	j := &job{
		Request:   r,
		placedPod: m.predicted(r.Pod),
		profile:   m.profileOf(r.Prediction),
		volumes:   m.confinedVolumes(r.Prediction),
		leaves:    f.placedPodFor(r.Leaves),
		origin:    m.nodeNamed(r.From),
		migrates:  r.Leaves != nil || r.Live,
	}
	if r.Leaves != nil {
		j.origin = m.nodeNamed(r.Leaves.Spec.NodeName)
	}
	m.addVolumeNeeds(j)
	j.memory = amounts(j.needs).of(corev1.ResourceMemory)
	j.cpu = amounts(j.needs).of(corev1.ResourceCPU)

	if len(r.Prefer)+len(r.Avoid) > 0 {
		j.tiers = make([]tier, len(m.nodes))
		for i, group := range r.Prefer {
			for _, n := range m.nodesNamed(group) {
				j.tiers[n] = tier(i - len(r.Prefer))
			}
		}
		for _, n := range m.nodesNamed(r.Avoid) {
			j.tiers[n] = tierAvoided
		}
	}
	return j
}

func (f *Forecast) tier(j *job, n int) tier {
	switch {
	case f.states[n].cordoned: // the pod tolerates it, but somebody wants that node empty
		return tierAvoided
	case j.tiers != nil:
		return j.tiers[n]
	}
	return tierOrdinary
}

// schedulable applies those of the scheduler's filters that no other pod affects.
func (f *Forecast) schedulable(j *job, n int, o outlook) bool {
	v := &j.profile.nodes[n]
	if !v.selected && (!v.awaitsLabel || o.assumption < assumeWaiting) || j.profile.repelled(n, f.states[n]) {
		return false
	}
	for i := range j.volumes {
		if !j.volumes[i].hotplugged && !j.volumes[i].reaches[n] {
			return false
		}
	}
	return true
}

// acceptable applies the rules that the scheduler does not know of. Only steering
// keeps a pod off a node that is schedulable but not acceptable.
func (f *Forecast) acceptable(j *job, n int, o outlook) bool {
	if state := f.states[n]; state.draining || state.inMaintenance || !state.ready || j.migrates && n == j.origin {
		return false
	}
	if j.migrates && f.states[n].pausedGuest != "" {
		return false
	}
	if j.profile.nodes[n].otherVendor && o.assumption < assumeBestCase {
		return false
	}
	return f.targeted(j, n) && (j.volumes == nil || j.unreachableVolume(n) == nil)
}

// misleadsScheduler reports whether a node that lacks room for a job has all that the scheduler looks for.
func (j *job) misleadsScheduler(free resourceRow) bool {
	return j.hidesVolumes && !free.lacks(j.visibleNeeds)
}

func (f *Forecast) targeted(j *job, n int) bool {
	return j.Only == nil || j.Only.Matches(labels.Set(f.model.nodes[n].Labels))
}

func (j *job) unreachableVolume(n int) *confinedVolume {
	if i := slices.IndexFunc(j.volumes, func(v confinedVolume) bool { return !v.reaches[n] }); i >= 0 {
		return &j.volumes[i]
	}
	return nil
}

// otherScheduler says why none of the rules need apply to a job, or returns "".
func (j *job) otherScheduler() string {
	if name := j.Pod.Spec.SchedulerName; name != "" && name != corev1.DefaultSchedulerName {
		return fmt.Sprintf("it is placed by the scheduler %s, whose rules are unknown", name)
	}
	return ""
}

// caveat says why a node that passes every rule may still not take a job, or returns "".
func (m *Model) caveat(j *job, node int) string {
	switch {
	case j.otherScheduler() != "":
		return j.otherScheduler()
	case m.usesDRA(j, node):
		return "it claims devices through dynamic resource allocation, which is not forecast"
	}
	return j.Estimate
}
