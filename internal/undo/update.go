package undo

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Update is the part of a note that says what assist has to remember of a node's update.
type Update struct {
	// UntilUncordon names an updater whose drain lasts as long as the node's cordon. kured's lock may expire while it
	// goes on evicting, and a copy of assist without --on-cordon sees no other sign.
	UntilUncordon string `json:"untilUncordon,omitempty"`
	// Shutdowns is nil unless there is a limit on them.
	Shutdowns *ShutdownCount `json:"shutdowns,omitempty"`
}

// ShutdownCount is what --max-shutdowns rests on. An updater may give up on a node and try again,
// and the node's undo record ends with each try.
type ShutdownCount struct {
	// BootID is the node's. Once it has rebooted, its update is over.
	BootID string `json:"bootID"`
	// Until is set if the updater leaves no mark between its tries. The note is kept until then all the same.
	Until *metav1.Time `json:"until,omitempty"`
	VMs   []Shutdown   `json:"vms"`
}

// Shutdown is one time that a VM has gone down.
type Shutdown struct {
	// VM is "namespace/name".
	VM  string    `json:"vm"`
	VMI types.UID `json:"vmi"`
}

// Has reports whether the shutdown of a VMI has been counted.
func (c *ShutdownCount) Has(vmi types.UID) bool {
	return slices.ContainsFunc(c.VMs, func(s Shutdown) bool { return s.VMI == vmi })
}

// IsOver reports whether the update that the count is of has certainly ended.
func (c *ShutdownCount) IsOver(node *corev1.Node, now time.Time) bool {
	expired := c.Until != nil && now.After(c.Until.Time)
	return expired || c.BootID != node.Status.NodeInfo.BootID
}

// SetUpdate replaces the Update in a node's note, which must be readable.
func SetUpdate(node *corev1.Node, update Update) {
	note, _ := ReadNote(node)
	note.Update = update
	writeOnNode(node, NoteAnnotation, note)
}
