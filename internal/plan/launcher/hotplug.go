package launcher

import (
	corev1 "k8s.io/api/core/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// While CPU or memory is being hot-plugged, the VMI's spec has the new size, and its launcher the old.

func (g *guest) plugsCPU() bool {
	return cluster.TrueCondition(g.vmi, virtv1.VirtualMachineInstanceVCPUChange) != nil
}

func (g *guest) plugsMemory() bool {
	return cluster.TrueCondition(g.vmi, virtv1.VirtualMachineInstanceMemoryChange) != nil
}

// launchedCPU returns the millicores, before overhead, that the launcher was sized for.
func (g *guest) launchedCPU() int64 {
	spec := &g.vmi.Spec
	wanted := vCPUs(spec.Domain.CPU)
	if !g.plugsCPU() {
		return g.cpuOf(spec, wanted)
	}
	present := wanted
	if t := g.vmi.Status.CurrentCPUTopology; t != nil {
		present = vCPUs(&virtv1.CPU{Sockets: t.Sockets, Cores: t.Cores, Threads: t.Threads})
	}
	switch {
	case g.vmi.IsCPUDedicated():
		return g.cpuOf(spec, wanted) - (wanted-present)*1000
	case spec.Domain.Resources.Requests.Cpu().IsZero():
		return g.cpuOf(spec, present)
	default:
		// KubeVirt has raised the VMI's request, so only the launcher still has the old one.
		requests := g.launcherRequests()
		return requests.Cpu().MilliValue()
	}
}

// launchedMemory returns the bytes, before overhead, that the launcher was sized for.
func (g *guest) launchedMemory() int64 {
	spec := &g.vmi.Spec
	memory := memoryOf(spec)
	if !g.plugsMemory() {
		return memory
	}
	status := g.vmi.Status.Memory
	wanted := spec.Domain.Memory
	if status != nil && status.GuestRequested != nil && wanted != nil && wanted.Guest != nil {
		added := wanted.Guest.Value() - status.GuestRequested.Value()
		if spec.Domain.Resources.Requests.Memory().IsZero() {
			return memory - g.overcommitted(added)
		}
		memory -= added
	}
	// A request that was below the guest's memory is raised to all of it, and so by more than was added.
	launched := g.launcherRequests()[memoryResource(spec)]
	if launched.IsZero() || spec.Domain.Resources.Requests.Memory().IsZero() {
		return memory
	}
	return min(memory, launched.Value())
}

// overcommitted returns what a launcher asks for some guest memory, if its VMI has no request.
func (g *guest) overcommitted(bytes int64) int64 {
	percent := int64(developerConfig(g.snapshot).MemoryOvercommit)
	if percent <= 0 || memoryResource(&g.vmi.Spec) != corev1.ResourceMemory {
		return bytes
	}
	return bytes * 100 / percent
}

func (g *guest) launcherRequests() corev1.ResourceList {
	return g.launcher.Spec.Containers[guestContainerIndex(g.launcher)].Resources.Requests
}
