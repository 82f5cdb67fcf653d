package startup

import (
	"cmp"
	"math"
	"slices"

	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// Order says, for one step, which VMs may start. A VM starts once all those of a lower rank are Ready, on whichever
// node. Its rank is the number in its vmdrain.io/order annotation.
type Order struct {
	// maxRank is the highest rank that may start.
	maxRank int
	// blocker is a VM of that rank, if a higher rank waits.
	blocker report.Object
	// awaited are the VMs that a higher rank waits for.
	awaited []*cluster.VM
}

// NodeVMs are the VMs that one node's Starter has to start.
type NodeVMs struct {
	Starter *Starter
	VMs     []*cluster.VM
}

// NewOrder finds the lowest rank that the VMs of a higher one still have to wait for. Call it while the starters
// have the waits of their last step: nobody waits for a VM that has failed.
func NewOrder(s *cluster.Snapshot, nodes ...NodeVMs) Order {
	nodes = slices.SortedFunc(slices.Values(nodes), func(a, b NodeVMs) int {
		return cmp.Compare(a.Starter.Name, b.Starter.Name)
	})
	var vms []*cluster.VM
	starterOf := map[*cluster.VM]*Starter{}
	lastRankToStart := math.MinInt
	for _, node := range nodes {
		for _, vm := range node.VMs {
			vms = append(vms, vm)
			starterOf[vm] = node.Starter
			if awaitsStart(s, vm) {
				lastRankToStart = max(lastRankToStart, rankOf(vm))
			}
		}
	}
	order := Order{maxRank: math.MaxInt}
	for _, vm := range InOrder(vms) {
		rank := rankOf(vm)
		if rank >= lastRankToStart || rank > order.maxRank {
			break
		}
		starter := starterOf[vm]
		if starter.hasFailed(vm) {
			continue
		}
		if starter.awaitsKubeVirt(vm) {
			starter.readiness.restartTiming(vm)
			order.expect(vm)
			continue
		}
		waiting := starter.readiness.AwaitReady(s, vm)
		if waiting {
			order.maxRank = rank
			order.blocker = reconcile.Ref(report.KindVM, vm)
			order.awaited = append(order.awaited, vm)
		}
	}
	return order
}

// hasFailed reports whether the last step gave up on a VM.
func (n *Starter) hasFailed(vm *cluster.VM) bool {
	ref := reconcile.Ref(report.KindVM, vm)
	return slices.ContainsFunc(n.Waits, func(w reconcile.Wait) bool {
		return w.Object == ref && w.State == reconcile.Failed
	})
}

// awaitsKubeVirt reports whether the last step could do nothing for a VM, because KubeVirt or a webhook was down.
// After a power cut that may last longer than a VM has to become Ready, and the order has to outlast it.
func (n *Starter) awaitsKubeVirt(vm *cluster.VM) bool {
	i := run.IndexOfWait(n.Waits, reconcile.Ref(report.KindVM, vm))
	return i >= 0 && (n.Waits[i].Reason == report.ReasonKubeVirtDown || n.Waits[i].WebhookDown)
}

// expect makes the higher ranks wait for a VM that cannot be started yet.
func (o *Order) expect(vm *cluster.VM) {
	if rank := rankOf(vm); rank < o.maxRank {
		o.maxRank = rank
		o.blocker = reconcile.Ref(report.KindVM, vm)
	}
}

// waitOf returns a wait for a VM that may not start yet, or that runs and has to be Ready before others start.
func (o Order) waitOf(s *cluster.Snapshot, vm *cluster.VM) (wait reconcile.Wait, waiting bool) {
	ref := reconcile.Ref(report.KindVM, vm)
	if awaitsStart(s, vm) && rankOf(vm) > o.maxRank {
		state := reconcile.Queued
		if len(o.awaited) > 0 {
			state = reconcile.Working // The wait for readiness has a limit of its own, so it is no stall.
		}
		wait = reconcile.WaitFor(ref, state, report.ReasonQueued,
			"it starts once %s, of a lower order, is Ready", o.blocker)
		return wait.Quiet(), true
	}
	started := !IsStopped(vm) && RunsAgain(s, vm)
	if started && slices.Contains(o.awaited, vm) {
		return WaitUntilReady(ref), true
	}
	return reconcile.Wait{}, false
}

// rankOf takes an annotation that is no number for 0, so that it cannot keep a VM from starting.
func rankOf(vm *cluster.VM) int {
	rank, _ := plan.Order(vm, nil)
	return rank
}

// InOrder returns VMs sorted by rank, lowest first.
func InOrder(vms []*cluster.VM) []*cluster.VM {
	return slices.SortedStableFunc(slices.Values(vms), func(a, b *cluster.VM) int {
		return cmp.Compare(rankOf(a), rankOf(b))
	})
}

// IsStopped reports whether a VM's undo record, which it must have, says that a drain has stopped it.
func IsStopped(vm *cluster.VM) bool {
	record, _ := undo.ReadVM(vm)
	return record.Intent == undo.Stop
}

// awaitsStart reports whether a VM with an undo record will not run until we start it.
func awaitsStart(s *cluster.Snapshot, vm *cluster.VM) bool {
	record, _ := undo.ReadVM(vm)
	if record.Intent != undo.Start {
		return record.Intent == undo.Stop
	}
	strategy, _ := vm.RunStrategy()
	startsByItself := strategy == virtv1.RunStrategyAlways || len(vm.Status.StateChangeRequests) > 0
	vmi := s.VMIs.Get(vm.Namespace, vm.Name)
	isOff := vmi == nil || vmi.UID == record.VMI && vmi.IsFinal()
	return isOff && !startsByItself
}
