package plan

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/budget"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/fit"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// decideBudgets judges the budgets in the order in which the drain will act: the VMs
// in their turns, and then each wave of pods, node by node.
func (d *drain) decideBudgets() {
	departures := make([][]budget.Departure, len(d.nodes))
	for i := range d.nodes {
		departures[i] = d.departures(i)
	}
	restarting := cluster.Filter(d.restarting, d.betweenLaunchers)
	for i, n := range d.nodes {
		demand := &budget.Drain{
			Node: n.Name, Out: d.names, Beside: nodesOf(d.hints.Earlier), Rolled: d.hints.Rolled,
			Departures: departures[i], Lost: d.lostEarlier(),
			Named: d.options.RelaxBudgets, OnlyNamed: d.options.RelaxOnlyNamed, Respected: d.hints.Respected,
			Restarting: restarting, Fits: d.replaceable,
			Surge: d.options.Surge, NoRoomBeside: d.noRoomBeside,
		}
		if n.record != nil {
			demand.Since = n.record.Time.Time
		}
		for _, other := range slices.Concat(slices.Delete(slices.Clone(departures), i, i+1)...) {
			if !other.Replaced {
				demand.Lost[other.Pod.UID] = other.Turn
			}
		}
		n.Budgets = d.budgets.Judge(demand)
		d.holdBudgetsToApproval(n.Budgets)
		if why, found := d.budgets.CephLock(demand, n.Budgets); found {
			n.Block(why)
		}
	}
}

// departures returns what leaves the drain's ith node past a budget.
func (d *drain) departures(i int) []budget.Departure {
	var leaving []budget.Departure
	for _, vm := range d.nodes[i].VMs {
		if vm.ShutsDown() && vm.Launcher != nil {
			leaving = append(leaving, budget.Departure{
				Pod:      vm.Launcher,
				Replaced: vm.Action == report.VMRestart,
				Turn:     vm.turn,
			})
		}
	}
	for _, pod := range d.nodes[i].Pods {
		if pod.Action != report.PodSkip && !d.options.DisableEviction {
			leaving = append(leaving, budget.Departure{
				Pod:      pod.Object,
				Replaced: pod.Replaced,
				Turn:     len(d.turns) + int(pod.Wave)*len(d.nodes) + i,
			})
		}
	}
	return leaving
}

func (n *Node) surges(pod *Pod) bool {
	return slices.ContainsFunc(n.Budgets, func(v *budget.Verdict) bool {
		return v.Action == report.BudgetSurge && v.Covers(pod.Object)
	})
}

func (d *drain) replaceable(pod *corev1.Pod) bool {
	return possible(d.forecast.Try(fit.Request{Prediction: fit.Replacement(d.snapshot, pod)}))
}

func (d *drain) noRoomBeside(pod *corev1.Pod) string {
	next := fit.Replacement(d.snapshot, pod)
	if placement := d.afterVMs.Try(fit.Request{Prediction: next}); !possible(placement) {
		return "no node can take a second pod beside the first (" + describeRejections(placement.Rejected) + ")"
	}
	if _, refusals := fit.Quota(d.snapshot, []fit.Prediction{next}); refusals[0] != "" {
		return "a second pod " + refusals[0]
	}
	return ""
}

// betweenLaunchers reports whether a VM's recorded restart has begun, and has made no new pod yet.
func (d *drain) betweenLaunchers(vm *cluster.VM) bool {
	record, _ := undo.ReadVM(vm)
	vmi := d.snapshot.VMIs.Get(vm.Namespace, vm.Name)
	return record.Begun(vm, vmi) && (vmi == nil || vmi.UID == record.VMI || d.snapshot.Launcher(vmi) == nil)
}
