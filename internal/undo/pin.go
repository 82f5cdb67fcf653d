package undo

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// A pin makes a VM start on one node, since KubeVirt's request to start cannot name one. It is a
// requirement in the template's node affinity: a node selector would conflict with an instancetype's.

// pinRequirement returns the requirement that only the named node meets.
func pinRequirement(node string) corev1.NodeSelectorRequirement {
	return corev1.NodeSelectorRequirement{
		Key:      metav1.ObjectNameField,
		Operator: corev1.NodeSelectorOpIn,
		Values:   []string{node},
	}
}

// pinIndex returns where a term last asks for a node, or -1.
func pinIndex(term corev1.NodeSelectorTerm, node string) int {
	for i, requirement := range slices.Backward(term.MatchFields) {
		if equality.Semantic.DeepEqual(requirement, pinRequirement(node)) {
			return i
		}
	}
	return -1
}

// requiredNodes returns the required node affinity of a VM's template, or nil.
func requiredNodes(vm *cluster.VM) *corev1.NodeSelector {
	if vm.Spec.Template == nil {
		return nil
	}
	affinity := vm.Spec.Template.Spec.Affinity
	if affinity == nil || affinity.NodeAffinity == nil {
		return nil
	}
	return affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution
}

// IsPinned reports whether a VM's template asks for a node by its name, whoever made it do so.
func IsPinned(vm *cluster.VM, node string) bool {
	required := requiredNodes(vm)
	if required == nil || len(required.NodeSelectorTerms) == 0 {
		return false
	}
	for _, term := range required.NodeSelectorTerms {
		if pinIndex(term, node) < 0 {
			return false
		}
	}
	return true
}

// Pin ties a VM that has a template and a record to the node of that record, until DropVM.
func Pin(vm *cluster.VM) {
	record, _ := ReadVM(vm)
	if IsPinned(vm, record.Node) {
		return
	}
	spec := &vm.Spec.Template.Spec
	if spec.Affinity == nil {
		spec.Affinity = &corev1.Affinity{}
	}
	if spec.Affinity.NodeAffinity == nil {
		spec.Affinity.NodeAffinity = &corev1.NodeAffinity{}
	}
	required := requiredNodes(vm)
	if required == nil {
		required = &corev1.NodeSelector{}
	}
	if len(required.NodeSelectorTerms) == 0 {
		required.NodeSelectorTerms = []corev1.NodeSelectorTerm{{}}
	}
	// A node has to match only one of the terms, so each needs the requirement.
	for i := range required.NodeSelectorTerms {
		term := &required.NodeSelectorTerms[i]
		term.MatchFields = append(term.MatchFields, pinRequirement(record.Node))
	}
	spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution = required
	record.Version = Version
	record.Pinned = true
	write(&vm.ObjectMeta, record)
}

// unpin takes out only what Pin has put in, so that it keeps the edits that others have made since.
func unpin(vm *cluster.VM, node string) {
	required := requiredNodes(vm)
	if required == nil {
		return
	}
	var kept []corev1.NodeSelectorTerm
	for _, term := range required.NodeSelectorTerms {
		if i := pinIndex(term, node); i >= 0 {
			term.MatchFields = slices.Delete(term.MatchFields, i, i+1)
		}
		if len(term.MatchFields)+len(term.MatchExpressions) > 0 {
			kept = append(kept, term)
		}
	}
	required.NodeSelectorTerms = kept

	spec := &vm.Spec.Template.Spec
	if len(kept) == 0 {
		spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution = nil
	}
	if equality.Semantic.DeepEqual(spec.Affinity.NodeAffinity, &corev1.NodeAffinity{}) {
		spec.Affinity.NodeAffinity = nil
	}
	if *spec.Affinity == (corev1.Affinity{}) {
		spec.Affinity = nil
	}
}
