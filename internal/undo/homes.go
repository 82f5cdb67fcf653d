package undo

import (
	"cmp"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// A VM's home is the node on which it ran before a roll. The roll may move it several times, so it lists the VM in
// that node's AwayAnnotation before the first move, and ties the entry to a launcher only once it is over.

// maxUnnamedPause is how long after a run with no ID began, another with none counts as the same roll.
const maxUnnamedPause = 24 * time.Hour

// RollRun is one run of a roll.
type RollRun struct {
	// ID is empty for a roll that has none.
	ID    string      `json:"id,omitempty"`
	Began metav1.Time `json:"began"`
}

// continues reports whether a run is the one that wrote a list, or carries that one on. The list may be nil.
func (run RollRun) continues(list *Away) bool {
	if list == nil || list.Roll == nil {
		return false
	}
	if list.Roll.ID != run.ID {
		return false
	}
	return run.ID != "" || run.Began.Sub(list.Roll.Began.Time) < maxUnnamedPause
}

// Noted returns the VMs that the roll has noted on a node, visitors included.
func (run RollRun) Noted(node *corev1.Node) []AwayVM {
	list, _ := ReadAway(node)
	if !run.continues(list) {
		return nil
	}
	return cluster.Filter(list.VMs, func(vm AwayVM) bool { return vm.Pod == "" })
}

// NotedByRoll reports whether a roll that is not over has noted a VM, given as "namespace/name", on a node.
func NotedByRoll(node *corev1.Node, key string) bool {
	list, _ := ReadAway(node)
	return list != nil && list.Roll != nil && list.has(key)
}

// Homes returns the home of each VM that the roll has noted, by "namespace/name".
func (run RollRun) Homes(s *cluster.Snapshot) map[string]string {
	homes := map[string]string{}
	for _, node := range s.Nodes {
		for _, vm := range cluster.Filter(run.Noted(node), AwayVM.isRollHome) {
			homes[vm.Key()] = cmp.Or(vm.Home, node.Name)
		}
	}
	return homes
}

// NoteHomes adds the VMs of a node to its list, as visitors if they have a home already. It replaces a list from
// before the roll, and leaves alone one that it cannot read.
func (run RollRun) NoteHomes(s *cluster.Snapshot, node *corev1.Node) {
	list, unreadable := ReadAway(node)
	if unreadable != nil {
		return
	}
	if !run.continues(list) {
		list = &Away{Header: For(node.Name), Roll: &run}
	}
	unlisted := cluster.Filter(vmsToNote(s, node), func(vm AwayVM) bool { return !list.has(vm.Key()) })
	if len(unlisted) > 0 {
		homes := run.Homes(s)
		for _, vm := range unlisted {
			vm.Visitor = homes[vm.Key()] != ""
			list.VMs = append(list.VMs, vm)
		}
	}
	list.write(node)
}

// NoteRoomMove adds a VM that a node's drain moves off another node to the list of the former, if a roll is keeping
// that. The other node is the VM's home, unless it has one already.
func NoteRoomMove(s *cluster.Snapshot, node *corev1.Node, moved Resident) {
	list, _ := ReadAway(node)
	vm := AwayVM{Namespace: moved.Namespace, Name: moved.Name, Home: moved.From}
	if list == nil || list.Roll == nil || list.has(vm.Key()) {
		return
	}
	vm.Visitor = list.Roll.Homes(s)[vm.Key()] != ""
	list.VMs = append(list.VMs, vm)
	list.write(node)
}

// vmsToNote returns the VMs that are on a node and, if a drain has it cordoned, those that were.
func vmsToNote(s *cluster.Snapshot, node *corev1.Node) []AwayVM {
	var vms []AwayVM
	present := sets.New[string]()
	for _, vmi := range s.VMIsOn(node.Name) {
		if !vmi.IsFinal() {
			present.Insert(cluster.Key(vmi))
			vms = append(vms, AwayVM{Namespace: vmi.Namespace, Name: vmi.Name})
		}
	}
	record, _ := ReadNode(node)
	if record == nil || !node.Spec.Unschedulable {
		return vms
	}
	for _, resident := range record.VMs {
		vm := AwayVM{Namespace: resident.Namespace, Name: resident.Name}
		if !present.Has(vm.Key()) && resident.From == "" {
			vms = append(vms, vm)
		}
	}
	return vms
}

// CloseHomes makes the list that a roll has written an ordinary one: it keeps the VMs that are away, for as long as
// they stay where they are now.
func CloseHomes(s *cluster.Snapshot, node *corev1.Node) {
	old, _ := ReadAway(node)
	if old == nil || old.Roll == nil {
		return
	}
	list := &Away{Header: For(node.Name)}
	list.addWithLaunchers(s, awayFrom(s, node.Name, old, nil))
	list.write(node)
}
