package cluster

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	virtv1 "kubevirt.io/api/core/v1"
)

// Query is what a plan wants to know of a live cluster, beyond the objects that a Snapshot lists.
type Query struct {
	// References are the objects whose existence matters.
	References []Reference
	// Expansions are the VMs whose template has to be completed from their instancetype and preference.
	Expansions []*VM
	// NextPods are to be created in a dry run, to see whether the API server would admit them.
	NextPods []NextPod
	// Known has the answers that the plan was made with.
	Known Inventory
}

// NextPod is the launcher in which a VM would boot again.
type NextPod struct {
	Boot
	// Launcher is the running one, and Pod is what it would become. Both are trimmed.
	Launcher, Pod *corev1.Pod
}

// Boot identifies the next boot of a running VM. It changes when the VM is edited.
type Boot struct {
	VMI types.UID
	// Generation is that of the VM, or zero if there is none.
	Generation int64
}

// BootAfter returns the boot that would follow a VMI. vm may be nil.
func BootAfter(vm *VM, vmi *VMI) Boot {
	if vm == nil {
		return Boot{VMI: vmi.UID}
	}
	return Boot{VMI: vmi.UID, Generation: vm.Generation}
}

// Inventory has the answers to queries. The zero value knows nothing.
type Inventory struct {
	// Exists has the objects that were saved, or were asked for by name.
	Exists map[Reference]bool
	// Listed has, with no Name, each kind and namespace of which any object was saved.
	Listed sets.Set[Reference]
	// AllClaims is set if the snapshot has every PVC of the cluster.
	AllClaims bool
	// Expansions are by the UID of their VM.
	Expansions map[types.UID]Expansion
	// Refusals has the API server's objection to each next pod that it has judged, or "" if it has none.
	Refusals map[Boot]string
}

// AgreesWith reports whether a plan would make the same of a query with another inventory. Plans take an object to
// exist until they know otherwise.
func (i Inventory) AgreesWith(other Inventory, query Query) bool {
	isMissing := func(in Inventory, ref Reference) bool {
		exists, known := in.Exists[ref]
		return known && !exists
	}
	for _, ref := range query.References {
		if isMissing(i, ref) != isMissing(other, ref) {
			return false
		}
	}
	for _, vm := range query.Expansions {
		if !equality.Semantic.DeepEqual(i.Expansions[vm.UID], other.Expansions[vm.UID]) {
			return false
		}
	}
	for _, next := range query.NextPods {
		if i.Refusals[next.Boot] != other.Refusals[next.Boot] {
			return false
		}
	}
	return true
}

// Expansion is KubeVirt's answer for one generation of a VM.
type Expansion struct {
	Generation int64
	// Template is nil if there is no answer.
	Template *virtv1.VirtualMachineInstanceTemplateSpec
	// Missing is set, in KubeVirt's words, if the instancetype or the preference no longer exists.
	Missing string
}

// ExpansionOf returns KubeVirt's answer for a VM, or false if it has not been asked about this generation.
func (s *Snapshot) ExpansionOf(vm *VM) (Expansion, bool) {
	expansion, found := s.Inventory.Expansions[vm.UID]
	if !found || expansion.Generation != vm.Generation {
		return Expansion{}, false
	}
	return expansion, true
}

// Missing reports whether an object certainly does not exist. With saved objects, that is taken to be
// so if it was not saved and others of its kind and namespace were.
func (s *Snapshot) Missing(ref Reference) bool {
	if ref.Kind == KindClaim {
		listed := s.Inventory.AllClaims || len(s.Claims.In(ref.Namespace)) > 0
		return listed && s.Claims.Get(ref.Namespace, ref.Name) == nil
	}
	if exists, known := s.Inventory.Exists[ref]; known {
		return !exists
	}
	return s.Inventory.Listed.Has(Reference{Kind: ref.Kind, Namespace: ref.Namespace})
}
