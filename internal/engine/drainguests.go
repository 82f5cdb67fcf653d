package engine

import (
	"time"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
)

// resumeWindow is how long ago a guest may have died for a run to count that against the drain that it carries on.
const resumeWindow = time.Hour

// followGuests adds the guests that run on the node, and those that the drain has moved or restarted, in whichever run.
func (n *nodeDrain) followGuests(s *cluster.Snapshot) {
	for _, vmi := range s.VMIsOn(n.name) {
		if vmi.IsRunning() {
			n.guests.follow(vmi, n.name)
		}
	}
	for _, vmi := range unfinishedResidents(s, n.name) {
		// A VM that has a record is being looked after already.
		if vm := s.VMOf(vmi); vmi.IsRunning() && (vm == nil || vm.Annotations[undo.Annotation] == "") {
			n.guests.follow(vmi, n.name)
		}
	}
}

// adoptEarlierLosses takes over the guests that died while no run was watching, and those that a killed run had yet to start.
func (n *nodeDrain) adoptEarlierLosses(s *cluster.Snapshot) {
	for _, vmi := range unfinishedResidents(s, n.name) {
		vm := s.VMOf(vmi)
		if !plan.DiedSince(vmi, undo.OfNode(s, n.name).Time.Time) || s.Now.Sub(plan.EndedAt(vmi)) > resumeWindow ||
			vm != nil && vm.Annotations[undo.Annotation] != "" {
			continue
		}
		end := plan.JudgeEnd(s, n.options, vmi)
		switch {
		case end.Verdict != plan.VerdictLost && end.Verdict != plan.VerdictEvicted:
		case plan.NeedsStart(vm):
			n.guests.follow(vmi, n.name)
		case end.Verdict == plan.VerdictLost:
			// Nothing can be done for it, and to fail for it in every run would leave no way to finish the drain.
			n.journal.warn("VM " + cluster.Key(vmi) + ": before this run, " + end.Message)
		}
	}
	if n.beside {
		return
	}
	for _, vm := range undo.DownVMs(s, n.name) {
		record, _ := undo.ReadVM(vm)
		if record.Intent == undo.Start && !n.guests.waitsForRestore(s, vm) && undo.OfNode(s, n.name).Resident(vm.Namespace, vm.Name) != nil {
			n.guests.resume(vm, record.VMI, n.name)
		}
	}
}

// unfinishedResidents returns the VMIs of the VMs that were on a node, wherever they are now, unless its drain has finished.
func unfinishedResidents(s *cluster.Snapshot, node string) []*cluster.VMI {
	record := undo.OfNode(s, node)
	if record == nil || record.Drained || record.Fence != nil {
		return nil
	}
	var vmis []*cluster.VMI
	for _, resident := range record.VMs {
		if vmi := s.VMIs.Get(resident.Namespace, resident.Name); vmi != nil {
			vmis = append(vmis, vmi)
		}
	}
	return vmis
}
