package launcher

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	virtv1 "kubevirt.io/api/core/v1"
)

// hostDevices names the device plugin's resource for each GPU and host device of a spec. Those that a claim
// provides have none.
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
func (g *guest) setDevices(pod *corev1.Pod) {
	added := map[string]int64{}
	for _, name := range hostDevices(g.spec) {
		added[name]++
	}
	if g.hasLauncher {
		for _, name := range hostDevices(&g.vmi.Spec) {
			added[name]--
		}
	}
	for name, count := range added {
		if count != 0 {
			addResource(ownResources(pod), corev1.ResourceName(name), *resource.NewQuantity(count, resource.DecimalSI))
		}
	}
}

// unpermittedDevice names a device for which KubeVirt would refuse to make the pod, or returns "".
func (g *guest) unpermittedDevice() string {
	permitted := g.snapshot.KubeVirtConfig().PermittedHostDevices
	if permitted == nil {
		return ""
	}
	for _, name := range hostDevices(g.spec) {
		if !permits(permitted, name) {
			return name
		}
	}
	return ""
}

func permits(list *virtv1.PermittedHostDevices, name string) bool {
	return slices.ContainsFunc(list.PciHostDevices, func(d virtv1.PciHostDevice) bool {
		return d.ResourceName == name
	}) ||
		slices.ContainsFunc(list.MediatedDevices, func(d virtv1.MediatedHostDevice) bool {
			return d.ResourceName == name
		}) ||
		slices.ContainsFunc(list.USB, func(d virtv1.USBHostDevice) bool { return d.ResourceName == name })
}
