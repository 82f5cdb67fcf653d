package undo

import (
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// NoteAnnotation lists the VMs of a node that something other than vmdrain is about to take down. It undoes nothing.
const NoteAnnotation = "vmdrain.io/noted"

// Note is the record in the NoteAnnotation. A VM stays on it until it has left the node, or has a record of its own.
type Note struct {
	Header
	VMs []NotedVM `json:"vms"`
	// Former are the VMs that have left the list, as "namespace/name". The note still vouches for their records.
	Former []string `json:"former,omitempty"`
	// VouchesForAll is set if the note began in a version without that list.
	VouchesForAll bool `json:"vouchesForAll,omitempty"`
	Update
}

// lists reports whether the note has a VM, given as "namespace/name".
func (r *Note) lists(key string) bool {
	return slices.ContainsFunc(r.VMs, func(vm NotedVM) bool { return vm.key() == key })
}

// NotedVM is one run of a VM.
type NotedVM struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// VM is empty for one that can never be started again.
	VM  types.UID `json:"vm,omitempty"`
	VMI types.UID `json:"vmi"`
	// Pod is empty if the launcher had ended.
	Pod types.UID `json:"pod,omitempty"`
}

func (vm NotedVM) key() string { return vm.Namespace + "/" + vm.Name }

func (r Note) validate() error {
	if slices.ContainsFunc(r.VMs, func(vm NotedVM) bool { return vm.Name == "" || vm.VMI == "" }) {
		return errors.New("a VM has no name or no VMI")
	}
	return nil
}

// ReadNote returns nil unless a node, which may be nil, has a note.
func ReadNote(node *corev1.Node) (*Note, *UnreadableError) {
	if node == nil {
		return nil, nil
	}
	return read[Note](node, NoteAnnotation)
}

// Noted returns the VMs of a node's note, if it has one that can be read.
func Noted(s *cluster.Snapshot, node string) []NotedVM {
	if note, _ := ReadNote(s.Node(node)); note != nil {
		return note.VMs
	}
	return nil
}

// WriteNote replaces a node's note. Of several entries for one VMI, it keeps the first.
// The VMs of the old note that are no longer listed are kept in Former.
func WriteNote(node *corev1.Node, vms []NotedVM) {
	note := Note{Header: For(node.Name), VMs: []NotedVM{}}
	for _, vm := range vms {
		if !slices.ContainsFunc(note.VMs, func(other NotedVM) bool { return other.VMI == vm.VMI }) {
			note.VMs = append(note.VMs, vm)
		}
	}
	if old, _ := ReadNote(node); old != nil {
		note.VouchesForAll = old.VouchesForAll || old.predatesVouching()
		note.Former = old.Former
		note.Update = old.Update
		for _, vm := range old.VMs {
			if !note.lists(vm.key()) {
				note.Former = cluster.AppendNew(note.Former, vm.key())
			}
		}
	}
	writeOnNode(node, NoteAnnotation, note)
}

// DropNote removes a node's note, unless that cannot be read.
func DropNote(node *corev1.Node) {
	if note, _ := ReadNote(node); note != nil {
		delete(node.Annotations, NoteAnnotation)
	}
}
