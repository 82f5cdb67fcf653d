package undo

import (
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// RemediationLabel keeps a node health check from fencing a node that is down on purpose.
const RemediationLabel = "remediation.medik8s.io/exclude-from-remediation"

// Node is the record of a node's maintenance.
type Node struct {
	Header
	User   string      `json:"user"`
	Time   metav1.Time `json:"time"`
	Reason string      `json:"reason,omitempty"`

	// Cordon is nil if the node was cordoned already.
	Cordon *Change[bool] `json:"cordon,omitempty"`
	// CordonPending is set while a drain leaves the node open for its VMs to migrate first.
	CordonPending bool             `json:"cordonPending,omitempty"`
	Label         *Change[*string] `json:"label,omitempty"`
	Taints        []Taint          `json:"taints,omitempty"`
	// VMs are those that were on the node.
	VMs []Resident `json:"vms,omitempty"`
	// Drained is set once a drain has verified the node, and until one finds more to do there.
	Drained bool `json:"drained,omitempty"`
	// Fence is set by a recovery.
	Fence *Fence `json:"fence,omitempty"`

	// Budgets and Pods are those that a drain may open or surge, as "namespace/name". With VMs, they are what
	// the record vouches for.
	Budgets []string `json:"budgets,omitempty"`
	Pods    []string `json:"pods,omitempty"`
	// VouchesForAll is set if the record began in a version without those lists.
	VouchesForAll bool `json:"vouchesForAll,omitempty"`
}

// Taint is a change to the value of a taint. A nil value means no such taint.
type Taint struct {
	Key    string             `json:"key"`
	Effect corev1.TaintEffect `json:"effect"`
	Change[*string]
}

// Resident is a VM that was on the node.
type Resident struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// Handover is set if it is we who ask for the VM's evacuation.
	Handover bool `json:"handover,omitempty"`
	// Stop is set if the drain is to stop it, so that a restore misses it should its own record be lost.
	Stop bool `json:"stop,omitempty"`
	// Down is set if the last verdict on it was a restart or a stop, so that a later run counts it.
	Down bool `json:"down,omitempty"`
	// Replicas is set for a VMI of a replica set, from just before its restart until it has been replaced.
	Replicas Replicas `json:"replicas,omitzero"`
}

// Replicas is how many VMIs of a replica set run, and how many of those are Ready.
type Replicas struct {
	Set     types.UID `json:"set"`
	Running int       `json:"running"`
	Ready   int       `json:"ready"`
}

func (r Node) validate() error {
	if slices.ContainsFunc(r.Taints, func(t Taint) bool { return t.Key == "" || t.Effect == "" }) {
		return errors.New("a taint has no key or no effect")
	}
	return nil
}

// ReadNode returns a node's record, or nil if it is not in maintenance.
func ReadNode(node *corev1.Node) (*Node, *UnreadableError) { return read[Node](node, Annotation) }

// Write stores the record on the node, in the present format.
func (r *Node) Write(node *corev1.Node) {
	r.VouchesForAll = r.VouchesForAll || r.predatesVouching()
	r.Version = Version
	r.Reason = shortened(r.Reason)
	writeOnNode(node, Annotation, r)
}

// SetReason notes why the node is out, and on whose word, unless that is the reason already.
func (r *Node) SetReason(reason, user string) {
	if reason != "" && shortened(reason) != r.Reason {
		r.Reason = reason
		r.User = user
	}
}

// SetCordon cordons the node, and notes it unless the cordon is someone else's.
func (r *Node) SetCordon(node *corev1.Node) {
	if !node.Spec.Unschedulable {
		node.Spec.Unschedulable = true
		r.Cordon = &Change[bool]{Ours: true}
	}
}

// SetLabel labels the node, unless that was done before.
func (r *Node) SetLabel(node *corev1.Node) {
	if ours := "true"; r.Label == nil && node.Labels[RemediationLabel] != ours {
		r.Label = &Change[*string]{Original: label(node), Ours: &ours}
		setLabel(node, &ours)
	}
}

// SetTaint taints the node, and notes it unless the taint is someone else's.
func (r *Node) SetTaint(node *corev1.Node, taint corev1.Taint) {
	change := Taint{Key: taint.Key, Effect: taint.Effect}
	change.Original = change.value(node)
	change.Ours = &taint.Value
	if change.Original != nil && *change.Original == taint.Value {
		return
	}
	if i := slices.IndexFunc(r.Taints, func(t Taint) bool { return t.matches(taint) }); i >= 0 {
		r.Taints[i].Ours = change.Ours
	} else {
		r.Taints = append(r.Taints, change)
	}
	change.set(node, change.Ours)
}

// AddResident notes that a VM was on the node.
func (r *Node) AddResident(vm Resident) {
	if known := r.Resident(vm.Namespace, vm.Name); known != nil {
		known.Handover = known.Handover || vm.Handover
		known.Stop = known.Stop || vm.Stop
	} else {
		r.VMs = append(r.VMs, vm)
	}
}

// Resident returns the entry of a VM, or nil. The record may be nil.
func (r *Node) Resident(namespace, name string) *Resident {
	for i := 0; r != nil && i < len(r.VMs); i++ {
		if vm := &r.VMs[i]; vm.Namespace == namespace && vm.Name == name {
			return vm
		}
	}
	return nil
}

// DownVMs returns "namespace/name" for each resident that is Down. The record may be nil.
func (r *Node) DownVMs() (names []string) {
	for i := 0; r != nil && i < len(r.VMs); i++ {
		if vm := r.VMs[i]; vm.Down {
			names = append(names, vm.Namespace+"/"+vm.Name)
		}
	}
	return names
}

// InMaintenance reports whether a node has our record, and is cordoned or locked by a live drain.
func InMaintenance(s *cluster.Snapshot, node *corev1.Node) bool {
	return metav1.HasAnnotation(node.ObjectMeta, Annotation) && (node.Spec.Unschedulable || s.Draining(node.Name))
}

// RevertTaints takes our taints off the node and out of the record. It says what
// it did, and what it left because someone else had edited it.
func (r *Node) RevertTaints(node *corev1.Node) (undone []string, left []report.Why) {
	r.Taints = slices.DeleteFunc(r.Taints, func(t Taint) bool {
		if t.matches(*OutOfService()) && r.Fenced(node) {
			return false
		}
		name := (&corev1.Taint{Key: t.Key, Effect: t.Effect}).ToString()
		value, ok := t.Revert(t.value(node))
		if !ok {
			why := edited("node", node, r.Node, "the taint "+name, "")
			args := about("taint", "node", node, name+"-")
			if t.Original != nil {
				original := corev1.Taint{Key: t.Key, Value: *t.Original, Effect: t.Effect}
				args = about("taint", "node", node, "--overwrite", original.ToString())
			}
			why.Remedies = remedy.Of(remedy.Kubectl(args...).Restore(r.Node))
			left = append(left, *why)
			return false
		}
		t.set(node, value)
		undone = append(undone, "taint "+name+" removed")
		return true
	})
	return undone, left
}

// Revert is RevertTaints for the label and the cordon as well.
func (r *Node) Revert(node *corev1.Node) (undone []string, left []report.Why) {
	undone, left = r.RevertTaints(node)
	if value, ok := r.Label.Revert(label(node)); !ok {
		patch := fmt.Sprintf(`{"metadata":{"labels":{%q:%s}}}`, RemediationLabel, encode(r.Label.Original))
		left = append(left, *edited("node", node, r.Node, "the label "+RemediationLabel, patch))
	} else if r.Label != nil {
		setLabel(node, value)
		r.Label = nil
		undone = append(undone, "open to health checks again")
	}
	if r.Cordon != nil {
		node.Spec.Unschedulable = r.Cordon.Original
		r.Cordon = nil
		undone = append(undone, "uncordoned")
	}
	return undone, left
}

func label(node *corev1.Node) *string {
	if value, found := node.Labels[RemediationLabel]; found {
		return &value
	}
	return nil
}

func setLabel(node *corev1.Node, value *string) {
	if value == nil {
		delete(node.Labels, RemediationLabel)
		return
	}
	metav1.SetMetaDataLabel(&node.ObjectMeta, RemediationLabel, *value)
}

func (t Taint) matches(taint corev1.Taint) bool {
	return taint.Key == t.Key && taint.Effect == t.Effect
}

func (t Taint) value(node *corev1.Node) *string {
	if i := slices.IndexFunc(node.Spec.Taints, t.matches); i >= 0 {
		return new(node.Spec.Taints[i].Value)
	}
	return nil
}

func (t Taint) set(node *corev1.Node, value *string) {
	i := slices.IndexFunc(node.Spec.Taints, t.matches)
	switch {
	case value == nil:
		node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, t.matches)
	case i >= 0:
		node.Spec.Taints[i].Value = *value
	default:
		node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: t.Key, Value: *value, Effect: t.Effect})
	}
}
