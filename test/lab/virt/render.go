package virt

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/test/lab/internal/control"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/knob"
)

// launcherKey names the pod made for a cause, which is the VMI itself or a
// migration. A fixed name means that no retry can create a second pod.
func launcherKey(vmi *instance, cause types.UID) control.Key {
	return control.Key{Namespace: vmi.Namespace, Name: fmt.Sprintf("%s-%s-%s", appLauncher, vmi.Name, suffix(cause))}
}

func suffix(uid types.UID) string { return string(uid[:5]) }

// renderLauncher renders a pod afresh from a VMI, as KubeVirt does for every pod.
func (s *StandIn) renderLauncher(vmi *instance, cause types.UID) *corev1.Pod {
	const launcherGraceSeconds = 30
	spec := vmi.Spec.DeepCopy()
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace:       vmi.Namespace,
			Name:            launcherKey(vmi, cause).Name,
			Labels:          maps.Clone(vmi.Labels),
			Annotations:     map[string]string{virtv1.DomainAnnotation: vmi.Name},
			OwnerReferences: controlledBy(vmi),
		},
		Spec: corev1.PodSpec{
			Containers: []corev1.Container{
				{Name: "compute", Image: appLauncher, Resources: launcherResources(vmi)},
			},
			Volumes: slices.Concat(emptyDirs("private", "public", "sockets", "ephemeral-disks"),
				claimVolumes(vmi, false), secretVolumes(vmi)),
			RestartPolicy:                 corev1.RestartPolicyNever,
			TerminationGracePeriodSeconds: ptr.To(graceSeconds(vmi) + launcherGraceSeconds),
			NodeSelector:                  s.nodeSelector(vmi),
			Affinity:                      launcherAffinity(vmi),
			Tolerations:                   spec.Tolerations,
			TopologySpreadConstraints:     spec.TopologySpreadConstraints,
			SchedulerName:                 spec.SchedulerName,
			PriorityClassName:             spec.PriorityClassName,
		},
	}
	metav1.SetMetaDataLabel(&pod.ObjectMeta, virtv1.AppLabel, appLauncher)
	metav1.SetMetaDataLabel(&pod.ObjectMeta, virtv1.CreatedByLabel, string(vmi.UID))
	knob.ExitsItself.To(true).Apply(&pod.ObjectMeta)
	return pod
}

// renderTarget renders the pod that is to receive a migration.
func (s *StandIn) renderTarget(m *migration, vmi *instance, source *corev1.Pod, sourceNode *corev1.Node) *corev1.Pod {
	pod := s.renderLauncher(vmi, m.UID)
	pod.Labels[virtv1.MigrationJobLabel] = string(m.UID)
	pod.Annotations[virtv1.MigrationJobNameAnnotation] = m.Name

	affinity := pod.Spec.Affinity
	if affinity.PodAntiAffinity == nil {
		affinity.PodAntiAffinity = &corev1.PodAntiAffinity{}
	}
	required := &affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	*required = append(*required, corev1.PodAffinityTerm{
		LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{virtv1.CreatedByLabel: string(vmi.UID)}},
		TopologyKey:   corev1.LabelHostname,
	})

	selector := pod.Spec.NodeSelector
	if vmi.Spec.Domain.CPU.Model == virtv1.CPUModeHostModel {
		maps.Copy(selector, hostModelSelector(source, sourceNode))
	}
	if s.profile == Current && len(withPrefix(selector, virtv1.CPUModelVendorLabel)) == 0 {
		maps.Copy(selector, withPrefix(sourceNode.Labels, virtv1.CPUModelVendorLabel))
	}
	for key, value := range m.Spec.AddedNodeSelector {
		if _, taken := selector[key]; !taken {
			selector[key] = value
		}
	}
	return pod
}

// hostModelSelector returns the labels of the CPU that a host-model guest runs on. One that has migrated
// before keeps the CPU of the node where it booted, which is in its launcher's selector.
func hostModelSelector(source *corev1.Pod, sourceNode *corev1.Node) map[string]string {
	selector := withPrefix(source.Spec.NodeSelector, virtv1.CPUFeatureLabel)
	maps.Copy(selector, withPrefix(source.Spec.NodeSelector, virtv1.SupportedHostModelMigrationCPU))
	if len(selector) > 0 {
		return selector
	}
	selector = relabel(sourceNode.Labels, virtv1.HostModelCPULabel, virtv1.SupportedHostModelMigrationCPU)
	maps.Copy(selector, relabel(sourceNode.Labels, virtv1.HostModelRequiredFeaturesLabel, virtv1.CPUFeatureLabel))
	return selector
}

// withPrefix returns the labels whose keys have a prefix.
func withPrefix(labels map[string]string, prefix string) map[string]string {
	return relabel(labels, prefix, prefix)
}

// relabel returns the labels that have one prefix, with another in its place.
func relabel(labels map[string]string, from, to string) map[string]string {
	result := map[string]string{}
	for key, value := range labels {
		if name, ok := strings.CutPrefix(key, from); ok {
			result[to+name] = value
		}
	}
	return result
}

func (s *StandIn) nodeSelector(vmi *instance) map[string]string {
	selector := map[string]string{corev1.LabelArchStable: vmi.Spec.Architecture}
	require := func(label string) { selector[label] = "true" }
	require(virtv1.NodeSchedulable)
	if developer := s.configuration().DeveloperConfiguration; developer != nil {
		maps.Copy(selector, developer.NodeSelectors)
	}
	maps.Copy(selector, vmi.Spec.NodeSelector)

	cpu := vmi.Spec.Domain.CPU
	if cpu.Model != virtv1.CPUModeHostModel && cpu.Model != virtv1.CPUModeHostPassthrough {
		require(virtv1.CPUModelLabel + cpu.Model)
	}
	for _, feature := range cpu.Features {
		if feature.Policy == "" || feature.Policy == "require" {
			require(virtv1.CPUFeatureLabel + feature.Name)
		}
	}
	if hints := vmi.Status.TopologyHints; hints != nil && hints.TSCFrequency != nil {
		require(tscSchedulingLabel(*hints.TSCFrequency))
	}
	if s.profile == Current {
		require(virtv1.SupportedMachineTypeLabel + ptr.Deref(vmi.Status.Machine, *vmi.Spec.Domain.Machine).Type)
	}
	switch {
	case cpu.DedicatedCPUPlacement && s.profile == Current:
		require("kubevirt.io/cpumanager")
	case cpu.DedicatedCPUPlacement:
		require("cpumanager")
	}
	return selector
}

func launcherAffinity(vmi *instance) *corev1.Affinity {
	affinity := ptr.To(ptr.Deref(vmi.Spec.Affinity.DeepCopy(), corev1.Affinity{}))
	var absent []corev1.NodeSelectorRequirement
	forbid := func(label string) {
		absent = append(absent, corev1.NodeSelectorRequirement{Key: label, Operator: corev1.NodeSelectorOpDoesNotExist})
	}
	if vmi.Spec.Domain.CPU.Model == virtv1.CPUModeHostModel {
		forbid(virtv1.NodeHostModelIsObsoleteLabel)
	}
	for _, feature := range vmi.Spec.Domain.CPU.Features {
		if feature.Policy == "forbid" {
			forbid(virtv1.CPUFeatureLabel + feature.Name)
		}
	}
	if len(absent) == 0 {
		return affinity
	}
	if affinity.NodeAffinity == nil {
		affinity.NodeAffinity = &corev1.NodeAffinity{}
	}
	if affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution == nil {
		affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution = &corev1.NodeSelector{
			NodeSelectorTerms: []corev1.NodeSelectorTerm{{}},
		}
	}
	terms := affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms
	for i := range terms {
		terms[i].MatchExpressions = append(terms[i].MatchExpressions, absent...)
	}
	return affinity
}

func launcherResources(vmi *instance) corev1.ResourceRequirements {
	const mebibyte = 1 << 20
	domain := vmi.Spec.Domain
	vCPUs := int64(max(1, domain.CPU.Cores)) * int64(max(1, domain.CPU.Sockets)) * int64(max(1, domain.CPU.Threads))

	// Devices and huge pages must have limits, equal to their requests.
	limits := corev1.ResourceList{}
	add := func(name string) {
		count := limits[corev1.ResourceName(name)]
		limits[corev1.ResourceName(name)] = *resource.NewQuantity(count.Value()+1, resource.DecimalSI)
	}
	for _, device := range []string{"kvm", "tun", "vhost-net"} {
		add("devices.kubevirt.io/" + device)
	}
	for _, gpu := range domain.Devices.GPUs {
		add(gpu.DeviceName)
	}
	for _, device := range domain.Devices.HostDevices {
		add(device.DeviceName)
	}

	guest := domain.Resources.Requests.Memory()
	memory := guest.Value()/512 + (280+8*vCPUs)*mebibyte
	if domain.Memory != nil && domain.Memory.Hugepages != nil {
		limits[corev1.ResourceName(corev1.ResourceHugePagesPrefix+domain.Memory.Hugepages.PageSize)] = *guest
	} else {
		memory += guest.Value()
	}

	requests := limits.DeepCopy()
	requests[corev1.ResourceMemory] = *resource.NewQuantity(memory, resource.BinarySI)
	requests[corev1.ResourceEphemeralStorage] = resource.MustParse("50M")
	cpu := domain.Resources.Requests.Cpu()
	switch {
	case !cpu.IsZero():
		requests[corev1.ResourceCPU] = *cpu
	case domain.CPU.DedicatedCPUPlacement:
		requests[corev1.ResourceCPU] = *resource.NewQuantity(vCPUs, resource.DecimalSI)
	default:
		requests[corev1.ResourceCPU] = *resource.NewMilliQuantity(100*vCPUs, resource.DecimalSI)
	}
	return corev1.ResourceRequirements{Requests: requests, Limits: limits}
}

func emptyDirs(names ...string) []corev1.Volume {
	volumes := make([]corev1.Volume, len(names))
	for i, name := range names {
		volumes[i] = corev1.Volume{
			Name:         name,
			VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}},
		}
	}
	return volumes
}

// claimVolumes returns either the VMI's hotplugged PVCs or its others.
func claimVolumes(vmi *instance, hotplugged bool) []corev1.Volume {
	var volumes []corev1.Volume
	for _, volume := range vmi.Spec.Volumes {
		if claim, hot := claimOf(volume); claim != "" && hot == hotplugged {
			source := corev1.VolumeSource{
				PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim},
			}
			volumes = append(volumes, corev1.Volume{Name: volume.Name, VolumeSource: source})
		}
	}
	return volumes
}

func secretVolumes(vmi *instance) []corev1.Volume {
	var volumes []corev1.Volume
	for _, volume := range vmi.Spec.Volumes {
		if volume.Secret != nil {
			source := corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: volume.Secret.SecretName}}
			volumes = append(volumes, corev1.Volume{Name: volume.Name, VolumeSource: source})
		}
	}
	return volumes
}
