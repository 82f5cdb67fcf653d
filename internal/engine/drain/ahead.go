package drain

import (
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
)

// adoptMovesAhead makes the VMs that the roll began to migrate before the drain part of it: they are in its report,
// and it follows their guests.
func (n *nodeDrain) adoptMovesAhead() {
	for _, vm := range n.options.MovedAhead {
		n.history.vms.set(vm.Ref(), vm)
		n.history.vmTimes[vm.Ref()] = &vmTimes{start: vm.StartedAt, underway: true, estimate: vm.EstimatedSeconds}
		if vm.VMI != nil {
			n.guests.Follow(vm.VMI, n.Name)
		}
	}
}

// recordMovesAhead lists the guests that were moved ahead in the node's undo record, so that a later run follows them
// too, and may start one that is lost.
func (n *nodeDrain) recordMovesAhead(record *undo.Node) {
	for _, vm := range n.options.MovedAhead {
		if vm.VMI != nil {
			record.AddResident(undo.Resident{Namespace: vm.Namespace, Name: vm.Name})
		}
	}
}
