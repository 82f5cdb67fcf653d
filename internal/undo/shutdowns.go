package undo

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// ShutdownCount is the part of a note that --max-shutdowns rests on. An updater may give up on a node and try again,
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

// SetShutdownCount replaces the count in a node's note, which must be readable. The count may be nil.
func SetShutdownCount(node *corev1.Node, count *ShutdownCount) {
	note, _ := ReadNote(node)
	note.Shutdowns = count
	writeOnNode(node, NoteAnnotation, note)
}
