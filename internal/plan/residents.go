package plan

import (
	"time"

	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
)

// lossWindow is how long ago a guest may have died for that to be laid to an unfinished drain.
// Its record may be weeks old, and a VM that has long been off is not started unasked.
const lossWindow = time.Hour

// Residents returns the VMIs of the VMs that were on a node, wherever they are now, until its drain has finished.
// It leaves out the VMs that have a record of their own, and so are being looked after.
func Residents(s *cluster.Snapshot, node string) []*cluster.VMI {
	record := undo.OfNode(s, node)
	if record == nil || record.Drained || record.Fence != nil {
		return nil
	}
	var vmis []*cluster.VMI
	for _, resident := range record.VMs {
		vmi := s.VMIs.Get(resident.Namespace, resident.Name)
		if vmi == nil {
			continue
		}
		if vm := s.VMOf(vmi); vm == nil || vm.Annotations[undo.Annotation] == "" {
			vmis = append(vmis, vmi)
		}
	}
	return vmis
}

// Loss is a guest that went down against its owner's wish.
type Loss struct {
	VMI *cluster.VMI
	GuestEnd
}

// UnnoticedLosses returns the guests that have gone down since a node's unfinished drain began, with no run to notice.
func UnnoticedLosses(s *cluster.Snapshot, options *Options, node string) []Loss {
	var losses []Loss
	for _, vmi := range Residents(s, node) {
		hasRun := !cluster.PhaseEntered(vmi, virtv1.Running).IsZero()
		if !hasRun || !vmi.IsFinal() || cluster.Terminating(vmi) {
			continue
		}
		if ended := endedAt(vmi); ended.Before(undo.OfNode(s, node).Time.Time) || s.Now.Sub(ended) > lossWindow {
			continue
		}
		end := JudgeEnd(s, options, vmi)
		if end.Verdict == VerdictLost || end.Verdict == VerdictEvicted {
			losses = append(losses, Loss{VMI: vmi, GuestEnd: end})
		}
	}
	return losses
}
