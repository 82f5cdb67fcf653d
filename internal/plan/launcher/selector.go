package launcher

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// legacyCPUManager is the label by which KubeVirt before 1.8 selects nodes for dedicated CPUs.
const legacyCPUManager = "cpumanager"

// nodeSelector renders the keys that every launcher of a guest gets. Other keys of
// the running launcher are stale, or were added for one migration only.
func (r *renderer) nodeSelector() map[string]string {
	const roomForCPUFeatures = 56
	selector := make(map[string]string, roomForCPUFeatures)
	selector[virtv1.NodeSchedulable] = "true"
	if arch := r.spec.Architecture; arch != "" {
		if r.hasFeatureGate("CrossArchitectureVirtualization") {
			selector[virtv1.VMArchLabel+arch] = "true"
		} else {
			selector[corev1.LabelArchStable] = strings.ToLower(arch)
		}
	}
	maps.Copy(selector, developerConfig(r.snapshot).NodeSelectors)
	maps.Copy(selector, r.spec.NodeSelector)
	maps.Copy(selector, r.namespaceSelector())
	for _, key := range slices.Concat(r.cpuKeys(), r.hyperVKeys(), r.platformKeys()) {
		selector[key] = "true"
	}
	return selector
}

// currentSelector returns the selector of the running launcher.
func (r *renderer) currentSelector() map[string]string { return r.launcher.Spec.NodeSelector }

// developerConfig returns KubeVirt's developerConfiguration, or an empty one.
func developerConfig(s *cluster.Snapshot) virtv1.DeveloperConfiguration {
	return ptr.Deref(s.KubeVirtConfig().DeveloperConfiguration, virtv1.DeveloperConfiguration{})
}

func (r *renderer) hasFeatureGate(name string) bool {
	return slices.Contains(developerConfig(r.snapshot).FeatureGates, name)
}

// namespaceSelector returns the node selector that admission adds to every pod of the namespace.
func (r *renderer) namespaceSelector() map[string]string {
	namespace := r.snapshot.Namespaces.Get("", r.vmi.Namespace)
	if namespace == nil {
		return nil
	}
	text := cmp.Or(namespace.Annotations["openshift.io/node-selector"],
		namespace.Annotations["scheduler.alpha.kubernetes.io/node-selector"])
	selector, err := labels.ConvertSelectorToLabelsMap(text)
	if err != nil {
		return nil
	}
	// The annotation does nothing without its admission plugin; the launcher shows whether it does.
	maps.DeleteFunc(selector, func(key, _ string) bool {
		_, applied := r.currentSelector()[key]
		return !applied
	})
	return selector
}

// cpuKeys returns the node labels for the guest's TSC frequency, its CPU model and features, and
// real-time or dedicated CPUs.
func (r *renderer) cpuKeys() []string {
	var keys []string
	if r.tscFrequency > 0 && needsTSC(r.spec) {
		keys = append(keys, cluster.TSCLabel+strconv.FormatInt(r.tscFrequency, 10))
	}
	cpu := ptr.Deref(r.spec.Domain.CPU, virtv1.CPU{})
	usesHostCPU := cpu.Model == "" || cpu.Model == virtv1.CPUModeHostModel || cpu.Model == virtv1.CPUModeHostPassthrough
	if !usesHostCPU {
		keys = append(keys, virtv1.CPUModelLabel+cpu.Model)
	}
	for _, feature := range cpu.Features {
		if feature.Policy == "" || feature.Policy == "require" {
			keys = append(keys, virtv1.CPUFeatureLabel+feature.Name)
		}
	}
	if cpu.Realtime != nil {
		keys = append(keys, virtv1.RealtimeLabel)
	}
	if cpu.DedicatedCPUPlacement {
		keys = append(keys, r.cpuManagerKey())
	}
	return keys
}

// cpuManagerKey returns the label by which this KubeVirt selects nodes for dedicated CPUs. If its version is
// unknown, the running launcher shows which.
func (r *renderer) cpuManagerKey() string {
	release := r.snapshot.KubeVirtRelease()
	launcherHasLegacyKey := !release.Known() && r.currentSelector()[legacyCPUManager] != ""
	if launcherHasLegacyKey || release.Before(1, 8, 0) {
		return legacyCPUManager
	}
	return virtv1.CPUManager
}

// hyperVKeys returns the node labels for the guest's Hyper-V enlightenments, if this KubeVirt selects by them.
func (r *renderer) hyperVKeys() []string {
	features := r.spec.Domain.Features
	if features == nil || features.Hyperv == nil {
		return nil
	}
	launcherHasKeys := cluster.FirstSuffix(r.currentSelector(), virtv1.HypervLabel) != ""
	if !launcherHasKeys && !r.hasFeatureGate("HypervStrictCheck") {
		return nil
	}
	h := features.Hyperv
	enlightenments := map[string]bool{
		"vpindex":         enabled(h.VPIndex),
		"runtime":         enabled(h.Runtime),
		"reset":           enabled(h.Reset),
		"synic":           enabled(h.SyNIC),
		"synictimer":      h.SyNICTimer != nil && enabled(&h.SyNICTimer.FeatureState),
		"frequencies":     enabled(h.Frequencies),
		"reenlightenment": enabled(h.Reenlightenment),
		"tlbflush":        h.TLBFlush != nil && enabled(&h.TLBFlush.FeatureState),
		"ipi":             enabled(h.IPI),
	}
	var keys []string
	for name, on := range enlightenments {
		if on {
			keys = append(keys, virtv1.HypervLabel+name)
		}
	}
	if enabled(h.EVMCS) {
		keys = append(keys, virtv1.CPUModelVendorLabel+"Intel")
	}
	return keys
}

// enabled reports whether a feature is on. As in KubeVirt, one that is named is on unless it says otherwise.
func enabled(f *virtv1.FeatureState) bool { return f != nil && ptr.Deref(f.Enabled, true) }

// platformKeys returns the node labels for the guest's machine type and for confidential computing.
func (r *renderer) platformKeys() []string {
	var keys []string
	machine := r.machineType
	if m := r.spec.Domain.Machine; m != nil {
		machine = cmp.Or(machine, m.Type)
	}
	if machine != "" && r.selectsMachineType() {
		keys = append(keys, virtv1.SupportedMachineTypeLabel+machine)
	}
	if r.spec.Domain.LaunchSecurity != nil {
		confidentialKeys := []string{
			virtv1.SEVLabel, virtv1.SEVESLabel, virtv1.SEVSNPLabel, virtv1.SecureExecutionLabel, virtv1.TDXLabel,
		}
		for _, key := range confidentialKeys {
			if r.currentSelector()[key] != "" {
				keys = append(keys, key)
			}
		}
	}
	return keys
}

// selectsMachineType reports whether this KubeVirt selects nodes by machine type. If
// its version is unknown, a launcher without such a key shows that it does not.
func (r *renderer) selectsMachineType() bool {
	if cluster.FirstSuffix(r.currentSelector(), virtv1.SupportedMachineTypeLabel) != "" {
		return true
	}
	if release := r.snapshot.KubeVirtRelease(); release.Known() {
		return release.Since(1, 5, 1)
	}
	return !r.hasLauncher
}

// requireSourceCPU adds to a migration's target the node labels for the source's CPU model and vendor.
// Some releases of KubeVirt do not select the vendor, though the migration needs it. For those, it returns the vendor.
func (r *renderer) requireSourceCPU(pod *corev1.Pod) (unselectedVendor string) {
	var sourceLabels map[string]string
	if node := r.snapshot.Node(r.currentNode()); node != nil {
		sourceLabels = node.Labels
	}
	selector := pod.Spec.NodeSelector
	if cpu := r.spec.Domain.CPU; cpu != nil && cpu.Model == virtv1.CPUModeHostModel {
		r.requireHostModel(selector, sourceLabels)
	}

	vendor := cluster.CPUVendor(sourceLabels)
	hasVendorKey := cluster.FirstSuffix(selector, virtv1.CPUModelVendorLabel) != ""
	if vendor == "" || hasVendorKey {
		return ""
	}
	if !r.selectsCPUVendor() {
		return vendor
	}
	selector[virtv1.CPUModelVendorLabel+vendor] = "true"
	return ""
}

// selectsCPUVendor reports whether this KubeVirt keeps a migration on its CPU vendor. That came
// with 1.6.4 and 1.7.1. An unknown version is taken to.
func (r *renderer) selectsCPUVendor() bool {
	release := r.snapshot.KubeVirtRelease()
	is170 := release.Since(1, 7, 0) && release.Before(1, 7, 1)
	return !release.Before(1, 6, 4) && !is170
}

// requireHostModel adds to a selector the CPU model and features of the node that the guest started on. If the
// running launcher has any such key, KubeVirt takes it that the guest has migrated before, and copies those.
func (r *renderer) requireHostModel(selector, sourceLabels map[string]string) {
	migratedBefore := false
	for key, value := range r.currentSelector() {
		isCPUKey := strings.HasPrefix(key, virtv1.CPUFeatureLabel) ||
			strings.HasPrefix(key, virtv1.SupportedHostModelMigrationCPU)
		if isCPUKey {
			selector[key] = value
			migratedBefore = true
		}
	}
	if migratedBefore {
		return
	}
	for key, value := range sourceLabels {
		if model, ok := strings.CutPrefix(key, virtv1.HostModelCPULabel); ok {
			selector[virtv1.SupportedHostModelMigrationCPU+model] = value
		} else if feature, ok := strings.CutPrefix(key, virtv1.HostModelRequiredFeaturesLabel); ok {
			selector[virtv1.CPUFeatureLabel+feature] = value
		}
	}
}

// needsTSC reports whether KubeVirt fixes a guest's TSC frequency when it starts. It does for the CPU
// feature invtsc, and for Hyper-V's reenlightenment.
func needsTSC(spec *virtv1.VirtualMachineInstanceSpec) bool {
	requiresInvTSC := func(f virtv1.CPUFeature) bool {
		required := f.Policy == "require" || f.Policy == "force"
		return f.Name == "invtsc" && required
	}
	if cpu := spec.Domain.CPU; cpu != nil && slices.ContainsFunc(cpu.Features, requiresInvTSC) {
		return true
	}
	features := spec.Domain.Features
	if features == nil || features.Hyperv == nil {
		return false
	}
	return enabled(features.Hyperv.Reenlightenment)
}

// tscFrequencyAtBoot returns the frequency that a guest would be given if it started now: the configured
// one, or else the lowest of the nodes that can run VMs or do. It is 0 if none is known.
func tscFrequencyAtBoot(s *cluster.Snapshot) int64 {
	if hertz := developerConfig(s).MinimumClusterTSCFrequency; hertz != nil {
		return *hertz
	}
	var lowest int64
	for _, node := range s.Nodes {
		hertz := cluster.TSCOf(node).Hertz
		inUse := node.Labels[virtv1.NodeSchedulable] == "true" || len(s.VMIsOn(node.Name)) > 0
		if hertz <= 0 || !inUse {
			continue
		}
		if lowest == 0 || hertz < lowest {
			lowest = hertz
		}
	}
	return lowest
}
