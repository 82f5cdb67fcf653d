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

// ObservedEnd says how a guest ended.
type ObservedEnd struct {
	Cause EndCause
	// Node is where the VMI was at its end.
	Node string
	// Seen is set once a watch, or its list, has shown a sign of the end.
	Seen bool
	// Failed is set if the VMI's final phase is Failed.
	Failed bool
	// Killed is set if the guest was told to shut down, and was still running at the end of its grace period.
	Killed bool
}

// endRetention is how long an end is remembered, at the least.
const endRetention = 10 * time.Minute

// EndHistory remembers the first sign of the end of each VMI and launcher. The objects do not keep that: within moments
// of any end, KubeVirt or another tool may have deleted both. The zero value is ready to use.
type EndHistory struct {
	vmis map[types.UID]vmiEnd
	// pods are by the UID of their VMI. A slice is never changed in place, so that clones can share it.
	pods map[types.UID][]podEnd
	// shuttingDown are the nodes whose kubelets are ending their pods. Only Observe reads it, so a clone has none.
	shuttingDown sets.Set[string]
}

// vmiEnd is what has been seen of a VMI since it was deleted or reached a final phase.
type vmiEnd struct {
	node string
	// version is the resourceVersion at the first sign of the end.
	version string
	// stopped is set if it was deleted before it reached a final phase.
	stopped bool
	// withNode is set if a watch showed its end while its node was shutting down.
	withNode bool
	// orderUnknown is set if it was both deleted and final when its end was first seen.
	orderUnknown bool
	// deletedAt is zero unless it was stopped.
	deletedAt time.Time
	// finalAt is when a watch showed its final phase. It is zero if none has, or if a list showed that first.
	finalAt time.Time
	// phase is the final one, and phaseAt its timestamp by the node's clock.
	phase   virtv1.VirtualMachineInstancePhase
	phaseAt time.Time
	grace   time.Duration
	// seenAt is when it was last observed.
	seenAt time.Time
}

// podEnd is what a launcher looked like when it was first seen to be deleted, or with its guest's container ended.
type podEnd struct {
	uid           types.UID
	node, version string
	// listed is set if a list showed that, and not a watch. Then version may be that of a later change.
	listed bool
	// deletedAt is zero unless its deletion was the first sign.
	deletedAt time.Time
	// disruption is the reason of its DisruptionTarget condition.
	disruption string
	failed     bool
	seenAt     time.Time
}

// Origin says where a version of an object came from.
type Origin int

// The origins of a version.
const (
	// FromList is for a version from a list. Earlier versions may have been missed.
	FromList Origin = iota
	// FromWatch is for a version from a watch, which brings them in order and leaves none out.
	FromWatch
	// FromDeleteEvent is for the version in a watch's event of deletion.
	FromDeleteEvent
)

// Observe takes a version of any object, and remembers it if it shows the end of a VMI or a launcher.
func (e *EndHistory) Observe(o Object, origin Origin, now time.Time) {
	if e.vmis == nil {
		e.vmis = map[types.UID]vmiEnd{}
		e.pods = map[types.UID][]podEnd{}
		e.shuttingDown = sets.New[string]()
	}
	switch o := o.(type) {
	case *corev1.Node:
		e.shuttingDown.Delete(o.Name)
		if NodeShuttingDown(o) && origin != FromDeleteEvent {
			e.shuttingDown.Insert(o.Name)
		}
	case *VMI:
		e.observeVMI(o, origin, now)
	case *corev1.Pod:
		if ControlledBy(o, KindVMI) {
			e.observeLauncher(o, origin, now)
		}
	}
}

func (e *EndHistory) observeVMI(vmi *VMI, origin Origin, now time.Time) {
	deleted := Terminating(vmi) || origin == FromDeleteEvent
	if !deleted && !vmi.IsFinal() {
		return
	}
	end, known := e.vmis[vmi.UID]
	if !known {
		end = vmiEnd{
			node:         vmi.Status.NodeName,
			version:      vmi.ResourceVersion,
			stopped:      deleted && !vmi.IsFinal(),
			withNode:     origin != FromList && e.shuttingDown.Has(vmi.Status.NodeName),
			orderUnknown: deleted && vmi.IsFinal(),
			grace:        GracePeriod(vmi),
		}
	}
	if end.stopped && Terminating(vmi) {
		end.deletedAt = vmi.DeletionTimestamp.Time
	}
	if vmi.IsFinal() && end.phase == "" {
		end.phase = vmi.Status.Phase
		end.phaseAt = PhaseEntered(vmi, end.phase)
		if origin != FromList {
			end.finalAt = now
		}
	}
	end.seenAt = now
	e.vmis[vmi.UID] = end
}

func (e *EndHistory) observeLauncher(pod *corev1.Pod, origin Origin, now time.Time) {
	deleted := Terminating(pod) || origin == FromDeleteEvent
	if !deleted && !GuestContainerEnded(pod) {
		return
	}
	vmi := ControllerUID(pod)
	ends := slices.Clone(e.pods[vmi])
	i := slices.IndexFunc(ends, func(end podEnd) bool { return end.uid == pod.UID })
	if i < 0 {
		i = len(ends)
		ends = append(ends, newPodEnd(pod, origin, now))
	}
	ends[i].seenAt = now
	e.pods[vmi] = ends
}

func newPodEnd(pod *corev1.Pod, origin Origin, now time.Time) podEnd {
	end := podEnd{
		uid:     pod.UID,
		node:    pod.Spec.NodeName,
		version: pod.ResourceVersion,
		listed:  origin == FromList,
		failed:  pod.Status.Phase == corev1.PodFailed,
	}
	switch {
	case Terminating(pod):
		// A pod's deletionTimestamp is the end of its grace period.
		grace := time.Duration(ptr.Deref(pod.DeletionGracePeriodSeconds, 0)) * time.Second
		end.deletedAt = pod.DeletionTimestamp.Add(-grace)
	case origin == FromDeleteEvent:
		end.deletedAt = now
	}
	if c := PodCondition(pod, corev1.DisruptionTarget); c != nil && c.Status == corev1.ConditionTrue {
		end.disruption = c.Reason
	}
	return end
}

// Forget drops the ends of the objects that have long been gone, to bound the memory of a run that lasts for weeks.
func (e *EndHistory) Forget(existing []Object, now time.Time) {
	exists := sets.New[types.UID]()
	for _, o := range existing {
		exists.Insert(o.GetUID())
	}
	needed := func(uid types.UID, seenAt time.Time) bool { return exists.Has(uid) || now.Sub(seenAt) <= endRetention }
	maps.DeleteFunc(e.vmis, func(uid types.UID, end vmiEnd) bool { return !needed(uid, end.seenAt) })
	for vmi, ends := range e.pods {
		kept := Filter(ends, func(end podEnd) bool { return needed(end.uid, end.seenAt) })
		if len(kept) == 0 {
			delete(e.pods, vmi)
		} else {
			e.pods[vmi] = kept
		}
	}
}

// Clone returns a copy that later observations do not change.
func (e *EndHistory) Clone() EndHistory {
	return EndHistory{vmis: maps.Clone(e.vmis), pods: maps.Clone(e.pods)}
}

// ObservedEndOf says how the VMI with a UID has ended.
func (s *Snapshot) ObservedEndOf(uid types.UID) ObservedEnd {
	vmi, found := s.EndHistory.vmis[uid]
	if !found {
		return ObservedEnd{}
	}
	end := ObservedEnd{Node: vmi.node, Seen: true, Failed: vmi.phase == virtv1.Failed}
	pod := s.lastLauncherEnd(uid, vmi.node)
	switch {
	case vmi.stopped:
		end.Cause = EndStopped
		end.Killed = vmi.wasKilled(vmi.deletedAt)
	case vmi.withNode:
		// KubeVirt may delete the launcher before the kubelet has said on it that it was the kubelet who ended it.
		end.Cause = EndPodRemoved
	case vmi.orderUnknown:
		end.Cause = EndUnknown
	case s.hasUnendedLauncher(uid, vmi.node):
		end.Cause = EndUndecided
	case pod != nil && pod.endedGuest(vmi):
		end.Cause = EndPodRemoved
		if pod.disruption == evictedByAPI {
			end.Cause = EndEvicted
		}
		end.Killed = vmi.wasKilled(pod.deletedAt)
	case end.Failed, pod != nil && pod.failed:
		end.Cause = EndCrashed
	case pod != nil:
		end.Cause = EndPoweredOff
	}
	return end
}

// evictedByAPI is the reason that the API server gives a pod's DisruptionTarget condition.
const evictedByAPI = "EvictionByEvictionAPI"

// Evicted reports whether a pod is being deleted through the eviction API.
func Evicted(pod *corev1.Pod) bool {
	condition := PodCondition(pod, corev1.DisruptionTarget)
	return Terminating(pod) && condition != nil && condition.Reason == evictedByAPI
}

// hasUnendedLauncher reports whether a VMI has a pod on a node that has not been seen to end.
func (s *Snapshot) hasUnendedLauncher(vmi types.UID, node string) bool {
	ends := s.EndHistory.pods[vmi]
	for _, pod := range s.PodsOf(vmi) {
		ended := slices.ContainsFunc(ends, func(end podEnd) bool { return end.uid == pod.UID })
		if pod.Spec.NodeName == node && !ended {
			return true
		}
	}
	return false
}

// lastLauncherEnd returns the latest end of a VMI's pods on a node, or nil. A VMI that has been on the node
// before may have older pods there.
func (s *Snapshot) lastLauncherEnd(vmi types.UID, node string) *podEnd {
	var last *podEnd
	for _, end := range s.EndHistory.pods[vmi] {
		if end.node != node {
			continue
		}
		if last == nil || writtenBefore(last.version, end.version) {
			last = &end
		}
	}
	return last
}

// endedGuest reports whether the end of a launcher is what ended its guest.
func (p *podEnd) endedGuest(vmi vmiEnd) bool {
	if p.disruption == corev1.PodReasonTerminationByKubelet {
		return true // A kubelet sets this reason only after the guest has ended, so the order says nothing.
	}
	if p.deletedAt.IsZero() {
		return false
	}
	if !p.listed {
		return writtenBefore(p.version, vmi.version)
	}
	// Only timestamps are left, and of two clocks. A launcher outlives its guest by some seconds,
	// so a deletion within that time came too late to be the cause.
	const longestLinger = 15 * time.Second
	afterGuest := p.deletedAt.Sub(vmi.phaseAt)
	deletedWhileLingering := afterGuest > clockError && afterGuest <= longestLinger
	return !deletedWhileLingering
}

// clockError is allowed for between timestamps, which have whole seconds.
const clockError = time.Second

// wasKilled reports whether a guest that was told to shut down failed only at the end of its grace period.
// The phase alone does not show that, since a guest that obeys may end as Failed too.
func (v vmiEnd) wasKilled(signalledAt time.Time) bool {
	timesKnown := !v.finalAt.IsZero() && !signalledAt.IsZero()
	if v.phase != virtv1.Failed || !timesKnown {
		return false
	}
	return v.finalAt.Sub(signalledAt) >= v.grace-clockError
}

// writtenBefore reports whether one resourceVersion is older than another.
//
// It is also used to order a pod's write and a VMI's. Those may be milliseconds apart, while their timestamps have
// whole seconds and their watches are not in step. Kubernetes promises an order of versions only within one kind, but
// it holds across kinds that share an etcd, as pods and custom resources do unless --etcd-servers-overrides is set.
func writtenBefore(version, other string) bool {
	order, err := resourceversion.CompareResourceVersion(version, other)
	return err == nil && order < 0
}
