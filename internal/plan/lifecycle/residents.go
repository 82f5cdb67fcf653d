package lifecycle

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
)

// A node's residents are the VMs that its undo record lists: those that its drain found there, or moved for them.

// lossWindow is how long ago a guest may have died for that to be blamed on an unfinished drain.
// Its record may be weeks old, and a VM that has long been off is not started unasked.
const lossWindow = time.Hour

// ResidentVMIs returns the VMIs of the VMs that were on a node, wherever they are now, until its drain has finished.
// It leaves out the VMs that have a record of their own, and so are being looked after.
func ResidentVMIs(s *cluster.Snapshot, node string) []*cluster.VMI {
	var vmis []*cluster.VMI
	for _, resident := range unfinishedResidents(s, node) {
		vmi := s.VMIs.Get(resident.Namespace, resident.Name)
		if vmi != nil && !hasRecord(s.VMOf(vmi)) {
			vmis = append(vmis, vmi)
		}
	}
	return vmis
}

// unfinishedResidents returns a node's residents, unless its drain or its shutdown has finished, or it has been fenced.
func unfinishedResidents(s *cluster.Snapshot, node string) []undo.Resident {
	record := undo.OfNode(s, node)
	unfinished := record != nil && !record.Drained && record.Fence == nil && !record.ReadyForPowerCut()
	if !unfinished {
		return nil
	}
	return record.VMs
}

// Loss is a guest that went down against its owner's wish. Its verdict is open if its pod has yet to show that.
type Loss struct {
	VMI *cluster.VMI
	GuestEnd
	// Startable is set if its VM is to run, and will not start by itself.
	Startable bool
}

// UnnoticedLosses returns the guests that have lately gone down with no run to notice: those of a node's
// unfinished drain, those that a roll was moving ahead off it, and those that a restore was bringing back to it.
// discarded are the VMs that the user has given up.
func UnnoticedLosses(s *cluster.Snapshot, discarded []types.NamespacedName, node string) []Loss {
	ended := cluster.Filter(ResidentVMIs(s, node), func(vmi *cluster.VMI) bool {
		record := undo.OfNode(s, node)
		// A power cut may last for any time.
		cutOff := record.AwaitedPowerCut(vmi.UID) && vmi.IsFinal() && !cluster.Terminating(vmi)
		return cutOff || endedLately(s, vmi) && !endedAt(vmi).Before(record.Time.Time)
	})
	for _, vmi := range s.VMIs {
		onItsWay := endedComingHome(s, vmi, node) || endedMovingAhead(s, vmi, node)
		if onItsWay && !slices.Contains(ended, vmi) {
			ended = append(ended, vmi)
		}
	}
	var losses []Loss
	for _, vmi := range ended {
		end := JudgeEnd(s, discarded, vmi)
		unwanted := end.Verdict == VerdictLost || end.Verdict == VerdictRestart
		undecided := end.Verdict == VerdictOpen && s.ObservedEndOf(vmi.UID).Cause == cluster.EndUndecided
		if unwanted || undecided {
			vm := s.VMOf(vmi)
			losses = append(losses, Loss{VMI: vmi, GuestEnd: end, Startable: NeedsStart(vm) && !WantedOff(vm)})
		}
	}
	return losses
}

// endedComingHome reports whether a guest has lately ended as a node's restore migrated it home, and has no undo
// record yet.
func endedComingHome(s *cluster.Snapshot, vmi *cluster.VMI, node string) bool {
	if !endedInOurMigration(s, vmi) {
		return false
	}
	if vmi.Status.MigrationState.TargetNode != undo.HomeOf(s, node, vmi) {
		return false
	}
	vm := s.VMOf(vmi)
	if vm == nil {
		return true
	}
	// If the node does not vouch for it, another node's drain was sending it here.
	return !hasRecord(vm) && undo.VoucherOf(s, node).Vouches(vm)
}

// endedMovingAhead reports whether a guest has lately ended as a roll migrated it off a node that is still in service,
// and has no undo record yet.
func endedMovingAhead(s *cluster.Snapshot, vmi *cluster.VMI, name string) bool {
	if !endedInOurMigration(s, vmi) || vmi.Status.MigrationState.SourceNode != name {
		return false
	}
	node := s.Node(name)
	inService := node != nil && undo.OfNode(s, name) == nil
	return inService && undo.NotedByRoll(node, cluster.Key(vmi)) && !hasRecord(s.VMOf(vmi))
}

// endedInOurMigration reports whether a guest has lately ended in a migration of ours, or just after one.
func endedInOurMigration(s *cluster.Snapshot, vmi *cluster.VMI) bool {
	return endedLately(s, vmi) && endedAtSwitchOver(vmi) && movedByUs(s, vmi)
}

// endedLately reports whether a VMI that once ran has ended within lossWindow, and is not being deleted.
func endedLately(s *cluster.Snapshot, vmi *cluster.VMI) bool {
	if !vmi.IsFinal() || cluster.Terminating(vmi) {
		return false
	}
	hasRun := !cluster.PhaseEntered(vmi, virtv1.Running).IsZero()
	return hasRun && s.Now.Sub(endedAt(vmi)) <= lossWindow
}

// hasRecord reports whether a VM, which may be nil, has an undo record.
func hasRecord(vm *cluster.VM) bool { return vm != nil && vm.Annotations[undo.Annotation] != "" }

// MissingResidentWarnings names the VMs of a node's unfinished drain that do not run, for no cause that is on record.
// KubeVirt deletes the VMI of such a VM however its guest has ended, and all traces of the cause with it.
func MissingResidentWarnings(s *cluster.Snapshot, node string) []string {
	var warnings []string
	for _, resident := range unfinishedResidents(s, node) {
		vm := s.VMs.Get(resident.Namespace, resident.Name)
		explained := vm == nil || WantedOff(vm) || hasRecord(vm)
		if explained || s.IsVMRunning(vm.Namespace, vm.Name) {
			continue
		}
		vmi := s.VMIs.Get(vm.Namespace, vm.Name)
		lead := "VM " + cluster.Key(vm) + " ran here when the drain began; "
		if resident.From != "" {
			lead = "VM " + cluster.Key(vm) + " was to move off " + resident.From + " to make room; "
		}
		switch RunStrategy(vm) {
		case virtv1.RunStrategyRerunOnFailure:
			if vmi == nil && len(vm.Status.StateChangeRequests) == 0 {
				warnings = append(warnings, lead+unseenEnd)
			}
		case virtv1.RunStrategyAlways:
			if vmi == nil || vmi.Status.NodeName != node {
				warnings = append(warnings, lead+"it has gone down since, and has yet to boot again")
			}
		}
	}
	return warnings
}
