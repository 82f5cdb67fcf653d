package plan

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/budget"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/fit"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// decideBudgets gives each node the verdicts on the PodDisruptionBudgets of what leaves it. They are judged in the
// order in which the drain will act: the batches of shutdowns, and then each wave of pods, node by node.
func (p *Planner) decideBudgets(d *drain) {
	departures := make([][]budget.Departure, len(d.nodes))
	for i, n := range d.nodes {
		departures[i] = vmDepartures(n)
		if !p.options.DisableEviction {
			departures[i] = append(departures[i], podDepartures(d, i)...)
		}
	}
	restarting := cluster.Filter(p.restarting, func(vm *cluster.VM) bool { return isBetweenLaunchers(p.snapshot, vm) })
	for i, n := range d.nodes {
		request := &budget.Drain{
			Node:             n.Name,
			Out:              nodeNames(d.nodes),
			StillOut:         outNodeNames(p.hints.OutEarlier),
			RestoredFirst:    p.hints.RestoredFirst,
			Departures:       departures[i],
			Lost:             podsLostElsewhere(departures, i),
			Surviving:        survivingPods(p.hints.OutEarlier),
			Named:            p.options.RelaxBudgets,
			OnlyNamed:        p.options.RelaxOnlyNamed,
			Respected:        p.hints.Respected,
			Restarting:       restarting,
			Fits:             func(pod *corev1.Pod) bool { return replacementMayFit(p.snapshot, d.forecast, pod) },
			Surge:            p.options.Surge,
			WhyNoRoomToSurge: func(pod *corev1.Pod) string { return whyNoSecondPod(p.snapshot, d.afterVMs, pod) },
		}
		if n.record != nil {
			request.Since = n.record.Time.Time
		}
		n.Budgets = p.budgets.Judge(request)
		p.approval.blockBudgets(n.Budgets)
		if why, found := p.budgets.CephLock(request, n.Budgets); found {
			n.Block(why)
		}
	}
}

// vmDepartures returns the launchers that are shut down on a node, each numbered by its batch.
func vmDepartures(n *Node) []budget.Departure {
	var departures []budget.Departure
	for _, vm := range n.VMs {
		if vm.ShutsDown() && vm.Launcher != nil {
			departures = append(departures, budget.Departure{
				Pod:      vm.Launcher,
				Replaced: vm.Action == report.VMRestart,
				Order:    vm.batch,
			})
		}
	}
	return departures
}

// podDepartures returns the pods that are evicted from one of a drain's nodes. They are numbered after all the batches
// of shutdowns, by wave and then by node.
func podDepartures(d *drain, nodeIndex int) []budget.Departure {
	var departures []budget.Departure
	for _, pod := range d.nodes[nodeIndex].Pods {
		if pod.leaves() {
			departures = append(departures, budget.Departure{
				Pod:      pod.Object,
				Replaced: pod.Replaced,
				Order:    len(d.shutdowns) + int(pod.Wave)*len(d.nodes) + nodeIndex,
			})
		}
	}
	return departures
}

// podsLostElsewhere returns the pods that leave other nodes than one and are not replaced, each with its place in the
// order of departures. departures has those of each node of the drain.
func podsLostElsewhere(departures [][]budget.Departure, nodeIndex int) map[types.UID]int {
	lost := map[types.UID]int{}
	for i, ofNode := range departures {
		if i == nodeIndex {
			continue
		}
		for _, departure := range ofNode {
			if !departure.Replaced {
				lost[departure.Pod.UID] = departure.Order
			}
		}
	}
	return lost
}

// whyNoSecondPod says why a pod's replacement could not start while the pod still runs, or returns "".
func whyNoSecondPod(s *cluster.Snapshot, forecast *fit.Forecast, pod *corev1.Pod) string {
	second := fit.PredictReplacement(s, pod)
	placement := forecast.Try(fit.Request{Prediction: second})
	if !mayFit(placement) {
		return "no node can take a second pod beside the first (" + describeRejections(placement.Rejected) + ")"
	}
	_, refusals := fit.CheckQuota(s, []fit.Prediction{second})
	if refusals[0] != "" {
		return "a second pod " + refusals[0]
	}
	return ""
}

// isBetweenLaunchers reports whether a VM's recorded restart has begun, and has made no new pod yet.
func isBetweenLaunchers(s *cluster.Snapshot, vm *cluster.VM) bool {
	record, _ := undo.ReadVM(vm)
	vmi := s.VMIs.Get(vm.Namespace, vm.Name)
	if !record.ShutdownBegun(vm, vmi) {
		return false
	}
	hasNewVMI := vmi != nil && vmi.UID != record.VMI
	return !hasNewVMI || s.Launcher(vmi) == nil
}

// budgetsBlocking returns the budgets that are blocked, and that a VM's shutdown has to get past.
func budgetsBlocking(budgets []*budget.Verdict, vm *VM) []*budget.Verdict {
	return cluster.Filter(budgets, func(v *budget.Verdict) bool {
		return v.Action == report.BudgetBlocked && slices.Contains(v.EvictionOrder(), vm.Launcher)
	})
}
