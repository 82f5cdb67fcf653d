// Package assistplan decides what assist has to do for a node that an updater has marked, drained or given back.
package assistplan

import (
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

// The duties. Each but the first includes the keeping of the node's note.
const (
	Nothing Action = iota
	Watch
	Drain
	Restore
)

// ActionFor leaves the drain of a node that vmdrain has cordoned or fenced to whoever did that.
func (o Options) ActionFor(s *cluster.Snapshot, name string) Action {
	node := s.Node(name)
	record := undo.OfNode(s, name)
	outstanding := record != nil || len(undo.DownVMs(s, name)) > 0
	if node == nil {
		if outstanding || undo.TemporaryChanges(s, name).Any() {
			return Restore
		}
		return Nothing
	}
	noted := metav1.HasAnnotation(node.ObjectMeta, undo.NoteAnnotation)
	marked := o.Updater(node) != ""
	ours := record != nil && (record.Cordon != nil || record.Fence != nil)
	cordoned := node.Spec.Unschedulable
	switch {
	case o.Selector != nil && !o.Selector.Matches(labels.Set(node.Labels)), record.Fenced(node):
		return Nothing
	case cordoned && !ours && (marked || noted):
		return Drain
	case !cordoned && outstanding && (record == nil || !record.CordonPending) && cluster.NodeReady(node):
		return Restore
	case noted, marked && !cordoned:
		return Watch
	}
	return Nothing
}
