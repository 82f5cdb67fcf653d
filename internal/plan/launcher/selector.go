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

const legacyCPUManager = "cpumanager"

// nodeSelector renders the keys that every launcher of a guest gets. Other keys of
// the running launcher are stale, or were added for one migration only.
func (g *guest) nodeSelector() map[string]string {
	const roomForCPUFeatures = 56
	selector := make(map[string]string, roomForCPUFeatures)
	selector[virtv1.NodeSchedulable] = "true"
	arch := g.spec.Architecture
	switch {
	case arch == "":
	case g.hasGate("CrossArchitectureVirtualization"):
		selector[virtv1.VMArchLabel+arch] = "true"
	default:
		selector[corev1.LabelArchStable] = strings.ToLower(arch)
	}
	maps.Copy(selector, developerConfig(g.snapshot).NodeSelectors)
	maps.Copy(selector, g.spec.NodeSelector)
	maps.Copy(selector, g.namespaceSelector())
	for _, key := range slices.Concat(g.cpuKeys(), g.hyperVKeys(), g.platformKeys()) {
		selector[key] = "true"
	}
	return selector
}

// running returns the selector of the running launcher.
func (g *guest) running() map[string]string { return g.launcher.Spec.NodeSelector }

func developerConfig(s *cluster.Snapshot) virtv1.DeveloperConfiguration {
	return ptr.Deref(s.KubeVirtConfig().DeveloperConfiguration, virtv1.DeveloperConfiguration{})
}

func (g *guest) hasGate(name string) bool {
	return slices.Contains(developerConfig(g.snapshot).FeatureGates, name)
}

// namespaceSelector returns what admission adds to every pod of the namespace.
func (g *guest) namespaceSelector() map[string]string {
	namespace := g.snapshot.Namespaces.Get("", g.vmi.Namespace)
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
		_, applied := g.running()[key]
		return !applied
	})
	return selector
}

func (g *guest) cpuKeys() []string {
	var keys []string
	if g.tsc > 0 && needsTSC(g.spec) {
		keys = append(keys, cluster.TSCLabel+strconv.FormatInt(g.tsc, 10))
	}
	cpu := ptr.Deref(g.spec.Domain.CPU, virtv1.CPU{})
	if cpu.Model != "" && cpu.Model != virtv1.CPUModeHostModel && cpu.Model != virtv1.CPUModeHostPassthrough {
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
		if release := g.snapshot.KubeVirtRelease(); release.Before(1, 8, 0) ||
			!release.Known() && g.running()[legacyCPUManager] != "" {
			return append(keys, legacyCPUManager)
		}
		keys = append(keys, virtv1.CPUManager)
	}
	return keys
}

func (g *guest) hyperVKeys() []string {
	features := g.spec.Domain.Features
	if features == nil || features.Hyperv == nil ||
		!g.hasGate("HypervStrictCheck") && cluster.FirstSuffix(g.running(), virtv1.HypervLabel) == "" {
		return nil
	}
	h := features.Hyperv
	var keys []string
	for name, on := range map[string]bool{
		"vpindex":         enabled(h.VPIndex),
		"runtime":         enabled(h.Runtime),
		"reset":           enabled(h.Reset),
		"synic":           enabled(h.SyNIC),
		"synictimer":      h.SyNICTimer != nil && enabled(&h.SyNICTimer.FeatureState),
		"frequencies":     enabled(h.Frequencies),
		"reenlightenment": enabled(h.Reenlightenment),
		"tlbflush":        h.TLBFlush != nil && enabled(&h.TLBFlush.FeatureState),
		"ipi":             enabled(h.IPI),
	} {
		if on {
			keys = append(keys, virtv1.HypervLabel+name)
		}
	}
	if enabled(h.EVMCS) {
		keys = append(keys, virtv1.CPUModelVendorLabel+"Intel")
	}
	return keys
}

// enabled applies KubeVirt's default: a feature that is named is on.
func enabled(f *virtv1.FeatureState) bool { return f != nil && (f.Enabled == nil || *f.Enabled) }

func (g *guest) platformKeys() []string {
	var keys []string
	machine := g.machine
	if m := g.spec.Domain.Machine; m != nil {
		machine = cmp.Or(machine, m.Type)
	}
	if machine != "" && g.selectsMachine() {
		keys = append(keys, virtv1.SupportedMachineTypeLabel+machine)
	}
	if g.spec.Domain.LaunchSecurity != nil {
		for _, key := range []string{
			virtv1.SEVLabel, virtv1.SEVESLabel, virtv1.SEVSNPLabel, virtv1.SecureExecutionLabel, virtv1.TDXLabel,
		} {
			if g.running()[key] != "" {
				keys = append(keys, key)
			}
		}
	}
	return keys
}

// selectsMachine reports whether this KubeVirt selects nodes by machine type. If
// its version is unknown, a launcher without such a key shows that it does not.
func (g *guest) selectsMachine() bool {
	if cluster.FirstSuffix(g.running(), virtv1.SupportedMachineTypeLabel) != "" {
		return true
	}
	if release := g.snapshot.KubeVirtRelease(); release.Known() {
		return release.Since(1, 5, 1)
	}
	return !g.hasLauncher
}

// keepSourceCPU adds the keys that only a migration target gets. It returns the
// source's CPU vendor if this KubeVirt needs that but does not select it.
func (g *guest) keepSourceCPU(pod *corev1.Pod) (unselected string) {
	var source map[string]string
	if node := g.snapshot.Node(g.origin()); node != nil {
		source = node.Labels
	}
	selector := pod.Spec.NodeSelector
	if cpu := g.spec.Domain.CPU; cpu != nil && cpu.Model == virtv1.CPUModeHostModel {
		g.keepHostModel(selector, source)
	}

	vendor := cluster.CPUVendor(source)
	if vendor == "" || cluster.FirstSuffix(selector, virtv1.CPUModelVendorLabel) != "" {
		return ""
	}
	if release := g.snapshot.KubeVirtRelease(); release.Before(1, 6, 4) ||
		release.Since(1, 7, 0) && release.Before(1, 7, 1) {
		return vendor
	}
	selector[virtv1.CPUModelVendorLabel+vendor] = "true"
	return ""
}

// keepHostModel asks for the CPU of the node that the guest started on. KubeVirt
// takes any CPU key on the launcher as a sign that it has moved, and records that CPU.
func (g *guest) keepHostModel(selector, source map[string]string) {
	moved := false
	for key, value := range g.running() {
		if strings.HasPrefix(key, virtv1.CPUFeatureLabel) ||
			strings.HasPrefix(key, virtv1.SupportedHostModelMigrationCPU) {
			selector[key] = value
			moved = true
		}
	}
	if moved {
		return
	}
	for key, value := range source {
		if model, ok := strings.CutPrefix(key, virtv1.HostModelCPULabel); ok {
			selector[virtv1.SupportedHostModelMigrationCPU+model] = value
		} else if feature, ok := strings.CutPrefix(key, virtv1.HostModelRequiredFeaturesLabel); ok {
			selector[virtv1.CPUFeatureLabel+feature] = value
		}
	}
}

// needsTSC reports whether KubeVirt fixes a guest's frequency when it starts.
func needsTSC(spec *virtv1.VirtualMachineInstanceSpec) bool {
	if cpu := spec.Domain.CPU; cpu != nil && slices.ContainsFunc(cpu.Features, func(f virtv1.CPUFeature) bool {
		return f.Name == "invtsc" && (f.Policy == "require" || f.Policy == "force")
	}) {
		return true
	}
	features := spec.Domain.Features
	return features != nil && features.Hyperv != nil && enabled(features.Hyperv.Reenlightenment)
}

// freshTSC returns the frequency that a guest would be given if it started now.
func freshTSC(s *cluster.Snapshot) int64 {
	if hertz := developerConfig(s).MinimumClusterTSCFrequency; hertz != nil {
		return *hertz
	}
	var lowest int64
	for _, node := range s.Nodes {
		hertz := cluster.TSCOf(node).Hertz
		inUse := node.Labels[virtv1.NodeSchedulable] == "true" || len(s.VMIsOn(node.Name)) > 0
		if hertz > 0 && inUse && (lowest == 0 || hertz < lowest) {
			lowest = hertz
		}
	}
	return lowest
}
