package launcher

import (
	"cmp"
	"maps"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// setSize corrects the launcher's resources where the new pod is known to differ.
// KubeVirt's overhead varies by version, so it is carried over and never computed.
// It says why the size is only an estimate, if it is, and whether the pod can only be larger.
func (g *guest) setSize(pod *corev1.Pod) (estimate string, atLeast bool) {
	if len(g.launcher.Spec.Containers) == 0 {
		pod.Spec.Containers = []corev1.Container{{Name: cluster.GuestContainer}}
		g.grow(pod, memoryOf(g.spec), g.cpuOf(g.spec, vCPUs(g.spec.Domain.CPU)))
		return "it has no launcher yet, so its overhead is unknown", false
	}

	memory := g.launchedMemory()
	g.moveMemory(pod, memory)
	var moreMemory, moreCPU int64
	if next := memoryOf(g.spec); next > 0 && memory > 0 {
		moreMemory = next - memory
	}
	// A request that only the VMI has came from a default, which will apply again.
	if _, defaulted := g.vmi.Spec.Domain.Resources.Requests[corev1.ResourceCPU]; !defaulted ||
		!g.spec.Domain.Resources.Requests.Cpu().IsZero() {
		moreCPU = g.cpuOf(g.spec, vCPUs(g.spec.Domain.CPU)) - g.launchedCPU()
	}
	if moreMemory != 0 || moreCPU != 0 {
		g.grow(pod, moreMemory, moreCPU)
	}

	_, outdated := g.vmi.Labels[virtv1.OutdatedLauncherImageLabel]
	switch {
	case g.plugsMemory() || g.plugsCPU():
		// What is added is known, and the overhead grows with it.
		onlyGrows := g.migrates && !outdated && moreMemory >= 0 && moreCPU >= 0
		return "CPU or memory is being hotplugged, so its new size is an estimate", onlyGrows
	case moreMemory != 0 || moreCPU != 0:
		return "its template has been resized, so its new size is an estimate", false
	case outdated:
		return "its launcher is outdated, and the new one's overhead may differ", false
	}
	return "", false
}

// grow adds bytes and millicores to the container that runs the guest.
func (g *guest) grow(pod *corev1.Pod, memory, cpu int64) {
	resources := ownResources(pod)
	addResource(resources, memoryResource(g.spec), *resource.NewQuantity(memory, resource.BinarySI))
	addResource(resources, corev1.ResourceCPU, *resource.NewMilliQuantity(cpu, resource.DecimalSI))
}

// moveMemory is for a template that has gained or lost huge pages, or has others.
func (g *guest) moveMemory(pod *corev1.Pod, bytes int64) {
	from := memoryResource(&g.vmi.Spec)
	to := memoryResource(g.spec)
	if from == to {
		return
	}
	resources := ownResources(pod)
	addResource(resources, from, *resource.NewQuantity(-bytes, resource.BinarySI))
	addResource(resources, to, *resource.NewQuantity(bytes, resource.BinarySI))
}

// addResource changes a request, and the limit that goes with it. Only CPU and memory can do without one.
func addResource(resources *corev1.ResourceRequirements, name corev1.ResourceName, amount resource.Quantity) {
	request := resources.Requests[name]
	request.Add(amount)
	limit, limited := resources.Limits[name]
	limit.Add(amount)
	switch {
	case name == corev1.ResourceCPU, name == corev1.ResourceMemory:
		resources.Requests[name] = request
		if limited {
			resources.Limits[name] = limit
		}
	case request.Sign() > 0:
		resources.Requests[name] = request
		resources.Limits[name] = request
	default:
		delete(resources.Requests, name)
		delete(resources.Limits, name)
	}
}

// memoryResource names the resource that a guest's memory is taken from.
func memoryResource(spec *virtv1.VirtualMachineInstanceSpec) corev1.ResourceName {
	if m := spec.Domain.Memory; m != nil && m.Hugepages != nil {
		return corev1.ResourceName(corev1.ResourceHugePagesPrefix + m.Hugepages.PageSize)
	}
	return corev1.ResourceMemory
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
	if configured := developerConfig(g.snapshot).CPUAllocationRatio; configured > 0 {
		ratio = int64(configured)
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

// addAutomaticLimits gives the guest's container the limits that KubeVirt sets once
// a quota counts them. A launcher that is older than the quota has none.
func (g *guest) addAutomaticLimits(pod *corev1.Pod) {
	quotas := g.snapshot.Quotas.In(pod.Namespace)
	if len(quotas) == 0 || g.snapshot.KubeVirtRelease().Before(1, 5, 0) && !g.hasGate("AutoResourceLimitsGate") {
		return
	}
	resources := ownResources(pod)
	memory := int64(float64(resources.Requests.Memory().Value()) * g.memoryLimitRatio())
	for name, limit := range map[corev1.ResourceName]*resource.Quantity{
		corev1.ResourceMemory: resource.NewQuantity(memory, resource.BinarySI),
		corev1.ResourceCPU:    resource.NewQuantity(vCPUs(g.spec.Domain.CPU), resource.DecimalSI),
	} {
		counted := g.quotaCountsLimits(name)
		_, limited := resources.Limits[name]
		own, hasOwn := g.spec.Domain.Resources.Limits[name]
		// An automatic limit follows the size, and does not grow by the same amount as the request.
		outgrown := (g.plugsCPU() || g.plugsMemory()) && !hasOwn && !g.vmi.IsCPUDedicated()
		if !counted || limited && !outgrown {
			continue
		}
		if hasOwn {
			limit = &own
		}
		resources.Limits[name] = *limit
	}
}

func (g *guest) quotaCountsLimits(name corev1.ResourceName) bool {
	return slices.ContainsFunc(g.snapshot.Quotas.In(g.vmi.Namespace), func(q *corev1.ResourceQuota) bool {
		_, found := q.Spec.Hard["limits."+name]
		return found
	})
}

func (g *guest) memoryLimitRatio() float64 {
	const usual = 2
	if namespace := g.snapshot.Namespaces.Get("", g.vmi.Namespace); namespace != nil {
		if ratio, err := strconv.ParseFloat(namespace.Labels[virtv1.AutoMemoryLimitsRatioLabel], 64); err == nil &&
			ratio >= 1 {
			return ratio
		}
	}
	return usual
}

// ownResources returns those of the container that runs the guest, no longer shared with the snapshot.
func ownResources(pod *corev1.Pod) *corev1.ResourceRequirements {
	pod.Spec.Containers = slices.Clone(pod.Spec.Containers)
	i := guestContainerIndex(pod)
	shared := pod.Spec.Containers[i].Resources.DeepCopy()
	own := &pod.Spec.Containers[i].Resources
	own.Requests = corev1.ResourceList{}
	own.Limits = corev1.ResourceList{}
	maps.Copy(own.Requests, shared.Requests)
	maps.Copy(own.Limits, shared.Limits)
	return own
}

func guestContainerIndex(pod *corev1.Pod) int {
	return max(0,
		slices.IndexFunc(pod.Spec.Containers, func(c corev1.Container) bool {
			return c.Name == cluster.GuestContainer
		}))
}
