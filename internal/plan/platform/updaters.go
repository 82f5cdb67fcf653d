package platform

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// Stage is how far an updater has come with a node.
type Stage int

const (
	// NotDue means that no updater wants the node.
	NotDue Stage = iota
	// Due means that an updater has marked the node, and may not take it for days.
	Due
	// PartlyDraining means that an updater evicts only a few of the node's pods, and will not reboot it.
	PartlyDraining
	// Taking means that an updater may begin to evict all the node's pods at any moment.
	Taking
	// Draining means that it has also closed the node to new pods. That lasts until it gives the node back.
	Draining
)

// Update is what an updater is doing to a node.
type Update struct {
	// Updater names the tool, for a message.
	Updater string
	Stage   Stage
	Outcome Outcome
	// DelayFlag is the tool's own flag that makes it wait before it evicts, if it has one.
	DelayFlag string
	// Unmarked is set if nothing on the node will show that it is due, should the tool give up for now.
	Unmarked bool
	// UntilUncordon is set if the tool goes on until it lifts its cordon, whatever other sign there is by then.
	UntilUncordon bool
}

// Outcome is what an updater does with a node that it has drained.
type Outcome int

const (
	// Returned means that it puts the node back in service by itself, after a reboot at most.
	Returned Outcome = iota
	// KeptOut means that the node stays out until someone ends its maintenance.
	KeptOut
	// Removed means that the node never comes back.
	Removed
)

// The taints with which two updaters keep new pods off a node.
const (
	Medik8sTaint   = "medik8s.io/drain"
	KarpenterTaint = "karpenter.sh/disrupted"
)

// The annotations of a node from which an updater's stage is read.
const (
	machineConfigPrefix = "machineconfiguration.openshift.io/"
	kuredMark           = "weave.works/kured-reboot-in-progress"
	sriovState          = "sriovnetwork.openshift.io/state"
	talosMark           = "talos.dev/cordoned"
)

// IsUpdatersAnnotation reports whether an annotation of a node bears on its Update.
func IsUpdatersAnnotation(key string) bool {
	others := []string{kuredMark, sriovState, talosMark}
	return strings.HasPrefix(key, machineConfigPrefix) || slices.Contains(others, key)
}

// Updates tells what the updaters are doing in one snapshot.
type Updates struct {
	kured kuredLocks
}

// FindUpdates reads those signs of the updaters that are not on the nodes.
func FindUpdates(s *cluster.Snapshot) Updates { return Updates{kured: findKuredLocks(s)} }

// Of returns a node's update. Of several, it returns the one that has come furthest.
func (u Updates) Of(node *corev1.Node) Update {
	var furthest Update
	for _, update := range []Update{
		{Updater: "the Machine Config Operator", Stage: machineConfigStage(node)},
		u.kured.updateOf(node),
		{Updater: "the SR-IOV operator", Stage: sriovStage(node)},
		{Updater: "Talos", Stage: talosStage(node)},
		{Updater: "medik8s", Stage: medik8sStage(node), Outcome: KeptOut},
		{Updater: "Karpenter", Stage: karpenterStage(node), Outcome: Removed},
	} {
		if update.Stage > furthest.Stage {
			furthest = update
		}
	}
	return furthest
}

// drainingIfCordoned returns the stage of an updater that is taking a node, and cordons it before it evicts.
func drainingIfCordoned(node *corev1.Node) Stage {
	if node.Spec.Unschedulable {
		return Draining
	}
	return Taking
}

func machineConfigStage(node *corev1.Node) Stage {
	request := machineConfig(node, "desiredDrain")
	switch {
	case strings.HasPrefix(request, "drain-"):
		return drainingIfCordoned(node)
	case !wantsNewMachineConfig(node):
		return NotDue
	case request == "uncordon-"+machineConfig(node, "desiredConfig"):
		return Due // Its drain and its reboot are over.
	default:
		return Taking
	}
}

func sriovStage(node *corev1.Node) Stage {
	switch node.Annotations[sriovState] {
	case "", "Idle":
		return NotDue
	case "Reboot_Required":
		return drainingIfCordoned(node)
	default:
		return PartlyDraining // It evicts only the pods that have one of its devices.
	}
}

func talosStage(node *corev1.Node) Stage {
	if node.Annotations[talosMark] != "true" {
		return NotDue
	}
	return drainingIfCordoned(node)
}

func medik8sStage(node *corev1.Node) Stage {
	if !cluster.HasTaint(node, Medik8sTaint) {
		return NotDue
	}
	return drainingIfCordoned(node)
}

// karpenterStage goes by the deletion of the Node, since Karpenter never cordons. Its taint keeps new pods away.
func karpenterStage(node *corev1.Node) Stage {
	switch {
	case !cluster.HasTaint(node, KarpenterTaint):
		return NotDue
	case cluster.Terminating(node):
		return Draining
	default:
		return Taking
	}
}

// MachineConfigIsUpdating reports whether the Machine Config Operator is at any step of a node's update.
func MachineConfigIsUpdating(node *corev1.Node) bool {
	drainPending := machineConfig(node, "desiredDrain") != machineConfig(node, "lastAppliedDrain")
	working := machineConfig(node, "state") == "Working"
	return wantsNewMachineConfig(node) || drainPending || working
}

// CompareMachineConfig says of another node whether it has the configuration that a node is being updated to, or
// still has the one that it is being updated from. A node of another pool has neither.
func CompareMachineConfig(updating, other *corev1.Node) (hasNew, hasOld bool) {
	if !wantsNewMachineConfig(updating) {
		return false, false
	}
	config := machineConfig(other, "currentConfig")
	return config == machineConfig(updating, "desiredConfig"), config == machineConfig(updating, "currentConfig")
}

func wantsNewMachineConfig(node *corev1.Node) bool {
	return machineConfig(node, "desiredConfig") != machineConfig(node, "currentConfig")
}

// machineConfig returns one of the Machine Config Operator's annotations on a node.
func machineConfig(node *corev1.Node, name string) string {
	return node.Annotations[machineConfigPrefix+name]
}
