package plan

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// harvesterRaisesQuota reports whether a namespace has only the quota that Harvester
// enlarges for the length of each migration.
func (d *drain) harvesterRaisesQuota(namespace string) bool {
	harvester := d.nodes[0].object.Labels["harvesterhci.io/managed"] == "true" ||
		len(d.snapshot.KubeVirts.In("harvester-system")) > 0
	return harvester && !slices.ContainsFunc(d.snapshot.Quotas.In(namespace), func(quota *corev1.ResourceQuota) bool {
		return quota.Labels["resourcequota.management.cattle.io/default-resource-quota"] != "true" ||
			quota.Annotations["harvesterhci.io/skipResourceQuotaAutoScaling"] == "true"
	})
}

// warnOfHarvesterWish is for a VM that Harvester's own maintenance mode would shut down.
func warnOfHarvesterWish(vm *VM) {
	const label = "harvesterhci.io/maintain-mode-strategy"
	value := vm.VMI.Labels[label]
	if vm.Owner != nil {
		value = cmp.Or(vm.Owner.Labels[label], value)
	}
	asked := "stop"
	if value == "ShutdownAndRestartAfterEnable" {
		asked = "restart"
	}
	if strings.HasPrefix(value, "Shutdown") && onDrain(vm) == "" {
		vm.node.warn(
			"VM %s has the label %s=%s, which vmdrain does not follow; the annotation %s=%s asks it for the like",
			vm.Ref(), label, value, OnDrainAnnotation, asked)
	}
}
