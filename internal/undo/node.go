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
	// VMs are those that were on the node, and those that its drain moves to make room for them.
	VMs []Resident `json:"vms,omitempty"`
	// Drained is set once a drain has verified the node, and until one finds more to do there.
	Drained bool `json:"drained,omitempty"`
	// Assisted is set with Drained if that drain was assist's, which leaves most pods to the updater.
	Assisted bool `json:"assisted,omitempty"`
	// FailedGate is set if the record began with the cordon of a roll whose gate the node had failed.
	FailedGate bool `json:"failedGate,omitempty"`
	// Fence is set by a recovery.
	Fence *Fence `json:"fence,omitempty"`
	// PowerCut is set by the command shutdown.
	PowerCut *PowerCut `json:"powerCut,omitempty"`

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

// Resident is a VM that the node's drain moves.
type Resident struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// From is empty for a VM that was on the node. One that is moved to make room has the node where it was.
	From string `json:"from,omitempty"`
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

// SetLabel gives the node the RemediationLabel and notes that, unless it has the label or was given it before.
func (r *Node) SetLabel(node *corev1.Node) {
	ours := "true"
	if r.Label == nil && node.Labels[RemediationLabel] != ours {
		r.Label = &Change[*string]{Original: remediationLabelOf(node), Ours: &ours}
		setRemediationLabel(node, &ours)
	}
}

// SetTaint taints the node, and notes it unless the taint is someone else's.
func (r *Node) SetTaint(node *corev1.Node, taint corev1.Taint) {
	change := Taint{Key: taint.Key, Effect: taint.Effect}
	change.Original = change.valueOn(node)
	change.Ours = &taint.Value
	if change.Original != nil && *change.Original == taint.Value {
		return
	}
	if i := slices.IndexFunc(r.Taints, func(t Taint) bool { return t.matches(taint) }); i >= 0 {
		r.Taints[i].Ours = change.Ours
	} else {
		r.Taints = append(r.Taints, change)
	}
	change.setOn(node, change.Ours)
}

// AddResident notes that a VM was on the node. For one that is noted already, it only adds Handover and Stop.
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
	if r == nil {
		return nil
	}
	for i, vm := range r.VMs {
		if vm.Namespace == namespace && vm.Name == name {
			return &r.VMs[i]
		}
	}
	return nil
}

// MovedForRoom returns the residents that were on other nodes. The record may be nil.
func (r *Node) MovedForRoom() []Resident {
	if r == nil {
		return nil
	}
	return cluster.Filter(r.VMs, func(vm Resident) bool { return vm.From != "" })
}

// DownVMs returns "namespace/name" for each resident that is Down. The record may be nil.
func (r *Node) DownVMs() (names []string) {
	if r == nil {
		return nil
	}
	for _, vm := range r.VMs {
		if vm.Down {
			names = append(names, vm.Namespace+"/"+vm.Name)
		}
	}
	return names
}

// IsGateCordon reports whether the record is that of a failed gate, and no drain has added to it since. It may be nil.
func (r *Node) IsGateCordon() bool {
	if r == nil || !r.FailedGate {
		return false
	}
	return !r.Drained && len(r.VMs) == 0
}

// InMaintenance reports whether a node has our record, and is cordoned or locked by a live drain.
func InMaintenance(s *cluster.Snapshot, node *corev1.Node) bool {
	if !metav1.HasAnnotation(node.ObjectMeta, Annotation) {
		return false
	}
	return node.Spec.Unschedulable || s.Draining(node.Name)
}

// RevertTaints takes our taints off the node and out of the record. It says what
// it did, and what it left because someone else had edited it.
func (r *Node) RevertTaints(node *corev1.Node) (undone []string, left []report.Why) {
	var kept []Taint
	for _, t := range r.Taints {
		if t.matches(*OutOfService()) && r.Fenced(node) {
			kept = append(kept, t)
			continue
		}
		original, ok := t.Revert(t.valueOn(node))
		if !ok {
			left = append(left, r.editedTaint(node, t))
			kept = append(kept, t)
			continue
		}
		t.setOn(node, original)
		undone = append(undone, "taint "+t.name()+" removed")
	}
	r.Taints = kept
	return undone, left
}

// editedTaint explains that someone else has changed a taint of ours, with the command that puts the original back.
func (r *Node) editedTaint(node *corev1.Node, t Taint) report.Why {
	putBack := kubectlArgs("taint", "node", node, t.name()+"-")
	if t.Original != nil {
		original := corev1.Taint{Key: t.Key, Value: *t.Original, Effect: t.Effect}
		putBack = kubectlArgs("taint", "node", node, "--overwrite", original.ToString())
	}
	why := editedByOther("node", node, r.Node, "the taint "+t.name(), "")
	why.Remedies = remedy.List(remedy.Kubectl(putBack...).Restore(r.Node))
	return *why
}

// Revert takes our taints, label and cordon off the node and out of the record.
// It says what it did, and what it left because someone else had edited it.
func (r *Node) Revert(node *corev1.Node) (undone []string, left []report.Why) {
	undone, left = r.RevertTaints(node)
	if r.Label != nil {
		original, ok := r.Label.Revert(remediationLabelOf(node))
		if ok {
			setRemediationLabel(node, original)
			r.Label = nil
			undone = append(undone, "no longer excluded from node health checks")
		} else {
			patch := fmt.Sprintf(`{"metadata":{"labels":{%q:%s}}}`, RemediationLabel, encode(r.Label.Original))
			left = append(left, *editedByOther("node", node, r.Node, "the label "+RemediationLabel, patch))
		}
	}
	if r.Cordon != nil {
		node.Spec.Unschedulable = r.Cordon.Original
		r.Cordon = nil
		undone = append(undone, "uncordoned")
	}
	return undone, left
}

// remediationLabelOf returns the value of the RemediationLabel, or nil if the node has none.
func remediationLabelOf(node *corev1.Node) *string {
	if value, found := node.Labels[RemediationLabel]; found {
		return &value
	}
	return nil
}

// setRemediationLabel removes the label if value is nil.
func setRemediationLabel(node *corev1.Node, value *string) {
	if value == nil {
		delete(node.Labels, RemediationLabel)
		return
	}
	metav1.SetMetaDataLabel(&node.ObjectMeta, RemediationLabel, *value)
}

// name returns "key:effect".
func (t Taint) name() string { return (&corev1.Taint{Key: t.Key, Effect: t.Effect}).ToString() }

func (t Taint) matches(taint corev1.Taint) bool {
	return taint.Key == t.Key && taint.Effect == t.Effect
}

// valueOn returns the taint's value on a node, or nil if the node does not have the taint.
func (t Taint) valueOn(node *corev1.Node) *string {
	if i := slices.IndexFunc(node.Spec.Taints, t.matches); i >= 0 {
		return new(node.Spec.Taints[i].Value)
	}
	return nil
}

// setOn gives a node the taint with a value, or removes the taint if value is nil.
func (t Taint) setOn(node *corev1.Node, value *string) {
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
