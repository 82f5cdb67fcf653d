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
	// revertLimit is how often something may undo our edit before we give way.
	revertLimit = 3
)

// opening is this run's dealings with one budget.
type opening struct {
	// record is set while we hold the budget open.
	record *undo.Budget
	since  time.Time
	// unclosed is the record until a close has succeeded. It may be the only copy.
	unclosed *undo.Budget
	// unsure is set from when an opening is sent until the budget is seen closed.
	unsure  bool
	reverts int
}

func (e *Evictor) isOpen(pdb *budget.PDB) bool {
	v := e.openings[budgetRef(pdb)]
	return v != nil && v.record != nil
}

// mayUse reports whether a budget is either closed, or held open by this run.
func (e *Evictor) mayUse(v *budget.Verdict) bool {
	return v.OpenFor == "" || v.OpenFor == e.node && e.isOpen(v.PDB)
}

// relax takes a pod one step through a budget: open, wait to be counted, evict and close.
func (e *Evictor) relax(ctx context.Context, s *cluster.Snapshot, v *budget.Verdict, pod *corev1.Pod) reconcile.Wait {
	ref := budgetRef(v.PDB)
	if e.openings[ref] == nil {
		e.openings[ref] = &opening{}
	}
	o := e.openings[ref]
	awaited := v.Awaits(pod)
	switch {
	case o.record != nil:
		return e.pass(ctx, s, v, pod, o)
	case o.reverts >= revertLimit:
		return reconcile.WaitFor(ref, reconcile.Failed, report.ReasonReverted, "%s keeps putting budget %s back",
			budget.Keeper(v.PDB, kube.FieldManager), v.Name).
			WithRemedy(remedy.Say("pause it, or change the budget at its source").
				Kubectl("get", "pdb", v.Name, "-n", v.Namespace, "-o", "yaml", "--show-managed-fields"))
	case awaited != "":
		return reconcile.WaitFor(ref, reconcile.Waiting, report.ReasonBudgetShut,
			"waiting for %s before opening budget %s", awaited, v.Name)
	case v.Unseen(e.evicted) > 0 || v.Spare():
		return reconcile.WaitForBudget(ref, v)
	default:
		return e.open(ctx, s, v, pod, o)
	}
}

func (e *Evictor) open(
	ctx context.Context, s *cluster.Snapshot, v *budget.Verdict, pod *corev1.Pod, o *opening,
) reconcile.Wait {
	ref := budgetRef(v.PDB)
	record := v.Opening(pod)
	if wait, ok := e.backoff.Try(ref, "opening budget "+v.Name, func() error {
		o.unsure = true
		return e.client.EditBudget(ctx, v.PDB, record.Open)
	}); !ok {
		return wait
	}
	o.record = record
	o.since = s.Now
	e.log.Did(ref, "opened for %s: %s", pod.Name, record.Describe())
	return uncounted(v)
}

func uncounted(v *budget.Verdict) reconcile.Wait {
	return reconcile.WaitFor(budgetRef(v.PDB), reconcile.Waiting, report.ReasonBudgetShut,
		"waiting for the disruption controller to count the opened budget %s", v.Name).Quiet()
}

// pass evicts through a budget that we hold open, and closes it whatever comes of that.
func (e *Evictor) pass(
	ctx context.Context, s *cluster.Snapshot, v *budget.Verdict, pod *corev1.Pod, o *opening,
) reconcile.Wait {
	ref := budgetRef(v.PDB)
	record := o.record
	wait := uncounted(v)
	counted := record.Threshold == nil || budget.Counted(v.PDB) && v.PDB.Status.DisruptionsAllowed > 0
	accepted := false
	switch {
	case record.Pod != pod.Name || !record.InEffect(v.PDB):
	case counted:
		if err := e.remove(ctx, pod); err != nil {
			wait = e.delay(pod, err)
			break
		}
		e.evicted.Insert(pod.UID)
		wait = going(pod)
		accepted = true
	case s.Now.Sub(o.since) < openLimit:
		return wait
	default:
		wait.Routine = false
		e.backoff.Delay(wait)
	}
	// A failure shows again in the next step's Sweep.
	reverted, _, _ := e.closeBriefly(ctx, ref)
	switch {
	case accepted:
		o.reverts = 0
		e.relaxed = append(e.relaxed, Relaxation{Budget: v.Budget, Pod: pod.Name})
	case reverted:
		o.reverts++
		e.log.Say(report.EventWarning, ref, "put back by someone else before the eviction (%d of %d)",
			o.reverts, revertLimit)
	}
	return wait
}
