package undo

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// AwayAnnotation lists the VMs that --bring-back migrates to a node. It undoes nothing.
const AwayAnnotation = "vmdrain.io/away"

// Away is the record in the AwayAnnotation.
type Away struct {
	Header
	VMs []AwayVM `json:"vms"`
	// Roll is set until the roll that wrote the list is over.
	Roll *RollRun `json:"roll,omitempty"`
}

// AwayVM is a VM that has left the node, or that a roll is about to move off it.
type AwayVM struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// Pod is the launcher that it ran in at the restore. A VM that has another has moved since. It is empty while
	// a roll may move the VM again.
	Pod types.UID `json:"pod,omitempty"`
	// Visitor is set if the VM's home is another node, from which the roll has moved it here.
	Visitor bool `json:"visitor,omitempty"`
}

// Key returns "namespace/name".
func (vm AwayVM) Key() string { return vm.Namespace + "/" + vm.Name }

// isRollHome reports whether the VM belongs on the node wherever a roll moves it.
func (vm AwayVM) isRollHome() bool { return vm.Pod == "" && !vm.Visitor }

func (Away) validate() error { return nil }

// ReadAway returns a node's list, or nil.
func ReadAway(node *corev1.Node) (*Away, *UnreadableError) { return read[Away](node, AwayAnnotation) }

// write stores the list on the node, or removes the annotation if the list is empty.
func (list *Away) write(node *corev1.Node) {
	delete(node.Annotations, AwayAnnotation)
	if len(list.VMs) > 0 {
		writeOnNode(node, AwayAnnotation, list)
	}
}

// AwayFrom returns the VMIs that belong on a node and run on another: those of its record, and those of its list
// that have not moved since. A VM that only passed through in a roll does not belong there.
func AwayFrom(s *cluster.Snapshot, node *corev1.Node) []*cluster.VMI {
	list, _ := ReadAway(node)
	record, _ := ReadNode(node)
	return awayFrom(s, node.Name, list, record)
}

// awayFrom is AwayFrom for a list and a record, either of which may be nil.
func awayFrom(s *cluster.Snapshot, node string, list *Away, record *Node) []*cluster.VMI {
	belonging := sets.New[string]()
	if record != nil {
		for _, vm := range record.VMs {
			belonging.Insert(vm.Namespace + "/" + vm.Name)
		}
	}
	launchers := sets.New[types.UID]()
	for _, vm := range list.entries() {
		switch {
		case vm.Visitor:
			belonging.Delete(vm.Key())
		case vm.isRollHome():
			belonging.Insert(vm.Key())
		default:
			launchers.Insert(vm.Pod)
		}
	}
	return cluster.Filter(s.VMIs, func(vmi *cluster.VMI) bool {
		launcher := s.Launcher(vmi)
		runsElsewhere := launcher != nil && vmi.IsRunning() && vmi.Status.NodeName != node
		if !runsElsewhere {
			return false
		}
		return launchers.Has(launcher.UID) || belonging.Has(cluster.Key(vmi))
	})
}

// entries returns the VMs of a list that may be nil.
func (list *Away) entries() []AwayVM {
	if list == nil {
		return nil
	}
	return list.VMs
}

func (list *Away) has(key string) bool {
	return slices.ContainsFunc(list.VMs, func(vm AwayVM) bool { return vm.Key() == key })
}

// addWithLaunchers adds the VMIs that the list does not have yet, each with its present launcher.
func (list *Away) addWithLaunchers(s *cluster.Snapshot, vmis []*cluster.VMI) {
	for _, vmi := range vmis {
		if !list.has(cluster.Key(vmi)) {
			list.VMs = append(list.VMs, AwayVM{Namespace: vmi.Namespace, Name: vmi.Name, Pod: s.Launcher(vmi).UID})
		}
	}
}

// Finish drops a node's record, and lists in its place the VMs that are still away. The homes of a roll that is not
// over stay in the list. A list that it cannot read stays as it is.
func Finish(s *cluster.Snapshot, node *corev1.Node) {
	away := AwayFrom(s, node)
	Drop(node)
	old, unreadable := ReadAway(node)
	if unreadable != nil {
		return
	}
	list := &Away{Header: For(node.Name)}
	if old != nil {
		list.Roll = old.Roll
		list.VMs = cluster.Filter(old.VMs, AwayVM.isRollHome)
	}
	list.addWithLaunchers(s, away)
	list.write(node)
}
