package platform

import (
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// HarvesterMaintenanceLabel says what Harvester's own maintenance mode does with a VM.
const HarvesterMaintenanceLabel = "harvesterhci.io/maintain-mode-strategy"

// HarvesterShutdown returns the value of HarvesterMaintenanceLabel if it asks for a shutdown, and otherwise "".
// restarts is set if Harvester would start the VM again at once. The VM may be nil.
func HarvesterShutdown(vm *cluster.VM, vmi *cluster.VMI) (value string, restarts bool) {
	value = vmi.Labels[HarvesterMaintenanceLabel]
	if vm != nil && vm.Labels[HarvesterMaintenanceLabel] != "" {
		value = vm.Labels[HarvesterMaintenanceLabel]
	}
	if !strings.HasPrefix(value, "Shutdown") {
		return "", false
	}
	return value, value == "ShutdownAndRestartAfterEnable"
}

// HarvesterRaisesQuota reports whether a node is Harvester's, and a namespace has only the quota that Harvester
// enlarges for the length of each migration.
func HarvesterRaisesQuota(s *cluster.Snapshot, node *corev1.Node, namespace string) bool {
	isHarvester := node.Labels["harvesterhci.io/managed"] == "true" || len(s.KubeVirts.In("harvester-system")) > 0
	if !isHarvester {
		return false
	}
	for _, quota := range s.Quotas.In(namespace) {
		isRanchers := quota.Labels["resourcequota.management.cattle.io/default-resource-quota"] == "true"
		optsOut := quota.Annotations["harvesterhci.io/skipResourceQuotaAutoScaling"] == "true"
		if !isRanchers || optsOut {
			return false
		}
	}
	return true
}
