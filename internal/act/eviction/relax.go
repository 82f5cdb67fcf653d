package eviction

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/kube"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/budget"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

const (
	// openLimit is the longest that a budget stays open without an eviction.
	openLimit = 20 * time.Second
	// revertLimit is how often something may undo our edit before we give up.
	revertLimit = 3
)

// opening is what this run knows of a budget that it has tried to open.
type opening struct {
	// record is set while we keep the budget open for an eviction, which we have since openedAt.
	record   *undo.Budget
	openedAt time.Time
	// recordToClose has the record from then until a close has succeeded. It may be the only copy.
	recordToClose *undo.Budget
	// mayBeOpen is set from when the request to open is sent until the budget is seen closed.
	mayBeOpen bool
	// reverts counts the openings in a row that someone else has undone.
	reverts int
}

// isOpen reports whether this run keeps a budget open for an eviction.
func (e *Evictor) isOpen(pdb *budget.PDB) bool {
	o := e.openings[budgetRef(pdb)]
	return o != nil && o.record != nil
}

// mayUse reports whether a budget is either closed, or kept open by this run.
func (e *Evictor) mayUse(v *budget.Verdict) bool {
	openedByThisRun := v.OpenFor == e.node && e.isOpen(v.PDB)
	return v.OpenFor == "" || openedByThisRun
}

// relax takes the next step in evicting a pod that its budget does not let go: it opens
// the budget, waits for the disruption controller to see that, evicts the pod and closes the budget.
func (e *Evictor) relax(ctx context.Context, s *cluster.Snapshot, v *budget.Verdict, pod *corev1.Pod) reconcile.Wait {
	ref := budgetRef(v.PDB)
	if e.openings[ref] == nil {
		e.openings[ref] = &opening{}
	}
	o := e.openings[ref]
	awaited := v.AwaitedBeforeOpening(pod)
	switch {
	case o.record != nil:
		return e.evictAndClose(ctx, s, v, pod, o)
	case o.reverts >= revertLimit:
		return reconcile.WaitFor(ref, reconcile.Failed, report.ReasonReverted, "%s keeps putting budget %s back",
			budget.ManagerOf(v.PDB, kube.FieldManager), v.Name).
			WithRemedy(remedy.Advise("pause it, or change the budget at its source").
				Kubectl("get", "pdb", v.Name, "-n", v.Namespace, "-o", "yaml", "--show-managed-fields"))
	case awaited != "":
		return reconcile.WaitFor(ref, reconcile.Waiting, report.ReasonBudgetShut,
			"waiting for %s before opening budget %s", awaited, v.Name)
	case v.EvictedButStillReady(e.evicted) > 0 || v.HasPodToSpare():
		return reconcile.WaitForBudget(ref, v)
	default:
		return e.open(ctx, s, v, pod, o)
	}
}

// open edits a budget so that it lets one pod go, and stores the undo record in the same write.
func (e *Evictor) open(
	ctx context.Context, s *cluster.Snapshot, v *budget.Verdict, pod *corev1.Pod, o *opening,
) reconcile.Wait {
	ref := budgetRef(v.PDB)
	record := v.ChangeToOpen(pod)
	failed, ok := e.backoff.Try(ref, "opening budget "+v.Name, func() error {
		o.mayBeOpen = true
		return e.client.EditBudget(ctx, v.PDB, record.Open)
	})
	if !ok {
		return failed
	}
	o.record = record
	o.openedAt = s.Now
	e.log.Did(ref, "opened for %s: %s", pod.Name, record.Describe())
	return disruptionControllerWait(v)
}

func disruptionControllerWait(v *budget.Verdict) reconcile.Wait {
	return reconcile.WaitFor(budgetRef(v.PDB), reconcile.Waiting, report.ReasonBudgetShut,
		"waiting for the disruption controller to count the opened budget %s", v.Name).Quiet()
}

// evictAndClose evicts a pod through a budget that we have opened, once the budget's status allows it. It then
// closes the budget, as it does if the eviction fails, the opening no longer serves, or openLimit has passed.
func (e *Evictor) evictAndClose(
	ctx context.Context, s *cluster.Snapshot, v *budget.Verdict, pod *corev1.Pod, o *opening,
) reconcile.Wait {
	wait := disruptionControllerWait(v)
	openForThisPod := o.record.Pod == pod.Name && o.record.InEffect(v.PDB)
	if !openForThisPod {
		e.closeUnused(ctx, v, o)
		return wait
	}

	// A change to unhealthyPodEvictionPolicy alone takes effect without the controller.
	needsController := o.record.Threshold != nil
	statusAllows := budget.StatusIsCurrent(v.PDB) && v.PDB.Status.DisruptionsAllowed > 0
	if needsController && !statusAllows {
		if s.Now.Sub(o.openedAt) >= openLimit {
			wait.Routine = false
			e.backoff.Delay(wait)
			e.closeUnused(ctx, v, o)
		}
		return wait
	}

	if err := e.removePod(ctx, pod); err != nil {
		wait = e.delayEviction(pod, err)
		e.closeUnused(ctx, v, o)
		return wait
	}
	e.evicted.Insert(pod.UID)
	_, _ = e.closeWithinStep(ctx, budgetRef(v.PDB)) // A failure shows again in the next step's CloseUnneeded.
	o.reverts = 0
	e.relaxed = append(e.relaxed, Relaxation{Budget: v.Budget, Pod: pod.Name})
	return shuttingDownWait(pod)
}

// closeUnused closes a budget through which no pod was evicted, and counts it if someone else had put it back.
func (e *Evictor) closeUnused(ctx context.Context, v *budget.Verdict, o *opening) {
	ref := budgetRef(v.PDB)
	result, _ := e.closeWithinStep(ctx, ref) // A failure shows again in the next step's CloseUnneeded.
	if result.reverted {
		o.reverts++
		e.log.Say(report.EventWarning, ref,
			"put back by someone else before the eviction (%d of %d)", o.reverts, revertLimit)
	}
}
