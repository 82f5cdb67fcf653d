package fit

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	virtv1 "kubevirt.io/api/core/v1"
)

// setSize corrects the launcher's resources where the new pod is known to differ.
// KubeVirt's overhead varies by version, so it is carried over and never computed.
// It says why the size is only an estimate, if it is.
func (g *guest) setSize(pod *corev1.Pod) (estimate string) {
	if g.launcher == nil || len(pod.Spec.Containers) == 0 {
		pod.Spec.Containers = []corev1.Container{{Name: "compute"}}
		g.grow(pod, memoryOf(g.spec), g.cpuOf(g.spec, vCPUs(g.spec.Domain.CPU)))
		return "it has no launcher yet, so its overhead is unknown"
	}

	// What the launcher was sized for.
	memory, cpus := memoryOf(&g.vmi.Spec), vCPUs(g.vmi.Spec.Domain.CPU)
	hotplug := false
	if status := g.vmi.Status.Memory; g.hasCondition(virtv1.VirtualMachineInstanceMemoryChange) {
		hotplug = true
		if wanted := g.vmi.Spec.Domain.Memory; status != nil && status.GuestRequested != nil && wanted != nil && wanted.Guest != nil {
			memory -= wanted.Guest.Value() - status.GuestRequested.Value()
		}
	}
	if t := g.vmi.Status.CurrentCPUTopology; g.hasCondition(virtv1.VirtualMachineInstanceVCPUChange) {
		hotplug = true
		if t != nil {
			cpus = vCPUs(&virtv1.CPU{Sockets: t.Sockets, Cores: t.Cores, Threads: t.Threads})
		}
	}

	var moreMemory, moreCPU int64
	if wanted := memoryOf(g.spec); wanted > 0 && memory > 0 {
		moreMemory = wanted - memory
	}
	// A request that only the VMI has came from a default, which will apply again.
	if _, defaulted := g.vmi.Spec.Domain.Resources.Requests[corev1.ResourceCPU]; !defaulted || !g.spec.Domain.Resources.Requests.Cpu().IsZero() {
		moreCPU = g.cpuOf(g.spec, vCPUs(g.spec.Domain.CPU)) - g.cpuOf(&g.vmi.Spec, cpus)
	}
	if moreMemory != 0 || moreCPU != 0 {
		g.grow(pod, moreMemory, moreCPU)
	}

	_, outdated := g.vmi.Labels[virtv1.OutdatedLauncherImageLabel]
	switch {
	case hotplug:
		return "CPU or memory is being hotplugged, so its new size is an estimate"
	case moreMemory != 0 || moreCPU != 0:
		return "its template has been resized, so its new size is an estimate"
	case outdated:
		return "its launcher is outdated, and the new one's overhead may differ"
	}
	return ""
}

func (g *guest) hasCondition(kind virtv1.VirtualMachineInstanceConditionType) bool {
	return slices.ContainsFunc(g.vmi.Status.Conditions, func(c virtv1.VirtualMachineInstanceCondition) bool {
		return c.Type == kind && c.Status == corev1.ConditionTrue
	})
}

// grow adds bytes and millicores to the container that runs the guest.
func (g *guest) grow(pod *corev1.Pod, memory, cpu int64) {
	pod.Spec.Containers = slices.Clone(pod.Spec.Containers)
	i := max(0, slices.IndexFunc(pod.Spec.Containers, func(c corev1.Container) bool { return c.Name == "compute" }))
	resources := pod.Spec.Containers[i].Resources.DeepCopy()
	if resources.Requests == nil {
		resources.Requests = corev1.ResourceList{}
	}
	add := func(name corev1.ResourceName, amount *resource.Quantity) {
		sum := resources.Requests[name]
		sum.Add(*amount)
		resources.Requests[name] = sum
		if limit, ok := resources.Limits[name]; ok {
			limit.Add(*amount)
			resources.Limits[name] = limit
		}
	}
	name := corev1.ResourceMemory
	if m := g.spec.Domain.Memory; m != nil && m.Hugepages != nil {
		name = corev1.ResourceName(corev1.ResourceHugePagesPrefix + m.Hugepages.PageSize)
	}
	add(name, resource.NewQuantity(memory, resource.BinarySI))
	add(corev1.ResourceCPU, resource.NewMilliQuantity(cpu, resource.DecimalSI))
	pod.Spec.Containers[i].Resources = *resources
}

// memoryOf returns the bytes that a spec asks for, before overhead.
func memoryOf(spec *virtv1.VirtualMachineInstanceSpec) int64 {
	var guest int64
	if m := spec.Domain.Memory; m != nil && m.Guest != nil {
		guest = m.Guest.Value()
	}
	return cmp.Or(spec.Domain.Resources.Requests.Memory().Value(), guest, spec.Domain.Resources.Limits.Memory().Value())
}

// cpuOf returns the millicores that a spec asks for, given its number of vCPUs.
func (g *guest) cpuOf(spec *virtv1.VirtualMachineInstanceSpec, vCPUs int64) int64 {
	if request := spec.Domain.Resources.Requests.Cpu().MilliValue(); request > 0 {
		return request
	}
	ratio := int64(10)
	if dev := g.snapshot.KubeVirtConfig().DeveloperConfiguration; dev != nil && dev.CPUAllocationRatio > 0 {
		ratio = int64(dev.CPUAllocationRatio)
	}
	if cpu := spec.Domain.CPU; cpu != nil && cpu.DedicatedCPUPlacement {
		ratio = 1
	}
	return vCPUs * 1000 / ratio
}

func vCPUs(cpu *virtv1.CPU) int64 {
	if cpu == nil {
		return 1
	}
	return int64(max(cpu.Sockets, 1)) * int64(max(cpu.Cores, 1)) * int64(max(cpu.Threads, 1))
}
