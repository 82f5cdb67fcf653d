package drain

import (
	"time"

	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/estimate"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/lifecycle"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// vmTimes say when a VM began to leave its node, and when it had left.
type vmTimes struct {
	// start is reset to now at each step until the VM is under way, so it ends up as the time of the request.
	start, end time.Time
	underway   bool
	// estimate is that of the first plan, in seconds.
	estimate float64
}

// updateVMs notes the latest verdict on each VM, and what has become of those that have left the node.
func (h *history) updateVMs(s *cluster.Snapshot, vms []*plan.VM) {
	onNode := map[report.Object]bool{}
	for _, vm := range vms {
		// A VM has left once it has arrived elsewhere, though the drain still waits for its old pod.
		onNode[vm.Ref()] = !vm.Done && !vm.Arrived()
		h.updateTimes(s, vm)
		known := h.vms.byKey[vm.Ref()]
		switch {
		case known == nil || replacesVerdict(vm, known):
			h.vms.set(vm.Ref(), vm.Detached())
		case onNode[vm.Ref()]:
			known.Done = false
		}
	}
	for _, vm := range h.vms.values() {
		if !vm.Done && !onNode[vm.Ref()] {
			h.noteDeparture(s, vm)
		}
	}
}

// replacesVerdict reports whether the latest verdict on a VM says more than the known one. A verdict that only says
// what the VM waits for says less than the decision that led there.
func replacesVerdict(latest, known *plan.VM) bool {
	onlyProgress := latest.Reason == report.ReasonAdopted || latest.Reason == report.ReasonStarting
	sameDecision := latest.Action == known.Action && onlyProgress
	return latest.Exported || !latest.Underway && !sameDecision
}

// updateTimes moves a VM's start up to now, for as long as it has not begun to leave.
func (h *history) updateTimes(s *cluster.Snapshot, vm *plan.VM) {
	times := h.vmTimes[vm.Ref()]
	if times == nil {
		times = &vmTimes{start: time.Now(), estimate: vm.EstimatedSeconds}
		h.vmTimes[vm.Ref()] = times
	}
	times.underway = times.underway || vm.Underway || s.ActiveMigration(vm.VMI) != nil
	if !times.underway {
		times.start = time.Now()
	}
}

// noteDeparture marks a VM that is no longer on the node as done, with where it is now, and logs how it left. It
// does nothing yet for a guest that has ended while the cause is unknown.
func (h *history) noteDeparture(s *cluster.Snapshot, vm *plan.VM) {
	end, ended := h.endOf(vm.UID)
	if ended && end.Verdict == lifecycle.VerdictOpen {
		return
	}
	h.vmTimes[vm.Ref()].end = time.Now()
	vm.Done = true
	vm.Target = ""
	vmi := s.VMIs.Get(vm.Namespace, vm.Name)
	if vmi != nil && !vmi.IsFinal() {
		vm.Target = vmi.Status.NodeName
	}
	if !h.endedUnplanned(vm) { // The guest monitor has logged such an end.
		h.explainDeparture(vm, vmi)
	}
}

// explainDeparture logs how a VM has left the node, and corrects its action if that was not as planned. vmi is the
// one that has the VM's name now, or nil.
func (h *history) explainDeparture(vm *plan.VM, vmi *cluster.VMI) {
	runsElsewhere := vm.Target != ""
	endedCleanly := vmi == nil || vmi.Status.Phase == virtv1.Succeeded
	switch {
	case runsElsewhere && vmi.UID == vm.UID:
		if vm.Action != report.VMHandover {
			vm.Action = report.VMMigrate
		}
		h.log.Say(report.EventDone, vm.Ref(), "migrated from %s to %s", h.node, vm.Target)
	case vm.Action == report.VMRestart && runsElsewhere:
		h.log.Say(report.EventDone, vm.Ref(), "restarted on %s", vm.Target)
	case vm.Action == report.VMRestart && !vm.Replicated():
		h.warn("VM " + vm.Ref().String() + " is off: someone else stopped or deleted it before it had restarted")
	case !vm.StaysUp():
		h.log.Say(report.EventDone, vm.Ref(), "shut down on %s", h.node)
	case vm.Exported && endedCleanly:
		h.log.Say(report.EventDone, vm.Ref(), "migrated from %s to another cluster or namespace", h.node)
	case vm.Action == report.VMHandover:
		h.log.Say(report.EventDone, vm.Ref(), "taken off %s by its controller", h.node)
	default:
		vm.Action = report.VMStop
		vm.Why = report.Why{
			Reason:  report.ReasonShuttingDown,
			Message: "it ended or was deleted before it had migrated, through no request of vmdrain's",
		}
		h.log.Say(report.EventWarning, vm.Ref(), "%s", vm.Message)
		h.warn("VM " + vm.Ref().String() + ": " + vm.Message)
	}
}

// endedUnplanned reports whether a VM's guest went down by no plan of ours. One that migrates to another cluster
// ends here as a matter of course.
func (h *history) endedUnplanned(vm *plan.VM) bool {
	end, _ := h.endOf(vm.UID)
	return end.Reason != "" && !vm.Exported
}

// reportVM returns a VM's entry for the report: what has become of it, whether it is off now, and how long it took.
func (h *history) reportVM(s *cluster.Snapshot, vm *plan.VM) report.VM {
	runs := s.IsVMRunning(vm.Namespace, vm.Name)
	if h.endedUnplanned(vm) {
		end, _ := h.endOf(vm.UID)
		vm.Why = end.Why
		vm.Action = report.VMStop
		vm.Target = ""
		if runs {
			vm.Action = report.VMRestart
			vm.Target = s.VMIs.Get(vm.Namespace, vm.Name).Status.NodeName
		}
	}
	// A restarted replica is not off: its successor has another name.
	replaced := vm.Action != report.VMStop && vm.Replicated()
	vm.Off = !runs && !vm.StaysUp() && !replaced
	times := h.vmTimes[vm.Ref()]
	vm.EstimatedSeconds = times.estimate
	if vm.Done && !times.end.IsZero() {
		vm.Period = run.Period(times.start, times.end)
		vm.Seconds = estimate.Round(times.end.Sub(times.start).Seconds())
	}
	if vm.Action != report.VMBlocked {
		vm.Remedies = "" // It is too late for an alternative.
	}
	return vm.VM
}
