package plan

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/fit"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/lifecycle"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// VM is the decision about one virtual machine.
type VM struct {
	report.VM
	// From is the node that it is to leave.
	From string
	// UID is that of the VMI that is, or was, on the node.
	UID types.UID
	// VMI and Launcher are nil once they are gone. Owner is nil for a bare VMI.
	VMI      *cluster.VMI
	Launcher *corev1.Pod
	Owner    *cluster.VM
	// Underway is set if there is nothing to do but wait. Why says for what.
	Underway bool

	// AdoptedOnly is set if it migrates only because someone else has begun that.
	AdoptedOnly bool
	// Exported is set if that migration is to another cluster or namespace.
	Exported bool
	// WaitsForOperation names the snapshot, restore or backup that has to end before a shutdown, if there is one.
	WaitsForOperation string
	// WaitsForPod names a pod that has to end, and free its room, before a restart. It is empty if there is none.
	WaitsForPod string
	// WaitsForPlacementOf names a VM that has to take its room before this one is restarted, if there is one.
	WaitsForPlacementOf string
	// WaitsForVM is a VM that has to be gone, or back, before this one goes down. It is zero if there is none.
	WaitsForVM report.Object
	// WaitsForRoom is a VM that has to leave Target before this one migrates there. It is zero if there is none.
	WaitsForRoom report.Object
	// MustBecomeReady is set on a restart under way that has to end with the VM Ready, since another follows it.
	MustBecomeReady bool
	// RestartProgress says how far a restart under way has come.
	RestartProgress RestartProgress
	// StrayRecord is set if it does not migrate, and has a record that no node vouches for.
	StrayRecord bool

	// Successor is the pod that is forecast to run the VM on Target.
	Successor fit.Prediction
	// AddedNodeSelector is the node selector to add to a migration, if it needs one.
	AddedNodeSelector map[string]string
	// QuotaSlots is how many more target pods the namespace's quota admits now.
	QuotaSlots int

	node    *Node
	consent consent
	// discarded is set if it is shut down for good, as --discard-vm allows.
	discarded bool
	// crowdedOut is set if other VMs have got the room that it could have used.
	crowdedOut bool
	// granted is the request that has got it Target, if its next pod has yet to take that room.
	granted *fit.Request
	// refusedMigration and refusedRestart are its requests that found no node, and might if there were more room.
	refusedMigration, refusedRestart *fit.Request
	// canWaitForNode is set if it may be rebooted, and is blocked because only its own node can run it.
	canWaitForNode bool
	// unheld is set if nothing keeps an updater's eviction from powering it off.
	unheld bool
	// batch is the index of its batch of shutdowns, if it goes down.
	batch         int
	taintEviction taintEviction

	// The rest says which flags are worth offering for it.

	// cannotMigrate is set if it runs, and is not to be migrated.
	cannotMigrate bool
	// onlyLacksConsent is set if it is blocked, and a flag could allow its shutdown.
	onlyLacksConsent bool
	// discardable is set if it could never boot again, so that --discard-vm applies to it.
	discardable bool
	// restartOffered is set once a flag that restarts it has been found to work.
	restartOffered bool
}

// newVM returns an undecided VM on a node. The VMI may be nil.
func newVM(s *cluster.Snapshot, n *Node, namespace, name string, vmi *cluster.VMI) *VM {
	vm := &VM{
		VM:   report.VM{Namespace: namespace, Name: name, Rejected: []report.Rejection{}},
		From: n.Name,
		VMI:  vmi,
		node: n,
	}
	if vmi != nil {
		vm.UID = vmi.UID
		vm.MemoryBytes = cluster.GuestMemory(vmi)
		vm.Owner = s.VMOf(vmi)
	}
	return vm
}

// ShutsDown reports whether the VM is still to be restarted or stopped by us.
func (vm *VM) ShutsDown() bool {
	return !vm.Underway && (vm.Action == report.VMRestart || vm.Action == report.VMStop)
}

// needsRestart reports whether the VM is still to be restarted by us.
func (vm *VM) needsRestart() bool { return !vm.Underway && vm.Action == report.VMRestart }

// StaysUp reports whether the VM is neither restarted nor stopped. All such VMs have to leave the node before any is
// shut down.
func (vm *VM) StaysUp() bool { return vm.Action != report.VMRestart && vm.Action != report.VMStop }

// Migrates reports whether the VM is to be live-migrated.
func (vm *VM) Migrates() bool { return vm.Action == report.VMMigrate }

// DrainedNode names the node whose drain moves the VM. That differs from From for a VM that makes room.
func (vm *VM) DrainedNode() string { return vm.node.Name }

// AwaitsRoom reports whether another VM has to leave its target before the VM's migration may begin.
func (vm *VM) AwaitsRoom() bool { return vm.WaitsForRoom != report.Object{} }

// Arrived reports whether the VM's migration has completed, so that only its old pod is left on the node.
func (vm *VM) Arrived() bool {
	if vm.Reason != report.ReasonLeaving {
		return false
	}
	return vm.VMI.Status.NodeName != vm.From && !cluster.MigrationFinalizing(vm.VMI)
}

// WillBeEvictedByTaint reports whether a NoExecute taint will delete the VM's launcher.
func (vm *VM) WillBeEvictedByTaint() bool { return !vm.taintEviction.at.IsZero() }

// Replicated reports whether a replica set will put another VMI in the VM's place.
func (vm *VM) Replicated() bool {
	return lifecycle.IsReplica(vm.VMI)
}

// StopsByPodDeletion reports whether the VM goes down by the deletion of its pod, there
// being no VirtualMachine that could or should bring it back.
func (vm *VM) StopsByPodDeletion() bool { return vm.Replicated() || vm.discarded }

// NeverStartable reports whether a VM can never be started again.
func (vm *VM) NeverStartable() bool { return lifecycle.WhyNeverStartable(vm.Owner, vm.VMI) != "" }

// Detached returns a copy that does not keep the rest of its plan, and so its snapshot, in memory.
func (vm *VM) Detached() *VM {
	detached := *vm
	detached.node = nil
	return &detached
}

func (vm *VM) undecided() bool { return vm.Action == "" }

// isPresent reports whether the VM has a VMI or a launcher, and not only an undo record.
func (vm *VM) isPresent() bool { return vm.VMI != nil || vm.Launcher != nil }

// decide sets the VM's action and the reason for it, and drops its remedies.
func (vm *VM) decide(action report.VMAction, reason report.Reason, format string, args ...any) {
	vm.Action = action
	vm.Why = report.Why{Reason: reason, Message: fmt.Sprintf(format, args...)}
}

// decideUnderway is decide for an action that has begun, so that a drain only waits for it.
func (vm *VM) decideUnderway(action report.VMAction, reason report.Reason, format string, args ...any) {
	vm.decide(action, reason, format, args...)
	vm.Underway = true
}

// vmRef names a VirtualMachine as a report does.
func vmRef(vm *cluster.VM) report.Object {
	return report.Object{Kind: report.KindVM, Namespace: vm.Namespace, Name: vm.Name}
}

// VMsInOrder returns the VMs of several nodes in the order in which they should go.
func VMsInOrder(nodes []*Node) []*VM {
	var vms []*VM
	for _, n := range nodes {
		vms = append(vms, n.VMs...)
	}
	sortVMs(vms)
	return vms
}

// MovesInOrder is VMsInOrder, after the other nodes' VMs that make room for those.
func MovesInOrder(nodes []*Node) []*VM { return slices.Concat(roomMovesOf(nodes), VMsInOrder(nodes)) }

// sortVMs puts first the VMs that a taint is about to kill, then those that an updater may, and last those that are
// tried only because of --best-effort. Otherwise the longest copies come first.
func sortVMs(vms []*VM) {
	group := func(vm *VM) int {
		switch {
		case vm.WillBeEvictedByTaint():
			return 0
		case vm.Reason == report.ReasonBestEffort:
			return 3
		case vm.unheld:
			return 1
		}
		return 2
	}
	size := func(vm *VM) int64 {
		if vm.VMI == nil {
			return 0
		}
		return cluster.CopySize(vm.VMI)
	}
	slices.SortStableFunc(vms, func(a, b *VM) int {
		return cmp.Or(
			cmp.Compare(group(a), group(b)),
			a.taintEviction.at.Compare(b.taintEviction.at),
			cmp.Compare(size(b), size(a)),
			cmp.Compare(a.Namespace, b.Namespace),
			cmp.Compare(a.Name, b.Name),
		)
	})
}
