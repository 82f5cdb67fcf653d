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

// selectorMismatch explains the most basic of the selector's keys that a node
// fails. It reports false if the node fails none.
func selectorMismatch(selector map[string]string, node *corev1.Node) (objection, bool) {
	var missing []string
	for key, want := range selector {
		if got, ok := node.Labels[key]; !ok || got != want {
			missing = append(missing, key)
		}
	}
	if len(missing) == 0 {
		return objection{}, false
	}
	slices.Sort(missing)
	under := func(prefix string) string {
		var names []string
		for _, key := range missing {
			if name, ok := strings.CutPrefix(key, prefix); ok {
				names = append(names, name)
			}
		}
		return text.Some(names)
	}
	unsupported := func(reason report.Reason, what, prose string) objection {
		return objection{
			reason: reason,
			text:   "needs " + what,
			one:    "does not support it",
			many:   "do not support it",
			remedy: advise("%s", prose),
		}
	}
	const restartOnCommonCPU = "add a node with such a CPU, or restart the VM with a CPU model that the other " +
		"nodes support"

	switch {
	case slices.Contains(missing, virtv1.NodeSchedulable):
		return objection{
			reason: report.ReasonNoVirtualization, text: "needs a working virt-handler",
			one:  "is not labelled " + virtv1.NodeSchedulable + "=true",
			many: "are not labelled " + virtv1.NodeSchedulable + "=true",
			remedy: func(node string) remedy.Remedy {
				return remedy.Say("check virt-handler").Kubectl("get", "pods", "-A", "-l", "kubevirt.io=virt-handler",
					"--field-selector", "spec.nodeName="+node)
			},
		}, true
	case slices.Contains(missing, corev1.LabelArchStable) || under(virtv1.VMArchLabel) != "":
		arch := cmp.Or(under(virtv1.VMArchLabel), selector[corev1.LabelArchStable])
		return unsupported(report.ReasonArchitecture, "architecture "+arch,
			"add a node of architecture "+nameOr(arch, "to match")), true
	case under(virtv1.CPUModelVendorLabel) != "":
		return vendorMismatch(under(virtv1.CPUModelVendorLabel), node), true
	case under(virtv1.CPUModelLabel) != "":
		return unsupported(report.ReasonCPUModel, "CPU model "+under(virtv1.CPUModelLabel), restartOnCommonCPU), true
	case under(virtv1.SupportedHostModelMigrationCPU) != "":
		return unsupported(report.ReasonCPUModel,
				"CPU model "+under(virtv1.SupportedHostModelMigrationCPU)+", taken from the host that it started on",
				restartOnCommonCPU),
			true
	case under(virtv1.CPUFeatureLabel) != "":
		return unsupported(report.ReasonCPUFeature, "CPU feature "+under(virtv1.CPUFeatureLabel), restartOnCommonCPU),
			true
	case under(virtv1.HypervLabel) != "":
		return unsupported(report.ReasonHyperV, "Hyper-V enlightenment "+under(virtv1.HypervLabel),
			"add a node that supports it, or turn it off and restart the VM"), true
	case under(virtv1.SupportedMachineTypeLabel) != "":
		return unsupported(report.ReasonMachineType, "machine type "+under(virtv1.SupportedMachineTypeLabel),
			"restart the VM with a machine type that the other nodes support"), true
	}

	// The TSC label comes last, because it may be one that is about to appear.
	if i := slices.IndexFunc(missing, func(key string) bool { return tscIn(key) == 0 }); i >= 0 {
		pair := missing[i] + "=" + selector[missing[i]]
		return objection{
			reason: report.ReasonNodeSelector, text: "needs the node label " + pair,
			one: "lacks it", many: "lack it",
			remedy: adviseSelectedLabel(node, missing[i], selector[missing[i]]),
		}, true
	}
	return tscMismatch(tscIn(missing[0]), node), true
}

// adviseSelectedLabel offers to label a node only where that would last, and would tell no lie about its hardware.
func adviseSelectedLabel(node *corev1.Node, key, value string) advice {
	const prose = "change its node selector, or label a node that suits it"
	_, hasOtherValue := node.Labels[key]
	switch {
	case key == corev1.LabelHostname:
		return advise("take %s out of its node selector", key)
	case isDiscoveredLabel(key):
		return advise("change its node selector, or add a node that has what %s stands for", nameOr(key, "the label"))
	case hasOtherValue:
		return adviseLabel(prose, key, value, "--overwrite")
	default:
		return adviseLabel(prose, key, value)
	}
}

// isDiscoveredLabel knows the labels that the kubelet, virt-handler and node feature discovery set from what they find.
func isDiscoveredLabel(key string) bool {
	discovered := []string{
		corev1.LabelOSStable, corev1.LabelInstanceTypeStable,
		virtv1.CPUManager, virtv1.DeprecatedCPUManager, virtv1.RealtimeLabel, virtv1.SEVLabel, virtv1.SEVESLabel,
	}
	domain, _, _ := strings.Cut(key, "/")
	return slices.Contains(discovered, key) || strings.HasSuffix(domain, "node.kubevirt.io") ||
		domain == "feature.node.kubernetes.io"
}

func vendorMismatch(vendor string, node *corev1.Node) objection {
	has := cmp.Or(cluster.CPUVendor(node.Labels), "no vendor label")
	return objection{
		reason: report.ReasonCPUVendor, text: "needs CPU vendor " + vendor,
		one: "has " + has, many: "have " + has,
		remedy: advise("add a node with that vendor's CPU, or restart the VM instead of migrating it"),
	}
}
