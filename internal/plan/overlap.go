package plan

import (
	"slices"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/budget"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/fit"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/platform"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// chooseOverlap marks the pods that may go while VMs still migrate.
func (d *drain) chooseOverlap() {
	vms := VMsInOrder(d.nodes)
	// A VM with no target yet, or no known size, may need any room.
	unplaced := func(vm *VM) bool {
		return vm.Target == "" && (vm.Moves() || vm.ShutsDown() && vm.Action == report.VMRestart)
	}
	if !d.options.Overlap || !slices.ContainsFunc(vms, (*VM).Moves) || slices.ContainsFunc(vms, unplaced) ||
		d.unsized != "" ||
		slices.ContainsFunc(d.nodes, func(n *Node) bool { return n.Awaits != "" }) {
		return
	}
	headroom := d.afterVMs.Headroom()
	for _, name := range append([]string{""}, d.names...) {
		for _, pod := range d.snapshot.PodsOn(name) {
			_, refused := cluster.Unschedulable(pod)
			if !cluster.IsLauncher(pod) && !cluster.Finished(pod) && !refused &&
				(name == "") != cluster.Terminating(pod) {
				headroom.Expect(fit.Replacement(d.snapshot, pod)) // It, or its replacement, is about to be scheduled.
			}
		}
	}
	for _, n := range d.nodes {
		for _, pod := range n.Pods {
			pod.Overlaps = mayOverlap(pod, n.Budgets) &&
				(!pod.Replaced || headroom.Admit(fit.Prediction{Pod: pod.replacement, From: n.Name}))
		}
	}
}

// mayOverlap leaves out every eviction that costs something, since the drain may yet fail.
func mayOverlap(pod *Pod, budgets []*budget.Verdict) bool {
	if pod.Action != report.PodEvict || pod.Wave != WaveOrdinary || pod.Reason == report.ReasonHotplug ||
		pod.Reason == report.ReasonSurged || platform.IsCDITransfer(pod.Object) {
		return false
	}
	return (pod.Replaced || cluster.Finished(pod.Object)) &&
		!slices.ContainsFunc(budgets, func(v *budget.Verdict) bool {
			return v.Action != report.BudgetRespect && v.Covers(pod.Object)
		})
}
