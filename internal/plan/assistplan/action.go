// Package assistplan decides what assist has to do for a node that an updater has marked, drained or given back.
package assistplan

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/budget"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/platform"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
)

// Options is converted from drain.AssistOptions, which documents the fields.
type Options struct {
	Selector labels.Selector
	OnCordon bool
}

// Action is what assist has to do for a node.
type Action int

// The actions. With each but the first, assist also keeps the node's holds and its note up to date.
const (
	// Nothing is for a node that no updater has, or that is none of assist's business.
	Nothing Action = iota
	// Watch is for a node that an updater has marked, or that still has a note or a hold.
	Watch
	// Drain is for a node that an updater is draining.
	Drain
	// Restore is for a node that is back in service or deleted, and has changes of ours left to undo.
	Restore
	// TidyUp is for a node that is neither drained nor back, and has temporary changes that a killed run has left.
	TidyUp
	// RemoveLock is for a node that needs nothing else, and still has the lock of an assist that was killed.
	RemoveLock
)

// Node is how a node stands for assist.
type Node struct {
	Action Action
	Update platform.Update
	// Closed is set if someone other than vmdrain keeps new pods off it, so that a VM which is started goes elsewhere.
	Closed bool
	// TakenByUs is set if a drain by hand, or a roll, has cordoned it.
	TakenByUs bool
}

// Planner judges the nodes of one snapshot.
type Planner struct {
	snapshot *cluster.Snapshot
	options  Options
	updates  platform.Updates
	// onRecord are the nodes that some other object's record names. Only those can have anything outstanding.
	onRecord sets.Set[string]
	// budgetIndex is nil until it is needed.
	budgetIndex *budget.Index
}

// New returns the Planner of a snapshot.
func New(s *cluster.Snapshot, options Options) *Planner {
	return &Planner{snapshot: s, options: options, updates: platform.FindUpdates(s), onRecord: undo.NodesOnRecord(s)}
}

// Snapshot returns the snapshot that the nodes are judged by.
func (p *Planner) Snapshot() *cluster.Snapshot { return p.snapshot }

// Candidates returns the nodes that may need something. A node that has been deleted may not have matched the
// selector, so it then counts only for the changes that get in others' way.
func (p *Planner) Candidates() sets.Set[string] {
	names := sets.New[string]()
	for _, node := range p.snapshot.Nodes {
		names.Insert(node.Name)
	}
	for deleted := range p.onRecord.Difference(names) {
		outstanding := p.outstanding(deleted)
		if p.options.Selector == nil || outstanding.AnyTemporary() || outstanding.Any(undo.HeldVM) {
			names.Insert(deleted)
		}
	}
	return names
}

func (p *Planner) outstanding(name string) undo.OutstandingChanges {
	if !p.onRecord.Has(name) {
		return nil
	}
	return undo.Outstanding(p.snapshot, name)
}

// UpdateOf says what an updater is doing to a node. A cordon that no updater's sign explains is still a drain if
// the node's note says so, and with --on-cordon in any case.
func (p *Planner) UpdateOf(node *corev1.Node) platform.Update {
	update := p.updates.Of(node)
	cordonIsUnexplained := node.Spec.Unschedulable && update.Stage <= platform.Due
	if !cordonIsUnexplained {
		return update
	}
	drain := platform.Update{Stage: platform.Draining, Unmarked: update.Stage == platform.NotDue, UntilUncordon: true}
	if note, _ := undo.ReadNote(node); note != nil && note.UntilUncordon != "" {
		drain.Updater = note.UntilUncordon
		return drain
	}
	if p.options.OnCordon && !takenByUs(undo.OfNode(p.snapshot, node.Name)) {
		drain.Updater = "whoever cordoned it"
		return drain
	}
	return update
}

// Node returns what assist has to do for a node now. The drain of a node that vmdrain itself has cordoned or fenced
// is left to whoever did that. So is the restore after a shutdown, even of a node that would not take the cordon.
func (p *Planner) Node(name string) Node {
	node := p.snapshot.Node(name)
	if node == nil {
		return Node{Action: actionForDeleted(p.outstanding(name))}
	}
	record := undo.OfNode(p.snapshot, name)
	selected := p.options.Selector == nil || p.options.Selector.Matches(labels.Set(node.Labels))
	if !selected || record.Fenced(node) || record.OutForPowerCut() {
		return Node{}
	}
	update := p.UpdateOf(node)
	closed := node.Spec.Unschedulable || update.Stage == platform.Draining
	outstanding := p.outstanding(name)
	followed := metav1.HasAnnotation(node.ObjectMeta, undo.NoteAnnotation) || outstanding.Any(undo.HeldVM)
	if closed && takenByUs(record) {
		if !followed && update.Stage < platform.Taking {
			return Node{}
		}
		return Node{Action: Watch, Update: update, TakenByUs: true}
	}

	cordonPending := record != nil && record.CordonPending
	backInService := !closed && cluster.NodeReady(node) && !cordonPending
	unrestored := record != nil || outstanding.Any(undo.DownVM)
	n := Node{Update: update, Closed: closed}
	switch {
	case update.Stage == platform.Draining:
		n.Action = Drain
	case unrestored && backInService:
		n.Action = Restore
	case followed && outstanding.AnyTemporary():
		n.Action = TidyUp
	case followed || update.Stage != platform.NotDue:
		n.Action = Watch
	case p.lockOf(name) == abandonedLock:
		n.Action = RemoveLock
	}
	return n
}

// takenByUs reports whether a node's record, which may be nil, shows that vmdrain has cordoned or fenced it.
func takenByUs(record *undo.Node) bool {
	return record != nil && (record.Cordon != nil || record.Fence != nil)
}

func actionForDeleted(outstanding undo.OutstandingChanges) Action {
	switch {
	case outstanding.AnyTemporary() || outstanding.Any(undo.DownVM):
		return Restore
	case outstanding.Any(undo.HeldVM):
		return Watch
	default:
		return Nothing
	}
}

// LockNote ends the name under which assist holds a node's lock.
const LockNote = "assisting"

// lockState says whether an assist has locked a node.
type lockState int

const (
	noLock lockState = iota
	liveLock
	// abandonedLock has expired. A drain or a restore would take it over, but that assist may have been killed with
	// nothing else left to do.
	abandonedLock
)

func (p *Planner) lockOf(node string) lockState {
	lease := p.snapshot.Leases.Get(corev1.NamespaceNodeLease, cluster.LockName(node))
	switch {
	case lease == nil || lease.Spec.HolderIdentity == nil:
		return noLock
	case !strings.HasSuffix(*lease.Spec.HolderIdentity, LockNote):
		return noLock
	case cluster.LockExpired(lease, p.snapshot.Now):
		return abandonedLock
	default:
		return liveLock
	}
}

// LockedByAssist reports whether a copy of assist, this one or another, holds a node's lock.
func (p *Planner) LockedByAssist(node string) bool { return p.lockOf(node) == liveLock }
