package plan

import (
	"maps"
	"slices"
	"time"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/estimate"
	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// In a power cut the VMs of one order, over all the nodes, are a rank. The ranks stop one after another, the highest
// first.

const (
	// killMargin is how much longer than its guest's grace period KubeVirt gives a launcher.
	killMargin = 30 * time.Second
	// stepLead and requestLead are how early a VM is asked to stop, so that the request is in time: the first allows
	// for the wait for the next step, and the second for each request that may be sent before its own.
	stepLead    = 2 * time.Second
	requestLead = 30 * time.Millisecond
)

// FirstToStop returns a VM of the highest order that still has a guest, or nil if none has. The VMs of a lower order
// wait for it. Nothing waits for a VM that is blocked, or that KubeVirt should long have killed.
func FirstToStop(vms []*VM, now time.Time) *VM {
	var first *VM
	for _, vm := range vms {
		holdsOthers := vm.Action != report.VMBlocked && vm.HasGuest() && !vm.outlivesGracePeriod(now)
		if holdsOthers && (first == nil || vm.Order > first.Order) {
			first = vm
		}
	}
	return first
}

// HasGuest reports whether a VM's guest runs on its node, or may be about to. A launcher outlives that by seconds.
func (vm *VM) HasGuest() bool { return vm.VMI != nil && !vm.VMI.IsFinal() && !vm.Arrived() }

func (vm *VM) outlivesGracePeriod(now time.Time) bool {
	if cluster.Terminating(vm.VMI) {
		return now.Sub(vm.VMI.DeletionTimestamp.Time) > cluster.GracePeriod(vm.VMI)+killMargin
	}
	// A pod's timestamp, unlike a VMI's, is the end of its grace period.
	return vm.Launcher != nil && cluster.Terminating(vm.Launcher) && now.After(vm.Launcher.DeletionTimestamp.Time)
}

// CannotWait reports whether a VM has to be asked to stop now, if it is to have its whole grace period before the power
// goes. pending is how many VMs have yet to be asked.
func (vm *VM) CannotWait(powerLeft time.Duration, pending int) bool {
	return powerLeft <= cluster.GracePeriod(vm.VMI)+stepLead+time.Duration(pending)*requestLead
}

// EstimatePowerCut returns the sum of the ranks' longest grace periods, and gives each node its timeline and each VM
// its time. It counts the VMs that only lack consent, since a plan without that is how the figure is learnt.
func EstimatePowerCut(nodes []*Node) report.Estimate {
	const basis = "the longest grace period of each order, added up; " +
		"the time that pods take to end and volumes to detach comes on top"
	ranks := map[int][]*VM{}
	for _, vm := range VMsInOrder(nodes) {
		if vm.goesDownInPowerCut() {
			ranks[vm.Order] = append(ranks[vm.Order], vm)
		}
	}
	var total estimate.Range
	for _, order := range slices.Backward(slices.Sorted(maps.Keys(ranks))) {
		start := total
		for _, vm := range ranks[order] {
			takes := estimate.Shutdown(vm.VMI).Pessimistic()
			vm.EstimatedSeconds = takes.Seconds()
			vm.node.Timing.Add(report.StageShutDown, start, start.Plus(takes), basis)
			total = total.Max(start.Plus(takes))
		}
	}
	return total.Report(basis)
}

func (vm *VM) goesDownInPowerCut() bool {
	return vm.HasGuest() && (vm.Action == report.VMStop || vm.awaitsConsent())
}

// DeadlineWarnings says what it costs that the power goes after some time, if the plan may take longer.
func DeadlineWarnings(nodes []*Node, total report.Estimate, powerLeft time.Duration) []string {
	if total.Seconds == 0 || total.Seconds <= powerLeft.Seconds() {
		return nil
	}
	if powerLeft <= 0 {
		return []string{"--until has passed, so all the VMs are asked to stop at once"}
	}
	warnings := []string{"the power goes in " + text.Duration(powerLeft.Seconds()) +
		", so the order is kept only if the guests stop sooner than they have to"}
	var tooSlow []string
	for _, vm := range VMsInOrder(nodes) {
		if vm.goesDownInPowerCut() && cluster.GracePeriod(vm.VMI) > powerLeft {
			tooSlow = append(tooSlow, vm.Ref().String())
		}
	}
	if len(tooSlow) > 0 {
		const lead = "these VMs are asked to stop at once, but their grace periods end after the power has gone: "
		warnings = append(warnings, lead+text.ShortList(tooSlow))
	}
	return warnings
}
