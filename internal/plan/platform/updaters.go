package platform

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// UpdaterOf names the tool that has marked a node as one that it is about to drain, or returns "".
func UpdaterOf(node *corev1.Node) string {
	updaters := []struct {
		name      string
		hasMarked func(*corev1.Node) bool
	}{
		{"the Machine Config Operator", markedByMachineConfig},
		{"kured", markedByKured},
		{"the SR-IOV operator", markedBySRIOV},
		{"medik8s", markedByMedik8s},
	}
	for _, updater := range updaters {
		if updater.hasMarked(node) {
			return updater.name
		}
	}
	return ""
}

func markedByMachineConfig(node *corev1.Node) bool {
	// The request for a drain lasts from just before the cordon until just before the uncordon.
	wantsDrain := strings.HasPrefix(machineConfig(node, "desiredDrain"), "drain-")
	return wantsDrain || wantsNewMachineConfig(node)
}

func markedByKured(node *corev1.Node) bool {
	return metav1.HasAnnotation(node.ObjectMeta, "weave.works/kured-reboot-in-progress")
}

func markedBySRIOV(node *corev1.Node) bool {
	state := node.Annotations["sriovnetwork.openshift.io/state"]
	return state != "" && state != "Idle"
}

func markedByMedik8s(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool {
		return taint.Key == "medik8s.io/drain"
	})
}

// MachineConfigIsUpdating reports whether the Machine Config Operator is at any step of a node's update.
func MachineConfigIsUpdating(node *corev1.Node) bool {
	drainPending := machineConfig(node, "desiredDrain") != machineConfig(node, "lastAppliedDrain")
	working := machineConfig(node, "state") == "Working"
	return wantsNewMachineConfig(node) || drainPending || working
}

func wantsNewMachineConfig(node *corev1.Node) bool {
	return machineConfig(node, "desiredConfig") != machineConfig(node, "currentConfig")
}

// machineConfig returns one of the Machine Config Operator's annotations on a node.
func machineConfig(node *corev1.Node, name string) string {
	return node.Annotations["machineconfiguration.openshift.io/"+name]
}
