// Package assistplan decides what assist has to do for a node that an updater has marked, drained or given back.
package assistplan

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/platform"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
)

// Options is converted from drain.AssistOptions, which documents the fields.
type Options struct {
	Selector labels.Selector
	OnCordon bool
}

// Updater names the tool that has marked a node, or returns "".
func (o Options) Updater(node *corev1.Node) string {
	if name := platform.UpdaterOf(node); name != "" {
		return name
	}
	if o.OnCordon && node.Spec.Unschedulable {
		return "whoever cordoned it"
	}
	return ""
}

// Action is what assist has to do for a node.
type Action int

// The actions. With each but the first, assist also keeps the node's note of its VMs up to date.
const (
	// Nothing is for a node that no updater has, or that is none of assist's business.
	Nothing Action = iota
	// Watch is for a node that an updater has marked, or that still has a note.
	Watch
	// Drain is for a node that an updater has cordoned.
	Drain
	// Restore is for a node that is back in service or deleted, and has changes of ours left to undo.
	Restore
	// RemoveLock is for a node that needs nothing else, and still has the lock of an assist that was killed.
	RemoveLock
)

// ActionFor returns what assist has to do for a node now. The drain of a node that vmdrain itself has cordoned or
// fenced is left to whoever did that.
func (o Options) ActionFor(s *cluster.Snapshot, name string) Action {
	node := s.Node(name)
	record := undo.OfNode(s, name)
	if node == nil {
		if len(undo.Outstanding(s, name)) > 0 {
			return Restore
		}
		return Nothing
	}
	selected := o.Selector == nil || o.Selector.Matches(labels.Set(node.Labels))
	if !selected || record.Fenced(node) {
		return Nothing
	}
	noted := metav1.HasAnnotation(node.ObjectMeta, undo.NoteAnnotation)
	marked := o.Updater(node) != ""

	if node.Spec.Unschedulable {
		takenByUs := record != nil && (record.Cordon != nil || record.Fence != nil)
		updating := marked || noted
		switch {
		case updating && !takenByUs:
			return Drain
		case noted:
			return Watch
		}
		return Nothing
	}

	cordonPending := record != nil && record.CordonPending
	backInService := cluster.NodeReady(node) && !cordonPending
	outstanding := record != nil || len(undo.DownVMs(s, name)) > 0
	switch {
	case outstanding && backInService:
		return Restore
	case marked || noted:
		return Watch
	case hasAbandonedLock(s, name):
		return RemoveLock
	}
	return Nothing
}

// LockNote ends the name under which assist holds a node's lock.
const LockNote = "assisting"

// hasAbandonedLock reports whether a node has an expired lock that an assist took. A drain or a restore would take it
// over, but that assist may have been killed with nothing else left to do.
func hasAbandonedLock(s *cluster.Snapshot, node string) bool {
	lease := s.Leases.Get(corev1.NamespaceNodeLease, cluster.LockName(node))
	if lease == nil || lease.Spec.HolderIdentity == nil {
		return false
	}
	liveHolder, _ := s.LockHolder(node)
	return liveHolder == "" && strings.HasSuffix(*lease.Spec.HolderIdentity, LockNote)
}
