package drain

import (
	"context"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/budget"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// nextToEvict returns the lowest wave of pods that is left, and the first node that has a pod of it. That is the
// order in which the plan walks the budgets. The node is nil if no pod is left, or if something has to come first.
func (d *Drain) nextToEvict() (next *nodeDrain, wave plan.Wave) {
	for _, n := range d.nodes {
		notYet := len(n.plan.Blockers) > 0 || n.plan.WaitsBecause != "" || anyUnfinished(n.plan.VMs)
		if notYet {
			return nil, 0
		}
		for _, pod := range n.plan.Pods {
			if pod.Action == report.PodSkip {
				continue
			}
			if next == nil || pod.Wave < wave {
				next = n
				wave = pod.Wave
			}
		}
	}
	return next, wave
}

// closeUnusedBudgets closes every open budget but those through which this step is about to evict. It adds a wait
// for each that it could not close.
func (d *Drain) closeUnusedBudgets(ctx context.Context, s *cluster.Snapshot) {
	evicting, _ := d.nextToEvict()
	for _, n := range d.nodes {
		var inUse []*budget.Verdict
		if n == evicting {
			inUse = n.plan.Budgets
		}
		stillOpen := n.evictor.CloseUnneeded(ctx, s, inUse)
		n.Waits = append(n.Waits, stillOpen...)
	}
}

// evictPods evicts one wave of one node's pods. It has work left while any node has a pod, or an unused volume.
func (d *Drain) evictPods(ctx context.Context, s *cluster.Snapshot) (unfinished bool) {
	const stage = "Evicting pods"
	evicting, wave := d.nextToEvict()
	// Volumes are waited for before the storage pods go, since detaching needs those, and again at the end.
	volumesAttached := false
	if evicting == nil || wave >= plan.WaveInfrastructure {
		volumesAttached = d.onEachNode(stage, func(n *nodeDrain) []reconcile.Wait {
			return n.evictor.AttachedVolumes(s)
		})
	}
	podsLeft := d.onEachNode(stage, func(n *nodeDrain) []reconcile.Wait {
		mayEvict := n == evicting && !volumesAttached
		result := n.evictor.Step(ctx, s, n.plan, func(pod *plan.Pod) bool { return mayEvict && pod.Wave == wave })
		for _, relaxed := range result.Relaxed {
			ref := relaxed.Budget.Ref()
			n.history.openedBudgets.Insert(ref)
			n.RecordEvent(ctx, s, "BudgetRelaxed", "opened PodDisruptionBudget %s to evict %s: %s",
				ref, relaxed.Pod, relaxed.Budget.Message)
		}
		return result.Waits
	})
	return podsLeft || volumesAttached
}

// evictDuringMigrations is for --overlap. If mayBegin is set, it evicts the pods that need not wait for the VMs.
// It returns a wait for each pod that is on its way out.
func (n *nodeDrain) evictDuringMigrations(ctx context.Context, s *cluster.Snapshot, mayBegin bool) []reconcile.Wait {
	result := n.evictor.Step(ctx, s, n.plan, func(pod *plan.Pod) bool { return pod.Overlaps && mayBegin })
	return cluster.Filter(result.Waits, func(w reconcile.Wait) bool { return w.State != reconcile.Queued })
}
