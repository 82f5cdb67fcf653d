package shutdown

import (
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/estimate"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// history has what has become of a node's VMs. A plan knows only what is still there, and not why it went.
type history struct {
	log reconcile.Log
	// vms are in the order in which they were found.
	vms   []*entry
	byRef map[report.Object]*entry
}

// entry is a VM with the last verdict that was more than a wait.
type entry struct {
	report.VM
	vmi types.UID
	// asked is moved up to now at each step until the VM is on its way down, so it ends up as the time of the request.
	asked time.Time
}

// update notes the verdicts of a plan, and logs each VM whose guest has ended since the last.
func (h *history) update(s *cluster.Snapshot, planned *plan.Node) {
	running := sets.New[report.Object]()
	for _, vm := range planned.VMs {
		if vm.Underway && vm.StaysUp() {
			running.Insert(vm.Ref()) // It is listed only once it is here to stay.
			continue
		}
		h.noteVerdict(vm)
		if vm.HasGuest() || vm.Action == report.VMBlocked {
			running.Insert(vm.Ref())
		}
	}
	if s.Node(planned.Name) == nil {
		return // Its plan is empty, whatever runs there.
	}
	for _, e := range h.vms {
		if !e.Done && !running.Has(e.Ref()) {
			h.noteEnd(s, e)
		}
	}
}

func (h *history) noteVerdict(vm *plan.VM) {
	e := h.byRef[vm.Ref()]
	// A VM that was blocked with its node may have been asked to stop before that.
	if e != nil && vm.Underway && e.Action != report.VMBlocked {
		return
	}
	if e == nil {
		e = &entry{}
		h.vms = append(h.vms, e)
		h.byRef[vm.Ref()] = e
	}
	seconds := max(e.EstimatedSeconds, vm.EstimatedSeconds) // Only the first plan has an estimate.
	*e = entry{VM: vm.VM, vmi: vm.UID, asked: time.Now()}
	e.EstimatedSeconds = seconds
	e.Off = vm.Done
}

// noteEnd marks a VM whose guest is no longer on the node as done.
func (h *history) noteEnd(s *cluster.Snapshot, e *entry) {
	e.Done = true
	vmi := s.VMIs.Get(e.Namespace, e.Name)
	if vmi != nil && vmi.UID == e.vmi && !vmi.IsFinal() {
		e.Action = report.VMMigrate
		e.Target = vmi.Status.NodeName
		e.Why = report.Why{Reason: report.ReasonAdopted, Message: "a migration took it away before it was stopped"}
		return
	}
	if e.Action == report.VMBlocked {
		e.Action = report.VMStop
		e.Why = report.Why{Reason: report.ReasonShuttingDown, Message: "it ended through no request of vmdrain's"}
	}
	now := time.Now()
	e.Off = true
	e.Period = run.Period(e.asked, now)
	e.Seconds = estimate.Round(now.Sub(e.asked).Seconds())
	h.log.Say(report.EventDone, e.Ref(), "off")
}

func (h *history) countDone() int {
	return len(cluster.Filter(h.vms, func(e *entry) bool { return e.Done }))
}
