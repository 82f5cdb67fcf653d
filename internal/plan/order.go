package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// OrderAnnotation ranks a VM. The lower starts first, is restarted first and is stopped last.
const OrderAnnotation = "vmdrain.io/order"

// Order returns the number in the order annotation of a VM or, if that is nil, of a VMI. It is 0 if there is none,
// and with an error.
func Order(vm *cluster.VM, vmi *cluster.VMI) (int, error) {
	var value string
	switch {
	case vm != nil && vm.Annotations[OrderAnnotation] != "":
		value = vm.Annotations[OrderAnnotation]
	case vm != nil && vm.Spec.Template != nil: // Unlike the VMI, the template is there while the VM is off.
		value = vm.Spec.Template.ObjectMeta.Annotations[OrderAnnotation]
	case vm == nil && vmi != nil:
		value = vmi.Annotations[OrderAnnotation]
	}
	number := strings.TrimSpace(value)
	if number == "" {
		return 0, nil
	}
	order, err := strconv.ParseInt(number, 10, 32)
	if err != nil {
		return 0, fmt.Errorf("it is annotated %s=%s, which is no whole number", OrderAnnotation, value)
	}
	return int(order), nil
}

// applyOrderAnnotation sets a VM's Order. If its annotation is invalid, an undecided VM is blocked.
func applyOrderAnnotation(vm *VM) {
	order, err := Order(vm.Owner, vm.VMI)
	vm.Order = order
	if err == nil || !vm.undecided() {
		return
	}
	resource := "vm"
	if vm.Owner == nil {
		resource = "vmi"
	}
	vm.decide(report.VMBlocked, report.ReasonInvalidAnnotation, "%v", err)
	vm.Remedies = remedy.List(remedy.Advise("give it a number, such as").
		Kubectl("annotate", resource, vm.Name, "-n", vm.Namespace, "--overwrite", OrderAnnotation+"=0"))
}

// batchShutdowns groups the VMs that go down into batches that go one after another, and sets each VM's batch.
// Restarts come first, by rising order, since they are what can still fail. Stops follow, by falling order. Within
// one order each node has its own batch, since each judges the budgets by itself.
func batchShutdowns(nodes []*Node) [][]*VM {
	compare := func(a, b *VM) int {
		aRestarts := a.Action == report.VMRestart
		bRestarts := b.Action == report.VMRestart
		byNode := cmp.Compare(slices.Index(nodes, a.node), slices.Index(nodes, b.node))
		switch {
		case aRestarts && bRestarts:
			return cmp.Or(cmp.Compare(a.Order, b.Order), byNode)
		case aRestarts:
			return -1
		case bRestarts:
			return 1
		}
		return cmp.Or(cmp.Compare(b.Order, a.Order), byNode)
	}
	vms := cluster.Filter(VMsInOrder(nodes), func(vm *VM) bool { return !vm.StaysUp() && !vm.Done })
	slices.SortStableFunc(vms, compare)

	var batches [][]*VM
	for i, vm := range vms {
		if i == 0 || compare(vms[i-1], vm) != 0 {
			batches = append(batches, nil)
		}
		vm.batch = len(batches) - 1
		batches[vm.batch] = append(batches[vm.batch], vm)
	}
	return batches
}

// chainShutdowns says of each shutdown which VM it has to wait for, and of each restart under way whether another
// waits for it. draining are the nodes that the batches are of.
func (p *Planner) chainShutdowns(batches [][]*VM, draining []string) {
	vms := slices.Concat(batches...)
	pending := slices.Clone(p.hints.LaterRestarts)
	// A namespace has one restart at a time, whichever run makes it.
	restartingIn := p.restartsOfOtherDrains(draining)
	for _, vm := range vms {
		if !vm.Underway {
			pending = append(pending, vm.VM)
		} else if vm.Action == report.VMRestart {
			restartingIn[vm.Namespace] = vm.Ref()
		}
	}
	unproven := p.restartToWaitFor(draining)
	for _, vm := range vms {
		switch {
		case vm.Underway:
			vm.MustBecomeReady = vm.Action == report.VMRestart && anyWaitsFor(vm, pending)
		case vm.batch > 0:
			vm.WaitsForVM = batches[vm.batch-1][0].Ref()
		case vm.Action == report.VMRestart:
			vm.WaitsForVM = unproven
			if other, found := restartingIn[vm.Namespace]; found {
				vm.WaitsForVM = other
			}
		}
	}
}

// restartsOfOtherDrains returns, by namespace, a VM that a live drain of another node than these is restarting.
func (p *Planner) restartsOfOtherDrains(draining []string) map[string]report.Object {
	byNamespace := map[string]report.Object{}
	for _, vm := range p.restarting {
		record, _ := undo.ReadVM(vm)
		byOtherDrain := !slices.Contains(draining, record.Node) && p.snapshot.Draining(record.Node)
		if byOtherDrain && record.ShutdownBegun(vm, p.snapshot.VMIs.Get(vm.Namespace, vm.Name)) {
			byNamespace[vm.Namespace] = vmRef(vm)
		}
	}
	return byNamespace
}

// anyWaitsFor reports whether one of some pending shutdowns has to wait until a restarting VM is Ready: one of a
// higher order, or another restart in its namespace.
func anyWaitsFor(restarting *VM, pending []report.VM) bool {
	return slices.ContainsFunc(pending, func(next report.VM) bool {
		isNeighbour := next.Namespace == restarting.Namespace && next.Name != restarting.Name
		restartsNeighbour := isNeighbour && next.Action == report.VMRestart
		return next.Order > restarting.Order || restartsNeighbour
	})
}
