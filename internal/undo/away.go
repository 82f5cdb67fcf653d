package undo

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// AwayAnnotation lists the VMs that a node's --bring-back migrates. It undoes nothing.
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
	// Home is set if the node's drain has moved the VM off another node, to make room. It is brought back there.
	Home string `json:"home,omitempty"`
}

// Key returns "namespace/name".
func (vm AwayVM) Key() string { return vm.Namespace + "/" + vm.Name }

// isRollHome reports whether the entry gives the VM its home, wherever a roll moves it.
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

// Absentee is a VMI that runs on another node than its home.
type Absentee struct {
	*cluster.VMI
	Home string
}

// AwayFrom returns the VMIs that a node's maintenance has left away from their homes: those of its record, and those
// of its list that have not moved since. A VM that only passed through in a roll is not among them.
func AwayFrom(s *cluster.Snapshot, node *corev1.Node) []Absentee {
	list, _ := ReadAway(node)
	record, _ := ReadNode(node)
	return awayFrom(s, node.Name, list, record)
}

// awayFrom is AwayFrom for a list and a record, either of which may be nil.
func awayFrom(s *cluster.Snapshot, node string, list *Away, record *Node) []Absentee {
	homes := map[string]string{}
	if record != nil {
		for _, vm := range record.VMs {
			homes[vm.Namespace+"/"+vm.Name] = cmp.Or(vm.From, node)
		}
	}
	homesByLauncher := map[types.UID]string{}
	for _, vm := range list.entries() {
		switch {
		case vm.Visitor:
			delete(homes, vm.Key())
		case vm.isRollHome():
			homes[vm.Key()] = cmp.Or(vm.Home, node)
		default:
			homesByLauncher[vm.Pod] = cmp.Or(vm.Home, node)
		}
	}
	var away []Absentee
	for _, vmi := range s.VMIs {
		launcher := s.Launcher(vmi)
		if launcher == nil || !vmi.IsRunning() {
			continue
		}
		home := cmp.Or(homes[cluster.Key(vmi)], homesByLauncher[launcher.UID])
		if home != "" && home != vmi.Status.NodeName {
			away = append(away, Absentee{VMI: vmi, Home: home})
		}
	}
	return away
}

// HomeOf returns the node to which a node's --bring-back sends a VMI. That is the node itself, unless the VM was moved
// to make room.
func HomeOf(s *cluster.Snapshot, node string, vmi *cluster.VMI) string {
	v := VoucherOf(s, node)
	if resident := v.record.Resident(vmi.Namespace, vmi.Name); resident != nil {
		return cmp.Or(resident.From, node)
	}
	for _, vm := range v.away.entries() {
		if vm.Key() == cluster.Key(vmi) {
			return cmp.Or(vm.Home, node)
		}
	}
	return node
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
func (list *Away) addWithLaunchers(s *cluster.Snapshot, away []Absentee) {
	for _, vmi := range away {
		vm := AwayVM{Namespace: vmi.Namespace, Name: vmi.Name, Pod: s.Launcher(vmi.VMI).UID}
		if vmi.Home != list.Node {
			vm.Home = vmi.Home
		}
		if !list.has(vm.Key()) {
			list.VMs = append(list.VMs, vm)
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
