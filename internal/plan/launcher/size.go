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
func (r *renderer) setSize(pod *corev1.Pod) (estimate string, atLeast bool) {
	if !r.hasContainers() {
		pod.Spec.Containers = []corev1.Container{{Name: cluster.GuestContainer}}
		r.addToGuestContainer(pod, memoryOf(r.spec), r.cpuOf(r.spec, vCPUs(r.spec.Domain.CPU)))
		return "it has no launcher yet, so its overhead is unknown", false
	}

	memory := r.launchedMemory()
	r.switchMemoryResource(pod, memory)
	var moreMemory int64
	if next := memoryOf(r.spec); next > 0 && memory > 0 {
		moreMemory = next - memory
	}
	moreCPU := r.extraCPU()
	resized := moreMemory != 0 || moreCPU != 0
	if resized {
		r.addToGuestContainer(pod, moreMemory, moreCPU)
	}

	_, outdated := r.vmi.Labels[virtv1.OutdatedLauncherImageLabel]
	switch {
	case r.hotplugsMemory() || r.hotplugsCPU():
		// What is added is known, and the overhead grows with it.
		nothingShrinks := moreMemory >= 0 && moreCPU >= 0
		onlyGrows := r.migrates && !outdated && nothingShrinks
		return "CPU or memory is being hotplugged, so its new size is an estimate", onlyGrows
	case resized:
		return "its template has been resized, so its new size is an estimate", false
	case outdated:
		return "its launcher is outdated, and the new one's overhead may differ", false
	}
	return "", false
}

// extraCPU returns how many more millicores the new pod requests than the running launcher. It may be negative.
func (r *renderer) extraCPU() int64 {
	_, vmiHasRequest := r.vmi.Spec.Domain.Resources.Requests[corev1.ResourceCPU]
	if vmiHasRequest && r.spec.Domain.Resources.Requests.Cpu().IsZero() {
		return 0 // A request that only the VMI has came from a default, which will apply again.
	}
	return r.cpuOf(r.spec, vCPUs(r.spec.Domain.CPU)) - r.launchedCPU()
}

// addToGuestContainer adds bytes and millicores to the container that runs the guest.
func (r *renderer) addToGuestContainer(pod *corev1.Pod, memory, cpu int64) {
	resources := editableResources(pod)
	addResource(resources, memoryResource(r.spec), *resource.NewQuantity(memory, resource.BinarySI))
	addResource(resources, corev1.ResourceCPU, *resource.NewMilliQuantity(cpu, resource.DecimalSI))
}

// switchMemoryResource moves the guest's bytes from one resource to another, if its template has gained or
// lost huge pages, or has changed their size.
func (r *renderer) switchMemoryResource(pod *corev1.Pod, bytes int64) {
	from := memoryResource(&r.vmi.Spec)
	to := memoryResource(r.spec)
	if from == to {
		return
	}
	resources := editableResources(pod)
	addResource(resources, from, *resource.NewQuantity(-bytes, resource.BinarySI))
	addResource(resources, to, *resource.NewQuantity(bytes, resource.BinarySI))
}

// addResource adds an amount, which may be negative, to a request and to its limit. Only CPU and memory can
// do without a limit. Any other resource gets one equal to its request, and is dropped if none is left.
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

// memoryOf returns the bytes that a spec asks for, before overhead: its request, or else its guest memory,
// or else its limit.
func memoryOf(spec *virtv1.VirtualMachineInstanceSpec) int64 {
	var guest int64
	if m := spec.Domain.Memory; m != nil && m.Guest != nil {
		guest = m.Guest.Value()
	}
	return cmp.Or(spec.Domain.Resources.Requests.Memory().Value(), guest, spec.Domain.Resources.Limits.Memory().Value())
}

// cpuOf returns the millicores that a spec asks for: its request, or else a share of a core for each vCPU.
func (r *renderer) cpuOf(spec *virtv1.VirtualMachineInstanceSpec, vCPUs int64) int64 {
	if request := spec.Domain.Resources.Requests.Cpu().MilliValue(); request > 0 {
		return request
	}
	const defaultVCPUsPerCore = 10
	vCPUsPerCore := int64(defaultVCPUsPerCore)
	if configured := developerConfig(r.snapshot).CPUAllocationRatio; configured > 0 {
		vCPUsPerCore = int64(configured)
	}
	if hasDedicatedCPUs(spec) {
		vCPUsPerCore = 1
	}
	return vCPUs * 1000 / vCPUsPerCore
}

func hasDedicatedCPUs(spec *virtv1.VirtualMachineInstanceSpec) bool {
	return spec.Domain.CPU != nil && spec.Domain.CPU.DedicatedCPUPlacement
}

// vCPUs multiplies sockets, cores and threads. Each is 1 if it is unset, and cpu may be nil.
func vCPUs(cpu *virtv1.CPU) int64 {
	if cpu == nil {
		return 1
	}
	return int64(max(cpu.Sockets, 1)) * int64(max(cpu.Cores, 1)) * int64(max(cpu.Threads, 1))
}

// addAutomaticLimits gives the guest's container the limits that KubeVirt sets once
// a quota counts them. A launcher that is older than the quota has none.
func (r *renderer) addAutomaticLimits(pod *corev1.Pod) {
	if len(r.snapshot.Quotas.In(pod.Namespace)) == 0 {
		return
	}
	needsGate := r.snapshot.KubeVirtRelease().Before(1, 5, 0)
	if needsGate && !r.hasFeatureGate("AutoResourceLimitsGate") {
		return
	}
	resources := editableResources(pod)
	memory := int64(float64(resources.Requests.Memory().Value()) * r.memoryLimitRatio())
	cores := vCPUs(r.spec.Domain.CPU)
	r.addAutomaticLimit(resources, corev1.ResourceMemory, *resource.NewQuantity(memory, resource.BinarySI))
	r.addAutomaticLimit(resources, corev1.ResourceCPU, *resource.NewQuantity(cores, resource.DecimalSI))
}

// addAutomaticLimit sets the limit of one resource, if a quota counts it and the container has none that is
// up to date. A limit in the spec wins over the automatic one.
func (r *renderer) addAutomaticLimit(
	resources *corev1.ResourceRequirements, name corev1.ResourceName, automatic resource.Quantity,
) {
	if !r.quotaCountsLimits(name) {
		return
	}
	specLimit, specHasLimit := r.spec.Domain.Resources.Limits[name]
	// An automatic limit follows the size, and does not grow by the same amount as the request.
	hotplugging := r.hotplugsCPU() || r.hotplugsMemory()
	outgrown := hotplugging && !specHasLimit && !r.vmi.IsCPUDedicated()
	if _, hasLimit := resources.Limits[name]; hasLimit && !outgrown {
		return
	}
	if specHasLimit {
		resources.Limits[name] = specLimit
	} else {
		resources.Limits[name] = automatic
	}
}

// quotaCountsLimits reports whether any quota of the namespace caps the limits of a resource.
func (r *renderer) quotaCountsLimits(name corev1.ResourceName) bool {
	return slices.ContainsFunc(r.snapshot.Quotas.In(r.vmi.Namespace), func(q *corev1.ResourceQuota) bool {
		_, found := q.Spec.Hard["limits."+name]
		return found
	})
}

// memoryLimitRatio returns how many times its request an automatic memory limit is. A namespace's label can set that.
func (r *renderer) memoryLimitRatio() float64 {
	const defaultRatio = 2
	namespace := r.snapshot.Namespaces.Get("", r.vmi.Namespace)
	if namespace == nil {
		return defaultRatio
	}
	ratio, err := strconv.ParseFloat(namespace.Labels[virtv1.AutoMemoryLimitsRatioLabel], 64)
	if err == nil && ratio >= 1 {
		return ratio
	}
	return defaultRatio
}

// editableResources returns the resources of the container that runs the guest. It first copies them
// within the pod, so that changing them does not change the snapshot. Neither list is nil.
func editableResources(pod *corev1.Pod) *corev1.ResourceRequirements {
	pod.Spec.Containers = slices.Clone(pod.Spec.Containers)
	resources := &pod.Spec.Containers[guestContainerIndex(pod)].Resources
	original := resources.DeepCopy()
	resources.Requests = corev1.ResourceList{}
	resources.Limits = corev1.ResourceList{}
	maps.Copy(resources.Requests, original.Requests)
	maps.Copy(resources.Limits, original.Limits)
	return resources
}

// guestContainerIndex returns the index of the container that runs the guest, or 0 if none has its name.
func guestContainerIndex(pod *corev1.Pod) int {
	for i := range pod.Spec.Containers {
		if pod.Spec.Containers[i].Name == cluster.GuestContainer {
			return i
		}
	}
	return 0
}
