package undo

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// A tenant can write any annotation in their own namespace, and none on a node. So the record of a VM,
// a budget or a pod counts only if the node that it names vouches for it, by listing that object.

// predatesVouching reports whether a record is of a version that did not list all that it should vouch for.
func (h Header) predatesVouching() bool { return h.Version < 3 }

// Voucher is what one node's own records vouch for.
type Voucher struct {
	// node is nil if it has been deleted.
	node   *corev1.Node
	record *Node
	note   *Note
	away   *Away
	// vouchesForAll is set if the node's records cannot be read, or are too old to have lists.
	vouchesForAll bool
}

// VoucherOf reads the records of a node.
func VoucherOf(s *cluster.Snapshot, name string) Voucher {
	v := Voucher{node: s.Node(name)}
	if v.node == nil {
		return v
	}
	var badRecord, badNote *UnreadableError
	v.record, badRecord = ReadNode(v.node)
	v.note, badNote = ReadNote(v.node)
	v.away, _ = ReadAway(v.node)
	unreadable := badRecord != nil || badNote != nil
	recordHasNoLists := v.record != nil && (v.record.VouchesForAll || v.record.predatesVouching())
	noteHasNoLists := v.note != nil && (v.note.VouchesForAll || v.note.predatesVouching())
	v.vouchesForAll = unreadable || recordHasNoLists || noteHasNoLists
	return v
}

// Vouches reports whether the node's records list an object as one that its maintenance may have changed.
// A VM with a record of a stop has to be listed as one to stop.
func (v Voucher) Vouches(o cluster.Object) bool {
	if v.vouchesForAll {
		return true
	}
	switch o := o.(type) {
	case *cluster.VM:
		if !hasStopRecord(o) {
			return v.listsVM(o)
		}
		resident := v.record.Resident(o.Namespace, o.Name)
		return resident != nil && resident.Stop
	case *policyv1.PodDisruptionBudget:
		return v.record != nil && slices.Contains(v.record.Budgets, cluster.Key(o))
	case *corev1.Pod:
		return v.record != nil && slices.Contains(v.record.Pods, cluster.Key(o))
	default:
		return true // It is in no namespace, and so no tenant's.
	}
}

// VouchedVM returns a VM's record, or nil if it has none that can be read and that its node vouches for.
func VouchedVM(s *cluster.Snapshot, vm *cluster.VM) *VM {
	record, _ := ReadVM(vm)
	if record == nil || !VoucherOf(s, record.Node).Vouches(vm) {
		return nil
	}
	return record
}

func hasStopRecord(vm *cluster.VM) bool {
	record, _ := ReadVM(vm)
	return record != nil && record.Intent == Stop
}

// listsVM reports whether a VM is in the node's record, in its note, or in its list of VMs that are away.
func (v Voucher) listsVM(vm *cluster.VM) bool {
	if v.record.Resident(vm.Namespace, vm.Name) != nil {
		return true
	}
	key := cluster.Key(vm)
	noted := v.note != nil && (v.note.lists(key) || slices.Contains(v.note.Former, key))
	if noted {
		return true
	}
	// A guest can be lost on its way back to a node that has been restored.
	return v.away != nil && slices.ContainsFunc(v.away.VMs, func(away AwayVM) bool {
		return away.Namespace == vm.Namespace && away.Name == vm.Name
	})
}

// MustUndo reports whether the record of an object is to be undone with the node's maintenance. That is so if the
// node vouches for it, or if the records that would have done so were lost with a deleted Node object.
func (v Voucher) MustUndo(o cluster.Object) bool {
	if v.node == nil {
		return true
	}
	return v.Vouches(o) || v.mayBeFromEarlierNode(o)
}

// mayBeFromEarlierNode reports whether an object's record may be that of a node which was deleted and has joined
// again under its name. Nothing confirms such a record, so it does not count if it would obstruct a run.
func (v Voucher) mayBeFromEarlierNode(o cluster.Object) bool {
	olderThanNode := o.GetCreationTimestamp().Time.Before(v.node.CreationTimestamp.Time)
	if !olderThanNode {
		return false
	}
	switch o := o.(type) {
	case *cluster.VM:
		// A stopped VM still counts after the new node's own drain, or it would never start.
		record, _ := ReadVM(o)
		if record != nil && record.Intent == Stop {
			edited := record.Resume(o.DeepCopy())
			return edited == nil
		}
	case *policyv1.PodDisruptionBudget:
		record, _ := ReadBudget(o)
		if record != nil {
			if edited := record.Close(o.DeepCopy()); edited != nil {
				return false
			}
		}
	}
	// Any other record counts only until the new node has a maintenance of its own.
	return v.record == nil
}

// toUndo returns those of some objects whose records are to be undone with a node's maintenance.
func toUndo[T cluster.Object](s *cluster.Snapshot, node string, objects []T) []T {
	if len(objects) == 0 {
		return nil
	}
	voucher := VoucherOf(s, node)
	return cluster.Filter(objects, func(o T) bool { return voucher.MustUndo(o) })
}

// AddBudget vouches for a budget that is about to be opened.
func (r *Node) AddBudget(key string) { r.Budgets = cluster.AppendNew(r.Budgets, key) }

// AddPod vouches for a pod that is about to be surged.
func (r *Node) AddPod(key string) { r.Pods = cluster.AppendNew(r.Pods, key) }
