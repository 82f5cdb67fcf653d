package engine

import (
	"slices"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/lifecycle"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
)

// followGuests adds the guests that run on the node, and those that the drain has moved or restarted, in whichever run.
func (n *nodeDrain) followGuests(s *cluster.Snapshot) {
	for _, vmi := range slices.Concat(s.VMIsOn(n.name), lifecycle.ResidentVMIs(s, n.name)) {
		if vmi.IsRunning() {
			n.guests.follow(vmi, n.name)
		}
	}
}

// adoptEarlierLosses takes over the guests that died while no run was watching, and those that a killed run
// had yet to start.
func (n *nodeDrain) adoptEarlierLosses(s *cluster.Snapshot) {
	for _, loss := range lifecycle.UnnoticedLosses(s, n.options.DiscardVMs, n.name) {
		switch {
		case loss.Startable, loss.Verdict == lifecycle.VerdictOpen:
			n.guests.follow(loss.VMI, n.name)
		default:
			// Nothing can be done for it, and to fail for it in every run would leave no way to finish the drain.
			n.journal.warn("VM " + cluster.Key(loss.VMI) + ": before this run, " + loss.Message)
		}
	}
	for _, warning := range lifecycle.MissingResidentWarnings(s, n.name) {
		n.journal.warn(warning)
	}
	if n.beside {
		return
	}
	for _, vm := range undo.DownVMs(s, n.name) {
		record, _ := undo.ReadVM(vm)
		wasHere := undo.OfNode(s, n.name).Resident(vm.Namespace, vm.Name) != nil
		if record.Intent == undo.Start && wasHere && !n.guests.waitsForRestore(s, vm) {
			n.guests.resume(s, vm, record.VMI, n.name)
		}
	}
}
