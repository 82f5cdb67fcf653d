package drain

import (
	"cmp"
	"slices"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/lifecycle"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
)

// followGuests has the monitor follow the guests that run on the node, and those that the drain has moved or
// restarted, in this run or an earlier one.
func (n *nodeDrain) followGuests(s *cluster.Snapshot) {
	record := undo.OfNode(s, n.Name)
	for _, vmi := range slices.Concat(s.VMIsOn(n.Name), lifecycle.ResidentVMIs(s, n.Name)) {
		from := n.Name
		if resident := record.Resident(vmi.Namespace, vmi.Name); resident != nil {
			from = cmp.Or(resident.From, n.Name)
		}
		if vmi.IsRunning() {
			n.guests.Follow(vmi, from)
		}
	}
}

// adoptEarlierLosses hands the monitor the guests that died while no run was watching, and the VMs that a killed
// run had yet to start. It warns of those for which nothing can be done.
func (n *nodeDrain) adoptEarlierLosses(s *cluster.Snapshot) {
	for _, loss := range lifecycle.UnnoticedLosses(s, n.Options.DiscardVMs, n.Name) {
		if loss.Startable || loss.Verdict == lifecycle.VerdictOpen {
			n.guests.Follow(loss.VMI, n.Name)
			continue
		}
		// To fail for it in every run would leave no way to finish the drain.
		n.history.warn("VM " + cluster.Key(loss.VMI) + ": before this run, " + loss.Message)
	}
	for _, warning := range lifecycle.MissingResidentWarnings(s, n.Name) {
		n.history.warn(warning)
	}
	if n.options.assisting() {
		return // assist starts them itself.
	}
	for _, vm := range undo.DownVMs(s, n.Name) {
		record, _ := undo.ReadVM(vm)
		wasHere := undo.OfNode(s, n.Name).Resident(vm.Namespace, vm.Name) != nil
		wasBeingStarted := wasHere && record.Intent == undo.Start
		if wasBeingStarted && !n.guests.StaysOffUntilRestore(s, vm) {
			n.guests.Resume(s, vm, record.VMI, n.Name)
		}
	}
}
