package engine

import (
	"cmp"
	"maps"
	"math"
	"slices"

	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// startOrder says, for one step, which rank of VMs has its turn on all the nodes.
type startOrder struct {
	// current is the highest rank that may start. first is a VM of it, if a higher rank waits.
	current int
	first   report.Object
	// awaited are the VMs that a higher rank waits for.
	awaited []*cluster.VM
}

// rankOf takes an order that is no number for 0: nothing keeps a VM from being brought back.
func rankOf(vm *cluster.VM) int {
	order, _ := plan.Order(vm, nil)
	return order
}

func byRank(vms []*cluster.VM) []*cluster.VM {
	return slices.SortedStableFunc(slices.Values(vms), func(a, b *cluster.VM) int {
		return cmp.Compare(rankOf(a), rankOf(b))
	})
}

func halted(vm *cluster.VM) bool {
	record, _ := undo.ReadVM(vm)
	return record.Intent == undo.Stop
}

// unstarted reports whether a VM with a record waits for us to start it.
func unstarted(s *cluster.Snapshot, vm *cluster.VM) bool {
	record, _ := undo.ReadVM(vm)
	strategy, _ := vm.RunStrategy()
	vmi := s.VMIs.Get(vm.Namespace, vm.Name)
	return halted(vm) ||
		record.Intent == undo.Start && strategy != virtv1.RunStrategyAlways && len(vm.Status.StateChangeRequests) == 0 &&
			(vmi == nil || vmi.UID == record.VMI && vmi.IsFinal())
}

// orderStarts must see the holds of the last step: nobody waits for a VM that has failed.
func orderStarts(s *cluster.Snapshot, vms map[*starter][]*cluster.VM) startOrder {
	nodeOf := map[*cluster.VM]*starter{}
	last := math.MinInt
	var down []*cluster.VM
	for _, n := range slices.SortedFunc(maps.Keys(vms), func(a, b *starter) int {
		return cmp.Compare(a.name, b.name)
	}) {
		for _, vm := range vms[n] {
			nodeOf[vm] = n
			down = append(down, vm)
			if unstarted(s, vm) {
				last = max(last, rankOf(vm))
			}
		}
	}
	order := startOrder{current: math.MaxInt}
	for _, vm := range byRank(down) {
		n := nodeOf[vm]
		ref := reconcile.Ref(report.KindVM, vm)
		failed := slices.ContainsFunc(n.Waits, func(h reconcile.Wait) bool {
			return h.Object == ref && h.State == reconcile.Failed
		})
		if rank := rankOf(vm); rank < last && rank <= order.current && !failed && n.readiness.pending(s, vm) {
			order.current = rank
			order.first = ref
			order.awaited = append(order.awaited, vm)
		}
	}
	return order
}

// mustWait returns the hold of a VM that is not to be started, or not to be called finished, now.
func (o startOrder) mustWait(s *cluster.Snapshot, vm *cluster.VM) (reconcile.Wait, bool) {
	ref := reconcile.Ref(report.KindVM, vm)
	if unstarted(s, vm) && rankOf(vm) > o.current {
		state := reconcile.Queued
		if len(o.awaited) > 0 {
			state = reconcile.Working // The wait has a limit of its own, so it is no stall.
		}
		return reconcile.WaitFor(ref, state, report.ReasonQueued, "it starts once %s, of a lower order, is Ready",
			o.first).Quiet(), true
	}
	return untilReady(ref), !halted(vm) && isBack(s, vm) && slices.Contains(o.awaited, vm)
}
