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

// Order returns the rank of a VM or, if that is nil, of a VMI. It is 0 with an error.
func Order(vm *cluster.VM, vmi *cluster.VMI) (int, error) {
	var value string
	switch {
	case vm != nil && vm.Annotations[OrderAnnotation] != "":
		value = vm.Annotations[OrderAnnotation]
	case vm != nil && vm.Spec.Template != nil: // It holds while the VM is off.
		value = vm.Spec.Template.ObjectMeta.Annotations[OrderAnnotation]
	case vm == nil && vmi != nil:
		value = vmi.Annotations[OrderAnnotation]
	}
	order, err := strconv.ParseInt(cmp.Or(strings.TrimSpace(value), "0"), 10, 32)
	if err != nil {
		return 0, fmt.Errorf("it is annotated %s=%s, which is no whole number", OrderAnnotation, value)
	}
	return int(order), nil
}

// readOrder blocks a VM whose rank is unknown, unless it is too late for that.
func readOrder(vm *VM) {
	var err error
	vm.Order, err = Order(vm.Owner, vm.VMI)
	if err == nil || vm.Action != "" {
		return
	}
	resource := "vm"
	if vm.Owner == nil {
		resource = "vmi"
	}
	vm.decide(report.VMBlocked, report.ReasonInvalidAnnotation, "%v", err)
	vm.Remedies = remedy.Of(remedy.Say("give it a number, such as").
		Kubectl("annotate", resource, vm.Name, "-n", vm.Namespace, "--overwrite", OrderAnnotation+"=0"))
}

// orderShutdowns gives each VM that goes down its turn, and says what it waits for. Restarts come
// first, by rising order: they are what can still fail. Stops follow, by falling order. Within
// one order the nodes take turns, since each judges the budgets by itself.
func (d *drain) orderShutdowns() {
	key := func(vm *VM) []int {
		if vm.Action == report.VMRestart {
			return []int{0, vm.Order, slices.Index(d.names, vm.From)}
		}
		return []int{1, -vm.Order, slices.Index(d.names, vm.From)}
	}
	vms := cluster.Filter(VMsInOrder(d.nodes), func(vm *VM) bool { return !vm.Moves() && !vm.Done })
	slices.SortStableFunc(vms, func(a, b *VM) int { return slices.Compare(key(a), key(b)) })
	for len(vms) > 0 {
		end := slices.IndexFunc(vms, func(vm *VM) bool { return !slices.Equal(key(vm), key(vms[0])) })
		if end < 0 {
			end = len(vms)
		}
		d.turns = append(d.turns, vms[:end])
		vms = vms[end:]
	}
	d.noteWaits()
}

func (d *drain) noteWaits() {
	waiting := slices.Clone(d.hints.LaterRestarts)
	underway := map[string]report.Object{}
	for _, vm := range d.restarting {
		if record, _ := undo.ReadVM(vm); !slices.Contains(d.names, record.Node) && d.snapshot.Draining(record.Node) &&
			record.Begun(vm, d.snapshot.VMIs.Get(vm.Namespace, vm.Name)) {
			underway[vm.Namespace] = report.Object{Kind: report.KindVM, Namespace: vm.Namespace, Name: vm.Name}
		}
	}
	for _, vm := range slices.Concat(d.turns...) {
		if vm.Action == report.VMRestart && vm.Underway {
			underway[vm.Namespace] = vm.Ref()
		} else if !vm.Underway {
			waiting = append(waiting, vm.VM)
		}
	}
	awaited := d.restartToAwait()
	for turn, vms := range d.turns {
		for _, vm := range vms {
			vm.turn = turn
			switch {
			case vm.Underway:
				vm.Awaited = vm.Action == report.VMRestart && slices.ContainsFunc(waiting, func(next report.VM) bool {
					return next.Order > vm.Order ||
						next.Action == report.VMRestart && next.Namespace == vm.Namespace && next.Name != vm.Name
				})
			case turn > 0:
				vm.Follows = d.turns[turn-1][0].Ref()
			case vm.Action == report.VMRestart:
				vm.Follows = cmp.Or(underway[vm.Namespace], awaited)
			}
		}
	}
}
