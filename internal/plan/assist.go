package plan

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// AssistOptions is converted from drain.AssistOptions, which documents the fields.
type AssistOptions struct {
	Selector labels.Selector
	OnCordon bool
}

// updater is a tool that drains nodes by itself, and how it marks a node before that.
type updater struct {
	name  string
	marks func(*corev1.Node) bool
}

func updaters() []updater {
	return []updater{
		{"the Machine Config Operator", func(node *corev1.Node) bool {
			// The last lasts from just before the cordon until just before the uncordon.
			return machineConfig(node, "desiredConfig") != machineConfig(node, "currentConfig") ||
				strings.HasPrefix(machineConfig(node, "desiredDrain"), "drain-")
		}},
		{"kured", func(node *corev1.Node) bool {
			return metav1.HasAnnotation(node.ObjectMeta, "weave.works/kured-reboot-in-progress")
		}},
		{"the SR-IOV operator", func(node *corev1.Node) bool {
			return !slices.Contains([]string{"", "Idle"}, node.Annotations["sriovnetwork.openshift.io/state"])
		}},
		{"medik8s", func(node *corev1.Node) bool {
			return slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool {
				return taint.Key == "medik8s.io/drain"
			})
		}},
	}
}

func machineConfig(node *corev1.Node, name string) string {
	return node.Annotations["machineconfiguration.openshift.io/"+name]
}

// Updater names the tool that has marked a node, or returns "".
func (o AssistOptions) Updater(node *corev1.Node) string {
	for _, tool := range updaters() {
		if tool.marks(node) {
			return tool.name
		}
	}
	if o.OnCordon && node.Spec.Unschedulable {
		return "whoever cordoned it"
	}
	return ""
}

// AssistAction is what assist has to do for a node.
type AssistAction int

// The duties. Each but the first includes the keeping of the node's note.
const (
	AssistNothing AssistAction = iota
	AssistWatch
	AssistDrain
	AssistRestore
)

// ActionFor leaves the drain of a node that vmdrain has cordoned or fenced to whoever did that.
func (o AssistOptions) ActionFor(s *cluster.Snapshot, name string) AssistAction {
	node := s.Node(name)
	record := undo.OfNode(s, name)
	outstanding := record != nil || len(undo.DownVMs(s, name)) > 0
	if node == nil {
		if outstanding || undo.TemporaryChanges(s, name).Any() {
			return AssistRestore
		}
		return AssistNothing
	}
	noted := metav1.HasAnnotation(node.ObjectMeta, undo.NoteAnnotation)
	marked := o.Updater(node) != ""
	ours := record != nil && (record.Cordon != nil || record.Fence != nil)
	cordoned := node.Spec.Unschedulable
	switch {
	case o.Selector != nil && !o.Selector.Matches(labels.Set(node.Labels)), record.Fenced(node):
		return AssistNothing
	case cordoned && !ours && (marked || noted):
		return AssistDrain
	case !cordoned && outstanding && (record == nil || !record.CordonPending) && cluster.NodeReady(node):
		return AssistRestore
	case noted, marked && !cordoned:
		return AssistWatch
	}
	return AssistNothing
}

// StaysDrained reports whether a drain has been through a node, and nothing has come since but what would only
// come back.
func (n *Node) StaysDrained() bool {
	return n.record != nil && n.record.Drained && !slices.ContainsFunc(n.VMs, func(vm *VM) bool { return !vm.Done }) &&
		!slices.ContainsFunc(n.Pods, func(pod *Pod) bool {
			return pod.Action != report.PodSkip && !cluster.ToleratesCordon(pod.Object)
		})
}
