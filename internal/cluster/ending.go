package cluster

import (
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"
)

// EndCause says why a guest no longer runs.
type EndCause int

// A VMI's phase does not tell these apart: a guest whose pod is deleted shuts down in good order, and one that obeys
// its owner's stop may end as Failed. What tells them apart is which of the VMI and its launcher began to end first.
const (
	// EndUnknown is for a VMI that has not ended, or whose end left no trace.
	EndUnknown EndCause = iota
	// EndUndecided is for a VMI that has ended, and whose launcher has yet to show why.
	EndUndecided
	// EndStopped means that the VMI was deleted while it ran, which is how KubeVirt stops and restarts a VM.
	EndStopped
	// EndPoweredOff means that the guest shut itself down.
	EndPoweredOff
	// EndEvicted means that the launcher was evicted through the eviction API.
	EndEvicted
	// EndPodRemoved means that the launcher was deleted, preempted, or ended by its kubelet.
	EndPodRemoved
	// EndCrashed means that the guest failed with nobody asking it to stop.
	EndCrashed
)

// Ending is how a VMI ended.
type Ending struct {
	Cause EndCause
	// Node is where the VMI was at its end.
	Node string
	// Seen is set once a watch, or its list, has shown a sign of the end.
	Seen bool
	// Failed is set if that is the VMI's phase.
	Failed bool
	// Killed is set if the guest was told to shut down, and was still running at the end of its grace period.
	Killed bool
}

// endingsKept is how long an end is remembered, at the least.
const endingsKept = 10 * time.Minute

// Endings remembers the first sign of the end of each VMI and launcher. The objects do not keep that: within moments
// of any end, KubeVirt or another tool may have deleted both. The zero value is ready to use.
type Endings struct {
	vmis map[types.UID]vmiEnd
	// pods are by the UID of their VMI. A slice is never changed in place, so that clones can share it.
	pods map[types.UID][]podEnd
}

type vmiEnd struct {
	node string
	// version is the resourceVersion at the first sign of the end.
	version string
	// stopped is set if its deletion came first, and ambiguous if nobody saw which of deletion and end did.
	stopped, ambiguous bool
	// deletedAt and finalAt are zero until then. finalAt also is if the moment was missed.
	deletedAt, finalAt time.Time
	// phase is the final one, and phaseAt its timestamp by the node's clock.
	phase   virtv1.VirtualMachineInstancePhase
	phaseAt time.Time
	grace   time.Duration
	seenAt  time.Time
}

type podEnd struct {
	uid           types.UID
	node, version string
	// listed is set if the moment was missed, so that version may be that of a later change.
	listed bool
	// deletedAt is zero unless its deletion was the first sign.
	deletedAt time.Time
	// disruption is the reason of its DisruptionTarget condition.
	disruption string
	failed     bool
	seenAt     time.Time
}

// Sighting says how a version of an object came to be seen.
type Sighting int

// The kinds of sighting.
const (
	// Listed versions may follow others that were never seen.
	Listed Sighting = iota
	// Watched versions come in order, with none left out.
	Watched
	// Deleted is the last version that a watch brings.
	Deleted
)

// Observe takes a version of any object.
func (e *Endings) Observe(o Object, how Sighting, now time.Time) {
	if e.vmis == nil {
		e.vmis = map[types.UID]vmiEnd{}
		e.pods = map[types.UID][]podEnd{}
	}
	switch o := o.(type) {
	case *VMI:
		e.observeVMI(o, how, now)
	case *corev1.Pod:
		if ControlledBy(o, KindVMI) {
			e.observeLauncher(o, how, now)
		}
	}
}

func (e *Endings) observeVMI(vmi *VMI, how Sighting, now time.Time) {
	deleted := Terminating(vmi) || how == Deleted
	if !deleted && !vmi.IsFinal() {
		return
	}
	end, known := e.vmis[vmi.UID]
	if !known {
		end = vmiEnd{
			node:      vmi.Status.NodeName,
			version:   vmi.ResourceVersion,
			stopped:   deleted && !vmi.IsFinal(),
			ambiguous: deleted && vmi.IsFinal(),
			grace:     GracePeriod(vmi),
		}
	}
	if end.stopped && Terminating(vmi) {
		end.deletedAt = vmi.DeletionTimestamp.Time
	}
	if vmi.IsFinal() && end.phase == "" {
		end.phase = vmi.Status.Phase
		end.phaseAt = PhaseEntered(vmi, end.phase)
		if how != Listed {
			end.finalAt = now
		}
	}
	end.seenAt = now
	e.vmis[vmi.UID] = end
}

func (e *Endings) observeLauncher(pod *corev1.Pod, how Sighting, now time.Time) {
	if how != Deleted && !Terminating(pod) && !GuestContainerEnded(pod) {
		return
	}
	vmi := ControllerUID(pod)
	ends := slices.Clone(e.pods[vmi])
	i := slices.IndexFunc(ends, func(end podEnd) bool { return end.uid == pod.UID })
	if i < 0 {
		i = len(ends)
		ends = append(ends, newPodEnd(pod, how, now))
	}
	ends[i].seenAt = now
	e.pods[vmi] = ends
}

func newPodEnd(pod *corev1.Pod, how Sighting, now time.Time) podEnd {
	end := podEnd{
		uid:     pod.UID,
		node:    pod.Spec.NodeName,
		version: pod.ResourceVersion,
		listed:  how == Listed,
		failed:  pod.Status.Phase == corev1.PodFailed,
	}
	switch {
	case Terminating(pod):
		// A pod's deletionTimestamp is the end of its grace period.
		grace := time.Duration(ptr.Deref(pod.DeletionGracePeriodSeconds, 0)) * time.Second
		end.deletedAt = pod.DeletionTimestamp.Add(-grace)
	case how == Deleted:
		end.deletedAt = now
	}
	if c := PodCondition(pod, corev1.DisruptionTarget); c != nil && c.Status == corev1.ConditionTrue {
		end.disruption = c.Reason
	}
	return end
}

// Forget drops the ends of the objects that have long been gone, to bound the memory of a run that lasts for weeks.
func (e *Endings) Forget(existing []Object, now time.Time) {
	exists := sets.New[types.UID]()
	for _, o := range existing {
		exists.Insert(o.GetUID())
	}
	needed := func(uid types.UID, seenAt time.Time) bool { return exists.Has(uid) || now.Sub(seenAt) <= endingsKept }
	maps.DeleteFunc(e.vmis, func(uid types.UID, end vmiEnd) bool { return !needed(uid, end.seenAt) })
	for vmi, ends := range e.pods {
		e.pods[vmi] = Filter(ends, func(end podEnd) bool { return needed(end.uid, end.seenAt) })
		if len(e.pods[vmi]) == 0 {
			delete(e.pods, vmi)
		}
	}
}

// Clone returns a copy that later observations do not change.
func (e *Endings) Clone() Endings {
	return Endings{vmis: maps.Clone(e.vmis), pods: maps.Clone(e.pods)}
}

// EndingOf says how the VMI with a UID has ended.
func (s *Snapshot) EndingOf(uid types.UID) Ending {
	vmi, found := s.Endings.vmis[uid]
	if !found {
		return Ending{}
	}
	pod, alive := s.lastLauncherEnd(uid, vmi.node)
	ending := Ending{Node: vmi.node, Seen: true, Failed: vmi.phase == virtv1.Failed}
	switch {
	case vmi.stopped:
		ending.Cause = EndStopped
		ending.Killed = vmi.outlastedGrace(vmi.deletedAt)
	case vmi.ambiguous:
	case alive:
		ending.Cause = EndUndecided
	case pod != nil && pod.tookDown(vmi):
		ending.Cause = EndPodRemoved
		if pod.disruption == evictedByAPI {
			ending.Cause = EndEvicted
		}
		ending.Killed = vmi.outlastedGrace(pod.deletedAt)
	case vmi.phase == virtv1.Failed, pod != nil && pod.failed:
		ending.Cause = EndCrashed
	case pod != nil:
		ending.Cause = EndPoweredOff
	}
	return ending
}

// evictedByAPI is the reason that the API server gives a pod's DisruptionTarget condition.
const evictedByAPI = "EvictionByEvictionAPI"

// lastLauncherEnd returns the end of the pod in which a guest last ran, or nil. A VMI that has been on its
// node before may have older pods there. alive is set if one has not been seen to end.
func (s *Snapshot) lastLauncherEnd(vmi types.UID, node string) (last *podEnd, alive bool) {
	ends := s.Endings.pods[vmi]
	for _, pod := range s.PodsOf(vmi) {
		ended := slices.ContainsFunc(ends, func(end podEnd) bool { return end.uid == pod.UID })
		if pod.Spec.NodeName == node && !ended {
			return nil, true
		}
	}
	for i := range ends {
		if ends[i].node == node && (last == nil || writtenBefore(last.version, ends[i].version)) {
			last = &ends[i]
		}
	}
	return last, false
}

// tookDown reports whether the end of a launcher is what ended its guest.
func (p *podEnd) tookDown(vmi vmiEnd) bool {
	if p.disruption == corev1.PodReasonTerminationByKubelet {
		return true // A kubelet says so only afterwards.
	}
	if p.deletedAt.IsZero() {
		return false
	}
	if !p.listed {
		return writtenBefore(p.version, vmi.version)
	}
	// Only timestamps are left, of two clocks. They clear the pod if it was deleted while it outlived its guest.
	const clockError, longestLinger = time.Second, 15 * time.Second
	afterGuest := p.deletedAt.Sub(vmi.phaseAt)
	return afterGuest <= clockError || afterGuest > longestLinger
}

// outlastedGrace goes by the time that a shutdown took, since a guest that obeys may end as Failed too.
func (v vmiEnd) outlastedGrace(toldAt time.Time) bool {
	const clockError = time.Second
	if v.phase != virtv1.Failed || v.finalAt.IsZero() || toldAt.IsZero() {
		return false
	}
	return v.finalAt.Sub(toldAt) >= v.grace-clockError
}

// writtenBefore also orders a pod's write and a VMI's, which may be milliseconds apart. Their timestamps have whole
// seconds, and their watches are not in step. Kubernetes promises an order of versions only within one kind, but it
// holds across kinds that share an etcd, as pods and custom resources do unless --etcd-servers-overrides parts them.
func writtenBefore(version, other string) bool {
	order, err := resourceversion.CompareResourceVersion(version, other)
	return err == nil && order < 0
}
