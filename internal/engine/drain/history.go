package drain

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/budget"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/lifecycle"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// history adds a node's successive plans up into what has happened there. Each plan knows only what is still on
// the node, so a VM or a pod that is missing from the next one has left.
type history struct {
	node string
	log  reconcile.Log
	// endOf returns the verdict on a VMI that has ended.
	endOf func(types.UID) (end lifecycle.GuestEnd, ended bool)

	hasFirstPlan bool
	warnings     []string
	vms          orderedMap[report.Object, *plan.VM]
	vmTimes      map[report.Object]*vmTimes
	roomMoves    orderedMap[report.Object, *plan.VM]
	pods         orderedMap[types.UID, *plan.Pod]
	budgets      orderedMap[report.Object, report.Budget]
	// openedBudgets are those that a pod was evicted through.
	openedBudgets sets.Set[report.Object]
}

func newHistory(node string, log reconcile.Log) *history {
	return &history{
		node:          node,
		log:           log,
		vmTimes:       map[report.Object]*vmTimes{},
		openedBudgets: sets.New[report.Object](),
	}
}

func (h *history) warn(warning string) { h.warnings = cluster.AppendNew(h.warnings, warning) }

// update adds the node's latest plan, and logs what has left since the last. evicted tells the pods that we evicted
// from those that went by themselves.
func (h *history) update(s *cluster.Snapshot, planned *plan.Node, evicted func(types.UID) bool) {
	if !h.hasFirstPlan {
		h.hasFirstPlan = true
		h.warnings = slices.Clone(planned.Warnings)
	}
	h.updateRoomMoves(s, planned.MakeRoom)
	h.updateVMs(s, planned.VMs)
	h.updatePods(planned.Pods, evicted)
	h.updateBudgets(planned.Budgets)
}

// updateBudgets keeps the first verdict on each budget, which covers all its pods. A later one replaces it only if
// the first was a blocker, or if the drain now has to do something else about the budget.
func (h *history) updateBudgets(verdicts []*budget.Verdict) {
	for _, verdict := range verdicts {
		ref := reconcile.Ref(report.KindBudget, verdict.PDB)
		known, found := h.budgets.byKey[ref]
		newAction := verdict.Action != known.Action && verdict.Action != report.BudgetRespect
		if !found || newAction || known.Action == report.BudgetBlocked {
			h.budgets.set(ref, verdict.Budget)
		}
	}
}

// updatePods notes the latest verdict on each pod, and marks those that have left the node as done.
func (h *history) updatePods(pods []*plan.Pod, evicted func(types.UID) bool) {
	onNode := sets.New[types.UID]()
	for _, pod := range pods {
		onNode.Insert(pod.Object.UID)
		known := h.pods.byKey[pod.Object.UID]
		if known == nil && pod.Reason == report.ReasonReturning {
			h.warn("pod " + pod.Ref().String() + " is skipped: " + pod.Message)
			h.log.Say(report.EventWarning, pod.Ref(), "skipped: %s", pod.Message)
		}
		if known == nil || known.Action != pod.Action {
			h.pods.set(pod.Object.UID, new(*pod))
		}
	}
	for _, pod := range h.pods.values() {
		if pod.Done || onNode.Has(pod.Object.UID) {
			continue
		}
		pod.Done = true
		if evicted(pod.Object.UID) {
			h.log.Say(report.EventDone, pod.Ref(), "evicted")
		}
	}
}

// counts returns how many VMs and pods have to leave the node, and how many have.
func (h *history) counts() (vms, pods report.Count) {
	for _, vm := range h.vms.values() {
		vms.Total++
		if vm.Done {
			vms.Done++
		}
	}
	for _, pod := range h.pods.values() {
		if pod.Action == report.PodSkip {
			continue
		}
		pods.Total++
		if pod.Done {
			pods.Done++
		}
	}
	return vms, pods
}

// report lists every budget, VM and pod that the drain has dealt with. The caller sets the result.
func (h *history) report(s *cluster.Snapshot) report.Node {
	n := plan.NewNodeReport(h.node, report.Incomplete)
	n.Warnings = append(n.Warnings, h.warnings...)
	n.MakeRoom = roomMade(s, h.node)
	for _, ref := range h.budgets.keys {
		b := h.budgets.byKey[ref]
		b.Opened = h.openedBudgets.Has(ref)
		if b.Opened {
			b.Remedies = "" // It is too late for an alternative.
		}
		n.Budgets = append(n.Budgets, b)
	}
	for _, vm := range h.vms.values() {
		n.VMs = append(n.VMs, h.reportVM(s, vm))
	}
	for _, pod := range h.pods.values() {
		skippedAndGone := pod.Action == report.PodSkip && pod.Done
		if !skippedAndGone {
			n.Pods = append(n.Pods, pod.Pod)
		}
	}
	return n
}

// remaining returns the last step's waits, failures first, and adds one for every VM and pod that is still on the
// node and has none.
func (h *history) remaining(waits []reconcile.Wait) []report.Finding {
	waits = slices.Clone(waits)
	slices.SortStableFunc(waits, func(a, b reconcile.Wait) int { return cmp.Compare(b.State, a.State) })
	named := sets.New[report.Object]()
	for _, wait := range waits {
		named.Insert(wait.Object)
	}
	for _, vm := range h.vms.values() {
		if !vm.Done && !named.Has(vm.Ref()) {
			waits = append(waits, run.NotBegun(vm.Ref()))
		}
	}
	vmsLeft := anyUnfinished(h.vms.values())
	for _, pod := range h.pods.values() {
		hasToLeave := !pod.Done && pod.Action != report.PodSkip
		if !hasToLeave || named.Has(pod.Ref()) {
			continue
		}
		wait := run.NotBegun(pod.Ref())
		if vmsLeft {
			wait.Message = "it goes after the VMs"
		}
		waits = append(waits, wait)
	}
	return reconcile.Findings(waits)
}
