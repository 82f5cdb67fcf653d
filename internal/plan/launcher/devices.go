package launcher

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	virtv1 "kubevirt.io/api/core/v1"
)

// hostDevices returns the device plugin's resource name for each GPU and host device of a spec. It
// leaves out those that a ResourceClaim provides.
func hostDevices(spec *virtv1.VirtualMachineInstanceSpec) []string {
	var names []string
	for _, gpu := range spec.Domain.Devices.GPUs {
		names = append(names, gpu.DeviceName)
	}
	for _, device := range spec.Domain.Devices.HostDevices {
		names = append(names, device.DeviceName)
	}
	return slices.DeleteFunc(names, func(name string) bool { return name == "" })
}

// setDevices applies the devices that have been added to the template, or taken out, since the guest booted.
func (r *renderer) setDevices(pod *corev1.Pod) {
	added := map[string]int64{}
	for _, name := range hostDevices(r.spec) {
		added[name]++
	}
	if r.hasLauncher {
		for _, name := range hostDevices(&r.vmi.Spec) {
			added[name]--
		}
	}
	for name, count := range added {
		if count != 0 {
			resources := editableResources(pod)
			addResource(resources, corev1.ResourceName(name), *resource.NewQuantity(count, resource.DecimalSI))
		}
	}
}

// unpermittedDevice names a device for which KubeVirt would refuse to make the pod, or returns "".
func (r *renderer) unpermittedDevice() string {
	permitted := r.snapshot.KubeVirtConfig().PermittedHostDevices
	if permitted == nil {
		return ""
	}
	for _, name := range hostDevices(r.spec) {
		if !permits(permitted, name) {
			return name
		}
	}
	return ""
}

// permits reports whether a resource name is among the permitted PCI, mediated or USB devices.
func permits(permitted *virtv1.PermittedHostDevices, name string) bool {
	var names []string
	for _, device := range permitted.PciHostDevices {
		names = append(names, device.ResourceName)
	}
	for _, device := range permitted.MediatedDevices {
		names = append(names, device.ResourceName)
	}
	for _, device := range permitted.USB {
		names = append(names, device.ResourceName)
	}
	return slices.Contains(names, name)
}
