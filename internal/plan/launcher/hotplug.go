package launcher

import (
	corev1 "k8s.io/api/core/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// While CPU or memory is being hot-plugged, the VMI's spec has the new size, and its launcher the old.

// hotplugsCPU reports whether the VMI's number of vCPUs is being changed.
func (r *renderer) hotplugsCPU() bool {
	return cluster.TrueCondition(r.vmi, virtv1.VirtualMachineInstanceVCPUChange) != nil
}

// hotplugsMemory reports whether the VMI's memory is being changed.
func (r *renderer) hotplugsMemory() bool {
	return cluster.TrueCondition(r.vmi, virtv1.VirtualMachineInstanceMemoryChange) != nil
}

// launchedCPU returns the millicores, before overhead, that the launcher was sized for.
func (r *renderer) launchedCPU() int64 {
	spec := &r.vmi.Spec
	wanted := vCPUs(spec.Domain.CPU)
	if !r.hotplugsCPU() {
		return r.cpuOf(spec, wanted)
	}
	present := wanted
	if t := r.vmi.Status.CurrentCPUTopology; t != nil {
		present = vCPUs(&virtv1.CPU{Sockets: t.Sockets, Cores: t.Cores, Threads: t.Threads})
	}
	switch {
	case r.vmi.IsCPUDedicated():
		return r.cpuOf(spec, wanted) - (wanted-present)*1000
	case spec.Domain.Resources.Requests.Cpu().IsZero():
		return r.cpuOf(spec, present)
	default:
		// KubeVirt has raised the VMI's request, so only the launcher still has the old one.
		requests := r.launcherRequests()
		return requests.Cpu().MilliValue()
	}
}

// launchedMemory returns the bytes, before overhead, that the launcher was sized for.
func (r *renderer) launchedMemory() int64 {
	spec := &r.vmi.Spec
	memory := memoryOf(spec)
	if !r.hotplugsMemory() {
		return memory
	}
	added := r.memoryBeingAdded()
	if spec.Domain.Resources.Requests.Memory().IsZero() {
		return memory - r.overcommitted(added)
	}
	memory -= added
	// KubeVirt raises a request that was below the guest's memory to all of it, and so by more than was added.
	launcherRequest := r.launcherRequests()[memoryResource(spec)]
	if launcherRequest.IsZero() {
		return memory
	}
	return min(memory, launcherRequest.Value())
}

// memoryBeingAdded returns how many more bytes the VMI's spec gives the guest than it has been asked
// to have so far. It is 0 if either is unknown.
func (r *renderer) memoryBeingAdded() int64 {
	status := r.vmi.Status.Memory
	if status == nil || status.GuestRequested == nil {
		return 0
	}
	wanted := r.vmi.Spec.Domain.Memory
	if wanted == nil || wanted.Guest == nil {
		return 0
	}
	return wanted.Guest.Value() - status.GuestRequested.Value()
}

// overcommitted returns what a launcher requests for some bytes of guest memory, under KubeVirt's
// memoryOvercommit. That applies only to a VMI with no request of its own, and never to huge pages.
func (r *renderer) overcommitted(bytes int64) int64 {
	percent := int64(developerConfig(r.snapshot).MemoryOvercommit)
	if percent <= 0 || memoryResource(&r.vmi.Spec) != corev1.ResourceMemory {
		return bytes
	}
	return bytes * 100 / percent
}

// launcherRequests returns the requests of the container that runs the guest now.
func (r *renderer) launcherRequests() corev1.ResourceList {
	return r.launcher.Spec.Containers[guestContainerIndex(r.launcher)].Resources.Requests
}
