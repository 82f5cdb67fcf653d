package plan

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/budget"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/fit"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/platform"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// chooseOverlap marks the pods that may be evicted while VMs still migrate, as --overlap asks. Those are the pods whose
// replacement cannot take room that a VM needs, wherever the scheduler puts it.
func chooseOverlap(s *cluster.Snapshot, d *drain) {
	if !canOverlap(d) {
		return
	}
	headroom := d.afterVMs.Headroom()
	for _, pod := range podsAboutToBeScheduled(s, d.nodes) {
		headroom.Expect(fit.PredictReplacement(s, pod))
	}
	for _, n := range d.nodes {
		for _, pod := range n.Pods {
			if !isHarmlessToEvict(pod, n.Budgets) {
				continue
			}
			if pod.Replaced {
				pod.Overlaps = headroom.Admit(fit.Prediction{Pod: pod.replacement, From: n.Name})
			} else {
				pod.Overlaps = true
			}
		}
	}
}

// canOverlap reports whether a drain has migrations for evictions to overlap with, and knows what room its VMs need.
func canOverlap(d *drain) bool {
	if d.reserved.unsized != "" || slices.ContainsFunc(d.nodes, (*Node).waitsForEarlierNodes) {
		return false
	}
	mayGoAnywhere := func(vm *VM) bool {
		needsNode := vm.StaysUp() || vm.needsRestart()
		return needsNode && vm.Target == ""
	}
	vms := VMsInOrder(d.nodes)
	return slices.ContainsFunc(vms, (*VM).StaysUp) && !slices.ContainsFunc(vms, mayGoAnywhere)
}

// podsAboutToBeScheduled returns the ordinary pods that wait for a node, and those that are terminating on some nodes,
// whose replacements soon will.
func podsAboutToBeScheduled(s *cluster.Snapshot, nodes []*Node) []*corev1.Pod {
	pods := cluster.Filter(s.PodsOn(""), func(pod *corev1.Pod) bool { return !cluster.Terminating(pod) })
	for _, n := range nodes {
		terminating := cluster.Filter(s.PodsOn(n.Name), func(pod *corev1.Pod) bool { return cluster.Terminating(pod) })
		pods = append(pods, terminating...)
	}
	return cluster.Filter(pods, func(pod *corev1.Pod) bool {
		_, unschedulable := cluster.Unschedulable(pod)
		return !cluster.IsLauncher(pod) && !cluster.Finished(pod) && !unschedulable
	})
}

// isHarmlessToEvict reports whether a pod's eviction costs nothing, even if the drain then fails.
func isHarmlessToEvict(pod *Pod, budgets []*budget.Verdict) bool {
	if pod.Action != report.PodEvict || pod.Wave != WaveOrdinary {
		return false
	}
	waitsForSomething := pod.Reason == report.ReasonHotplug || pod.Reason == report.ReasonSurged
	if waitsForSomething || platform.IsCDITransfer(pod.Object) {
		return false
	}
	if !pod.Replaced && !cluster.Finished(pod.Object) {
		return false
	}
	return !slices.ContainsFunc(budgets, func(v *budget.Verdict) bool {
		return v.Action != report.BudgetRespect && v.Covers(pod.Object)
	})
}
