package fit

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// selectorMismatch explains the most basic of a node selector's keys that a node
// fails. It reports false if the node fails none.
func selectorMismatch(selector map[string]string, node *corev1.Node) (rejection, bool) {
	missing := missingLabels(selector, node)
	if len(missing) == 0 {
		return rejection{}, false
	}
	if slices.Contains(missing, virtv1.NodeSchedulable) {
		return virtHandlerRejection(), true
	}
	if r, found := hardwareMismatch(missing, selector, node); found {
		return r, true
	}
	// The TSC label comes last, because it may be one that is about to appear.
	for _, key := range missing {
		if tscFrequencyOf(key) == 0 {
			return rejection{
				reason:     report.ReasonNodeSelector,
				aboutPod:   "needs the node label " + key + "=" + selector[key],
				aboutNode:  "lacks it",
				aboutNodes: "lack it",
				remedy:     missingLabelRemedy(node, key, selector[key]),
			}, true
		}
	}
	return tscMismatch(tscFrequencyOf(missing[0]), node), true
}

// missingLabels returns the sorted keys of a selector that a node lacks, or has with another value.
func missingLabels(selector map[string]string, node *corev1.Node) []string {
	var missing []string
	for key, want := range selector {
		if got, ok := node.Labels[key]; !ok || got != want {
			missing = append(missing, key)
		}
	}
	slices.Sort(missing)
	return missing
}

// virtHandlerRejection explains a node that virt-handler has not labelled as schedulable.
func virtHandlerRejection() rejection {
	return rejection{
		reason:     report.ReasonNoVirtualization,
		aboutPod:   "needs a working virt-handler",
		aboutNode:  "is not labelled " + virtv1.NodeSchedulable + "=true",
		aboutNodes: "are not labelled " + virtv1.NodeSchedulable + "=true",
		remedy: func(node string) remedy.Remedy {
			onNode := "spec.nodeName=" + node
			return remedy.Advise("check virt-handler").
				Kubectl("get", "pods", "-A", "-l", "kubevirt.io=virt-handler", "--field-selector", onNode)
		},
	}
}

// hardwareMismatch explains the most basic of the missing labels by which KubeVirt selects hardware.
// It reports false if none of those is missing.
func hardwareMismatch(missing []string, selector map[string]string, node *corev1.Node) (rejection, bool) {
	const useCommonCPU = "add a node with such a CPU, or restart the VM with a CPU model that the other nodes support"

	arch := namesAfterPrefix(missing, virtv1.VMArchLabel)
	if arch != "" || slices.Contains(missing, corev1.LabelArchStable) {
		arch = cmp.Or(arch, selector[corev1.LabelArchStable])
		advice := "add a node of architecture " + safeNameOr(arch, "to match")
		return unsupportedRejection(report.ReasonArchitecture, "architecture "+arch, advice), true
	}
	if vendor := namesAfterPrefix(missing, virtv1.CPUModelVendorLabel); vendor != "" {
		return vendorMismatch(vendor, node), true
	}
	if model := namesAfterPrefix(missing, virtv1.CPUModelLabel); model != "" {
		return unsupportedRejection(report.ReasonCPUModel, "CPU model "+model, useCommonCPU), true
	}
	if model := namesAfterPrefix(missing, virtv1.SupportedHostModelMigrationCPU); model != "" {
		what := "CPU model " + model + ", taken from the host that it started on"
		return unsupportedRejection(report.ReasonCPUModel, what, useCommonCPU), true
	}
	if features := namesAfterPrefix(missing, virtv1.CPUFeatureLabel); features != "" {
		return unsupportedRejection(report.ReasonCPUFeature, "CPU feature "+features, useCommonCPU), true
	}
	if features := namesAfterPrefix(missing, virtv1.HypervLabel); features != "" {
		const advice = "add a node that supports it, or turn it off and restart the VM"
		return unsupportedRejection(report.ReasonHyperV, "Hyper-V enlightenment "+features, advice), true
	}
	if machine := namesAfterPrefix(missing, virtv1.SupportedMachineTypeLabel); machine != "" {
		const advice = "restart the VM with a machine type that the other nodes support"
		return unsupportedRejection(report.ReasonMachineType, "machine type "+machine, advice), true
	}
	return rejection{}, false
}

// namesAfterPrefix lists, for a message, what follows a prefix in the keys that have it. It returns "" if none has.
func namesAfterPrefix(keys []string, prefix string) string {
	var names []string
	for _, key := range keys {
		if name, ok := strings.CutPrefix(key, prefix); ok {
			names = append(names, name)
		}
	}
	return text.ShortList(names)
}

// unsupportedRejection explains a node that does not support something that a VM needs.
func unsupportedRejection(reason report.Reason, what, advice string) rejection {
	return rejection{
		reason:     reason,
		aboutPod:   "needs " + what,
		aboutNode:  "does not support it",
		aboutNodes: "do not support it",
		remedy:     fixedRemedy("%s", advice),
	}
}

// missingLabelRemedy says what to do about a label that a node lacks. It offers to set the label
// only where that would last, and would not misstate the node's hardware.
func missingLabelRemedy(node *corev1.Node, key, value string) remedyFunc {
	const advice = "change its node selector, or label a node that suits it"
	_, hasOtherValue := node.Labels[key]
	switch {
	case key == corev1.LabelHostname:
		return fixedRemedy("take %s out of its node selector", key)
	case isDiscoveredLabel(key):
		name := safeNameOr(key, "the label")
		return fixedRemedy("change its node selector, or add a node that has what %s stands for", name)
	case hasOtherValue:
		return labelNodeRemedy(advice, key, value, "--overwrite")
	default:
		return labelNodeRemedy(advice, key, value)
	}
}

// isDiscoveredLabel reports whether the kubelet, virt-handler or node feature discovery sets a label
// from what it finds on the node.
func isDiscoveredLabel(key string) bool {
	discovered := []string{
		corev1.LabelOSStable, corev1.LabelInstanceTypeStable,
		virtv1.CPUManager, virtv1.DeprecatedCPUManager, virtv1.RealtimeLabel, virtv1.SEVLabel, virtv1.SEVESLabel,
	}
	domain, _, _ := strings.Cut(key, "/")
	inDiscoveredDomain := strings.HasSuffix(domain, "node.kubevirt.io") || domain == "feature.node.kubernetes.io"
	return inDiscoveredDomain || slices.Contains(discovered, key)
}

// vendorMismatch explains a node whose CPU is not of the vendor that a VM needs.
func vendorMismatch(vendor string, node *corev1.Node) rejection {
	actual := cmp.Or(cluster.CPUVendor(node.Labels), "no vendor label")
	return rejection{
		reason:     report.ReasonCPUVendor,
		aboutPod:   "needs CPU vendor " + vendor,
		aboutNode:  "has " + actual,
		aboutNodes: "have " + actual,
		remedy:     fixedRemedy("add a node with that vendor's CPU, or restart the VM instead of migrating it"),
	}
}
