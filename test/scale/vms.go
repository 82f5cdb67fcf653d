package scale

import (
	"fmt"
	"maps"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"
)

const (
	virtVersion       = "kubevirt.io/v1"
	overheadMebibytes = 300
)

// addVMs deals VMs out to the nodes. One in ten runs Windows and needs its TSC
// frequency, and one in ten is in a group of five that keep apart.
func (g *generator) addVMs() {
	g.add(&virtv1.KubeVirt{
		TypeMeta:   typeMeta(virtVersion, "KubeVirt"),
		ObjectMeta: g.meta(systemNamespace, "kubevirt", nil),
		Status:     virtv1.KubeVirtStatus{Phase: virtv1.KubeVirtPhaseDeployed, ObservedKubeVirtVersion: "v1.9.0"},
	})
	const groupSize = 5
	for group := 0; group*groupSize < g.size.VMs; group++ {
		namespace := g.namespace()
		apart := g.random.IntN(10) == 0
		labels := map[string]string{"group": fmt.Sprintf("group-%04d", group)}
		for i := group * groupSize; i < min((group+1)*groupSize, g.size.VMs); i++ {
			name := fmt.Sprintf("vm-%04d", i)
			g.addDisk(namespace, name)
			spec := g.vmiSpec(name, g.random.IntN(10) == 0)
			if apart {
				spec.Affinity = antiAffinity(labels, corev1.LabelHostname)
			}
			g.addVM(g.meta(namespace, name, labels), spec, i%g.size.Nodes)
		}
	}
}

func (g *generator) vmiSpec(claim string, windows bool) virtv1.VirtualMachineInstanceSpec {
	memory := resource.NewQuantity(2<<30<<g.random.IntN(5), resource.BinarySI)
	spec := virtv1.VirtualMachineInstanceSpec{
		Architecture:     "amd64",
		EvictionStrategy: new(virtv1.EvictionStrategyLiveMigrate),
		Networks:         []virtv1.Network{*virtv1.DefaultPodNetwork()},
		Volumes: []virtv1.Volume{
			{Name: "root", VolumeSource: virtv1.VolumeSource{DataVolume: &virtv1.DataVolumeSource{Name: claim}}},
		},
		Domain: virtv1.DomainSpec{
			CPU: &virtv1.CPU{
				Model:   virtv1.CPUModeHostModel,
				Cores:   1 << g.random.IntN(4),
				Sockets: 1,
				Threads: 1,
			},
			Memory:    &virtv1.Memory{Guest: memory},
			Machine:   &virtv1.Machine{Type: "q35"},
			Firmware:  &virtv1.Firmware{UUID: g.uid()},
			Resources: virtv1.ResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceMemory: *memory}},
			Devices: virtv1.Devices{
				Disks: []virtv1.Disk{
					{Name: "root", DiskDevice: virtv1.DiskDevice{Disk: &virtv1.DiskTarget{Bus: virtv1.DiskBusVirtio}}},
				},
				Interfaces: []virtv1.Interface{*virtv1.DefaultMasqueradeNetworkInterface()},
			},
		},
	}
	if windows {
		spec.Domain.Features = &virtv1.Features{
			Hyperv: &virtv1.FeatureHyperv{Reenlightenment: &virtv1.FeatureState{}, VPIndex: &virtv1.FeatureState{}},
		}
	}
	return spec
}

func (g *generator) addVM(meta metav1.ObjectMeta, spec virtv1.VirtualMachineInstanceSpec, node int) {
	vm := &virtv1.VirtualMachine{
		TypeMeta:   typeMeta(virtVersion, "VirtualMachine"),
		ObjectMeta: meta,
		Spec: virtv1.VirtualMachineSpec{
			RunStrategy: new(virtv1.RunStrategyAlways),
			Template: &virtv1.VirtualMachineInstanceTemplateSpec{
				ObjectMeta: metav1.ObjectMeta{Labels: meta.Labels},
				Spec:       spec,
			},
		},
		Status: virtv1.VirtualMachineStatus{
			Created:         true,
			Ready:           true,
			PrintableStatus: virtv1.VirtualMachineStatusRunning,
		},
	}
	vm.Annotations = map[string]string{
		"kubevirt.io/latest-observed-api-version":  "v1",
		"kubevirt.io/storage-observed-api-version": "v1",
	}
	vm.Finalizers = []string{virtv1.VirtualMachineControllerFinalizer}

	vmi := &virtv1.VirtualMachineInstance{
		TypeMeta:   typeMeta(virtVersion, "VirtualMachineInstance"),
		ObjectMeta: g.meta(meta.Namespace, meta.Name, meta.Labels),
		Spec:       spec,
		Status: virtv1.VirtualMachineInstanceStatus{
			Phase:           virtv1.Running,
			NodeName:        NodeName(node),
			Machine:         &virtv1.Machine{Type: machineType},
			MigrationMethod: virtv1.LiveMigration,
			Memory: &virtv1.MemoryStatus{
				GuestAtBoot:  spec.Domain.Memory.Guest,
				GuestCurrent: spec.Domain.Memory.Guest,
			},
			GuestOSInfo: virtv1.VirtualMachineInstanceGuestOSInfo{
				Name:          "Fedora Linux",
				ID:            "fedora",
				Version:       "42",
				KernelRelease: "6.14.0",
			},
			Interfaces: []virtv1.VirtualMachineInstanceNetworkInterface{
				{Name: "default", IP: "10.0.2.2", InterfaceName: "eth0"},
			},
			Conditions: []virtv1.VirtualMachineInstanceCondition{
				{
					Type:               virtv1.VirtualMachineInstanceReady,
					Status:             corev1.ConditionTrue,
					LastTransitionTime: meta.CreationTimestamp,
				},
				{Type: virtv1.VirtualMachineInstanceIsMigratable, Status: corev1.ConditionTrue},
			},
		},
	}
	vmi.Annotations = vm.Annotations
	vmi.Finalizers = vm.Finalizers
	vmi.OwnerReferences = ownedBy(vm.TypeMeta, vm)
	for _, phase := range []virtv1.VirtualMachineInstancePhase{
		virtv1.Pending, virtv1.Scheduling, virtv1.Scheduled, virtv1.Running,
	} {
		vmi.Status.PhaseTransitionTimestamps = append(vmi.Status.PhaseTransitionTimestamps,
			virtv1.VirtualMachineInstancePhaseTransitionTimestamp{
				Phase:                    phase,
				PhaseTransitionTimestamp: vmi.CreationTimestamp,
			})
	}
	if spec.Domain.Features != nil {
		vmi.Status.TopologyHints = &virtv1.TopologyHints{TSCFrequency: new(hardwareOf(node).tscHertz)}
	}
	g.add(vm, vmi, g.launcher(vmi, node))
}

func (g *generator) launcher(vmi *virtv1.VirtualMachineInstance, node int) *corev1.Pod {
	labels := map[string]string{
		virtv1.AppLabel:       "virt-launcher",
		virtv1.CreatedByLabel: string(vmi.UID),
		virtv1.NodeNameLabel:  NodeName(node),
	}
	maps.Copy(labels, vmi.Labels)
	meta := g.meta(vmi.Namespace, "virt-launcher-"+vmi.Name+"-"+g.hex(5), labels)
	meta.OwnerReferences = ownedBy(vmi.TypeMeta, vmi)
	meta.Annotations = map[string]string{
		virtv1.DomainAnnotation:                   vmi.Name,
		"kubectl.kubernetes.io/default-container": "compute",
	}
	for hook, verb := range map[string]string{"pre": "freeze", "post": "unfreeze"} {
		meta.Annotations[hook+".hook.backup.velero.io/container"] = "compute"
		meta.Annotations[hook+".hook.backup.velero.io/command"] = fmt.Sprintf(
			`["/usr/bin/virt-freezer", "--%s", "--name", %q, "--namespace", %q]`, verb, vmi.Name, vmi.Namespace)
	}

	compute := g.container("compute",
		requests(100*int64(vmi.Spec.Domain.CPU.Cores), vmi.Spec.Domain.Memory.Guest.Value()>>20+overheadMebibytes))
	compute.Resources.Limits = corev1.ResourceList{kvmDevice: resource.MustParse("1")}
	compute.Resources.Requests[kvmDevice] = resource.MustParse("1")
	compute.Resources.Requests[corev1.ResourceEphemeralStorage] = resource.MustParse("50M")
	compute.Command = []string{
		"/usr/bin/virt-launcher-monitor", "--qemu-timeout", "314s", "--name", vmi.Name, "--uid", string(vmi.UID),
		"--namespace", vmi.Namespace,
		"--kubevirt-share-dir", "/var/run/kubevirt", "--ephemeral-disk-dir", "/var/run/kubevirt-ephemeral-disks",
		"--container-disk-dir", "/var/run/kubevirt/container-disks", "--grace-period-seconds", "45", "--hook-sidecars",
		"0", "--run-as-nonroot",
	}
	console := g.container("guest-console-log", requests(5, 35))
	console.RestartPolicy = new(corev1.ContainerRestartPolicyAlways)

	spec := &corev1.PodSpec{
		InitContainers: []corev1.Container{console},
		Containers:     []corev1.Container{compute},
		RestartPolicy:  corev1.RestartPolicyNever,
		Affinity:       vmi.Spec.Affinity,
		NodeSelector: map[string]string{
			corev1.LabelArchStable:                   "amd64",
			virtv1.NodeSchedulable:                   "true",
			virtv1.SupportedMachineTypeLabel + "q35": "true",
		},
	}
	if vmi.Status.TopologyHints != nil {
		spec.NodeSelector[hardwareOf(node).tscLabel()] = "true"
	}
	for _, name := range []string{
		"private", "public", "sockets", "virt-bin-share-dir", "libvirt-runtime", "ephemeral-disks", "hotplug-disks",
	} {
		mount(spec, name, "/var/run/kubevirt/"+name, corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}})
	}
	mount(spec, "root", "/var/run/kubevirt-private/vmi-disks/root", corev1.VolumeSource{
		PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: vmi.Name},
	})
	return g.runningPod(meta, spec, node)
}
