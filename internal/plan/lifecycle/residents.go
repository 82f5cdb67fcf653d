package lifecycle

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
)

// lossWindow is how long ago a guest may have died for that to be laid to an unfinished drain.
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

func unfinishedResidents(s *cluster.Snapshot, node string) []undo.Resident {
	record := undo.OfNode(s, node)
	if record == nil || record.Drained || record.Fence != nil {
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
// unfinished drain, and those that a restore was bringing back to it.
func UnnoticedLosses(s *cluster.Snapshot, discarded []types.NamespacedName, node string) []Loss {
	diedInDrain := cluster.Filter(ResidentVMIs(s, node), func(vmi *cluster.VMI) bool {
		return diedLately(s, vmi) && !endedAt(vmi).Before(undo.OfNode(s, node).Time.Time)
	})
	diedComingHome := cluster.Filter(s.VMIs, func(vmi *cluster.VMI) bool {
		return diedLately(s, vmi) && endedAtSwitchOver(vmi) && vmi.Status.MigrationState.TargetNode == node &&
			movedByUs(s, vmi) && !hasRecord(s.VMOf(vmi)) && !slices.Contains(diedInDrain, vmi) &&
			belongsOn(s, vmi, node)
	})
	var losses []Loss
	for _, vmi := range slices.Concat(diedInDrain, diedComingHome) {
		end := JudgeEnd(s, discarded, vmi)
		undecided := end.Verdict == VerdictOpen && s.EndingOf(vmi.UID).Cause == cluster.EndUndecided
		if end.Verdict == VerdictLost || end.Verdict == VerdictRestart || undecided {
			vm := s.VMOf(vmi)
			losses = append(losses, Loss{VMI: vmi, GuestEnd: end, Startable: NeedsStart(vm) && !WantedOff(vm)})
		}
	}
	return losses
}

// belongsOn tells a guest that was coming home from one that another node's drain was sending here.
func belongsOn(s *cluster.Snapshot, vmi *cluster.VMI, node string) bool {
	vm := s.VMOf(vmi)
	return vm == nil || undo.VoucherOf(s, node).Vouches(vm)
}

func diedLately(s *cluster.Snapshot, vmi *cluster.VMI) bool {
	if !vmi.IsFinal() || cluster.Terminating(vmi) {
		return false
	}
	hasRun := !cluster.PhaseEntered(vmi, virtv1.Running).IsZero()
	return hasRun && s.Now.Sub(endedAt(vmi)) <= lossWindow
}

func hasRecord(vm *cluster.VM) bool { return vm != nil && vm.Annotations[undo.Annotation] != "" }

// MissingResidentWarnings names the VMs of a node's unfinished drain that do not run, for no cause that is on record.
// KubeVirt deletes the VMI of such a VM however its guest has ended, and all traces of the cause with it.
func MissingResidentWarnings(s *cluster.Snapshot, node string) []string {
	var warnings []string
	for _, resident := range unfinishedResidents(s, node) {
		vm := s.VMs.Get(resident.Namespace, resident.Name)
		if vm == nil || WantedOff(vm) || hasRecord(vm) || s.Runs(vm.Namespace, vm.Name) {
			continue
		}
		vmi := s.VMIs.Get(vm.Namespace, vm.Name)
		switch RunStrategy(vm) {
		case virtv1.RunStrategyRerunOnFailure:
			if vmi == nil && len(vm.Status.StateChangeRequests) == 0 {
				warnings = append(warnings, "VM "+cluster.Key(vm)+" ran here when the drain began; "+unseenEnd)
			}
		case virtv1.RunStrategyAlways:
			if vmi == nil || vmi.Status.NodeName != node {
				warnings = append(warnings,
					"VM "+cluster.Key(vm)+
						" ran here when the drain began; it has gone down since, and has yet to boot again")
			}
		}
	}
	return warnings
}
