package undo

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// AwayAnnotation lists the VMs that a restore has left on other nodes. It undoes nothing.
const AwayAnnotation = "vmdrain.io/away"

// Away is the record in the AwayAnnotation.
type Away struct {
	Header
	VMs []AwayVM `json:"vms"`
}

// AwayVM is a VM that left the node in a drain.
type AwayVM struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// Pod is the launcher that it ran in at the restore. A VM that has another has moved since.
	Pod types.UID `json:"pod"`
}

func (Away) validate() error { return nil }

// ReadAway returns a node's list, or nil.
func ReadAway(node *corev1.Node) (*Away, *UnreadableError) { return read[Away](node, AwayAnnotation) }

// AwayFrom returns the VMIs that belong on a node and run on another: those of its record, and those
// of its list that have not moved since.
func AwayFrom(s *cluster.Snapshot, node *corev1.Node) []*cluster.VMI {
	listed := sets.New[types.UID]()
	if list, _ := ReadAway(node); list != nil {
		for _, vm := range list.VMs {
			listed.Insert(vm.Pod)
		}
	}
	record, _ := ReadNode(node)
	return cluster.Filter(s.VMIs, func(vmi *cluster.VMI) bool {
		launcher := s.Launcher(vmi)
		runsElsewhere := launcher != nil && vmi.IsRunning() && vmi.Status.NodeName != node.Name
		if !runsElsewhere {
			return false
		}
		return listed.Has(launcher.UID) || record.Resident(vmi.Namespace, vmi.Name) != nil
	})
}

// Finish drops a node's record, and lists in its place the VMs that are still away. A list that it cannot read stays.
func Finish(s *cluster.Snapshot, node *corev1.Node) {
	list := Away{Header: For(node.Name)}
	for _, vmi := range AwayFrom(s, node) {
		list.VMs = append(list.VMs, AwayVM{Namespace: vmi.Namespace, Name: vmi.Name, Pod: s.Launcher(vmi).UID})
	}
	Drop(node)
	if _, unreadable := ReadAway(node); unreadable != nil {
		return
	}
	delete(node.Annotations, AwayAnnotation)
	if len(list.VMs) > 0 {
		writeOnNode(node, AwayAnnotation, list)
	}
}
