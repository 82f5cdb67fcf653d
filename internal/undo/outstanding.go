package undo

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// ChangeKind is a kind of change that a node's maintenance makes to something other than the node.
type ChangeKind int

// The kinds of change. The first three are temporary: only a run that was killed leaves them behind.
const (
	// OpenBudget is a PodDisruptionBudget that has been relaxed for one eviction.
	OpenBudget ChangeKind = iota
	// SurgedPod is a pod that has been taken out of its ReplicaSet, so that a replacement starts.
	SurgedPod
	// TemporaryPolicy is a MigrationPolicy that lets one VM be throttled.
	TemporaryPolicy
	// HeldVM is a VM that assist keeps an updater's evictions off. Its hold is meant to outlast that assist.
	HeldVM
	// DownVM is a VM that has gone down, and that the maintenance has yet to see running again.
	DownVM
)

// OutstandingChange is a change that has not been undone yet.
type OutstandingChange struct {
	Kind ChangeKind
	// Object is what has been changed. For a policy or a hold, it is the VM that that is for.
	Object report.Object
	// State says how the object stands now, and Undone how it will stand once the change is undone.
	State, Undone string
	// Obstacle is set if someone else has edited the object, so that the change cannot be undone.
	Obstacle *report.Why
}

// OutstandingChanges is a list of changes, ordered by kind.
type OutstandingChanges []OutstandingChange

// Outstanding lists what a node's maintenance has changed on other objects, and has not undone yet. The node may
// have been deleted. The status, a restore and every run that is refused work from this one list.
func Outstanding(s *cluster.Snapshot, node string) OutstandingChanges {
	var changes OutstandingChanges
	for _, kind := range []ChangeKind{OpenBudget, SurgedPod, TemporaryPolicy, HeldVM, DownVM} {
		changes = append(changes, OutstandingOfKind(s, node, kind)...)
	}
	return changes
}

// OutstandingOfKind is Outstanding for one kind of change. It does not look for the others.
func OutstandingOfKind(s *cluster.Snapshot, node string, kind ChangeKind) OutstandingChanges {
	var changes OutstandingChanges
	switch kind {
	case OpenBudget:
		for _, pdb := range OpenBudgets(s, node) {
			changes = append(changes, outstandingBudget(pdb))
		}
	case SurgedPod:
		for _, pod := range SurgedPods(s, node) {
			changes = append(changes, outstandingPod(s, pod))
		}
	case TemporaryPolicy:
		for _, policy := range Policies(s.Policies, node) {
			changes = append(changes, outstandingPolicy(policy))
		}
	case HeldVM:
		for _, hold := range Holds(s, node) {
			changes = append(changes, outstandingHold(hold))
		}
	case DownVM:
		for _, vm := range DownVMs(s, node) {
			changes = append(changes, outstandingVM(vm))
		}
	}
	return changes
}

// OfKind returns the changes of one kind.
func (changes OutstandingChanges) OfKind(kind ChangeKind) OutstandingChanges {
	return cluster.Filter(changes, func(c OutstandingChange) bool { return c.Kind == kind })
}

// Any reports whether one of the changes is of a kind.
func (changes OutstandingChanges) Any(kind ChangeKind) bool {
	return slices.ContainsFunc(changes, func(c OutstandingChange) bool { return c.Kind == kind })
}

// AnyTemporary reports whether one of the changes should have ended with the run that made it.
func (changes OutstandingChanges) AnyTemporary() bool {
	return changes.Any(OpenBudget) || changes.Any(SurgedPod) || changes.Any(TemporaryPolicy)
}

func outstandingBudget(pdb *policyv1.PodDisruptionBudget) OutstandingChange {
	record, _ := ReadBudget(pdb)
	original := " (it had " + record.Describe() + ")"
	return OutstandingChange{
		Kind:     OpenBudget,
		Object:   report.Object{Kind: report.KindBudget, Namespace: pdb.Namespace, Name: pdb.Name},
		State:    "open for pod " + record.Pod + original,
		Undone:   "closed" + original,
		Obstacle: record.Close(pdb.DeepCopy()),
	}
}

func outstandingPod(s *cluster.Snapshot, pod *corev1.Pod) OutstandingChange {
	record, _ := ReadPod(pod)
	change := OutstandingChange{
		Kind:     SurgedPod,
		Object:   report.Object{Kind: report.KindPod, Namespace: pod.Namespace, Name: pod.Name},
		State:    "taken out of its ReplicaSet by --surge",
		Undone:   "back in its ReplicaSet",
		Obstacle: record.PutBack(pod.DeepCopy()),
	}
	if record.Owner(s, pod) == nil {
		change.Undone = "deleted, since its ReplicaSet is gone"
	}
	return change
}

func outstandingPolicy(policy *cluster.MigrationPolicy) OutstandingChange {
	record, _ := ReadPolicy(policy)
	return OutstandingChange{
		Kind:   TemporaryPolicy,
		Object: report.Object{Kind: report.KindVM, Namespace: record.Namespace, Name: record.Name},
		State:  "it has the temporary MigrationPolicy " + policy.Name,
		Undone: "without its temporary MigrationPolicy",
	}
}

func outstandingHold(hold *policyv1.PodDisruptionBudget) OutstandingChange {
	record, _ := ReadHold(hold)
	return OutstandingChange{
		Kind:   HeldVM,
		Object: report.Object{Kind: report.KindVM, Namespace: hold.Namespace, Name: record.VM},
		State:  "kept from being evicted by " + record.Updater,
		Undone: "no longer held, so that an eviction powers it off",
	}
}

func outstandingVM(vm *cluster.VM) OutstandingChange {
	record, _ := ReadVM(vm)
	change := OutstandingChange{
		Kind:   DownVM,
		Object: report.Object{Kind: report.KindVM, Namespace: vm.Namespace, Name: vm.Name},
		Undone: "running again",
	}
	switch record.Intent {
	case Stop:
		change.State = "stopped until the node is restored"
		change.Undone = "started, with " + record.Strategy.Original.String()
		change.Obstacle = record.Resume(vm.DeepCopy())
	case Restart:
		change.State = "restarting"
	case Start:
		change.State = "starting"
	}
	return change
}
