package cluster

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"
)

// Launcher returns the pod that a VMI runs in or, before it has a node, starts
// in. It is nil if there is none.
func (s *Snapshot) Launcher(vmi *VMI) *corev1.Pod {
	var newest *corev1.Pod
	for _, pod := range s.PodsOf(vmi.UID) {
		onOtherNode := vmi.Status.NodeName != "" && pod.Spec.NodeName != vmi.Status.NodeName
		if Finished(pod) || onOtherNode {
			continue
		}
		if newest == nil || newest.CreationTimestamp.Before(&pod.CreationTimestamp) {
			newest = pod
		}
	}
	return newest
}

// VMIOf returns the VMI that a launcher belongs to, or nil if that is gone.
func (s *Snapshot) VMIOf(launcher *corev1.Pod) *VMI { return controllerOf(launcher, s.VMIs) }

// IsLosingGuest reports whether a launcher, however Ready, is not or will soon not be
// where its guest runs: the VM has been told to shut down, or runs on another node.
func (s *Snapshot) IsLosingGuest(launcher *corev1.Pod) bool {
	vmi := s.VMIOf(launcher)
	if vmi == nil {
		return false
	}
	if Terminating(vmi) || vmi.IsFinal() {
		return true
	}
	if vmi.IsRunning() && vmi.Status.NodeName != launcher.Spec.NodeName {
		return true
	}
	vm := s.VMOf(vmi)
	if vm == nil {
		return false
	}
	strategy, _ := vm.RunStrategy()
	return strategy == virtv1.RunStrategyHalted || hasStopRequest(vm, vmi)
}

// hasStopRequest reports whether a VM has a request to stop this VMI, or whichever it has.
func hasStopRequest(vm *VM, vmi *VMI) bool {
	return slices.ContainsFunc(vm.Status.StateChangeRequests, func(r virtv1.VirtualMachineStateChangeRequest) bool {
		return r.Action == virtv1.StopRequest && ptr.Deref(r.UID, vmi.UID) == vmi.UID
	})
}

// GuestContainer is the container of a launcher in which the guest runs.
const GuestContainer = "compute"

// GuestContainerEnded reports whether a launcher can no longer run a guest. A sidecar may keep the pod itself alive.
func GuestContainerEnded(launcher *corev1.Pod) bool {
	return Finished(launcher) || guestContainerEnd(launcher) != nil
}

// GuestContainerEndedAt returns when the guest's container ended, by the node's clock, or zero.
func GuestContainerEndedAt(launcher *corev1.Pod) time.Time {
	if end := guestContainerEnd(launcher); end != nil {
		return end.FinishedAt.Time
	}
	return time.Time{}
}

func guestContainerEnd(launcher *corev1.Pod) *corev1.ContainerStateTerminated {
	for _, c := range launcher.Status.ContainerStatuses {
		if c.Name == GuestContainer {
			return c.State.Terminated
		}
	}
	return nil
}
