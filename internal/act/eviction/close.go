package eviction

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/kube"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/budget"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// closeTimeout bounds a try at closing within a step. The next step tries again.
const closeTimeout = 5 * time.Second

// closeResult is what a try at closing a budget found.
type closeResult struct {
	// reverted is set if someone else had put the budget back already, or deleted it.
	reverted bool
	// edited is set if someone else has made an edit that we must leave alone.
	edited *report.Why
}

// CloseUnneeded closes every budget that is open for the node, but for those that one of
// the verdicts is about to evict through. It returns a Wait for each that stays open.
func (e *Evictor) CloseUnneeded(ctx context.Context, s *cluster.Snapshot, inUse []*budget.Verdict) []reconcile.Wait {
	var waits []reconcile.Wait
	for _, ref := range sortedByName(e.openBudgets(s)) {
		if e.isAboutToUse(ref, inUse, s.Now) {
			continue
		}
		if wait, delayed := e.undoBackoff.Delayed(ref); delayed {
			waits = append(waits, wait)
			continue
		}
		result, err := e.closeWithinStep(ctx, ref)
		var stillOpen reconcile.Wait
		switch {
		case result.edited != nil:
			stillOpen = reconcile.WaitBecause(ref, reconcile.Failed, *result.edited)
		case err != nil:
			stillOpen = reconcile.RequestFailed(ref, "it is still open; closing it", err)
		default:
			continue
		}
		wait := e.undoBackoff.Delay(stillOpen)
		waits = append(waits, wait)
	}
	return waits
}

// isAboutToUse reports whether this run has lately opened a budget, for a pod that a verdict still means to evict.
func (e *Evictor) isAboutToUse(ref report.Object, verdicts []*budget.Verdict, now time.Time) bool {
	o := e.openings[ref]
	openedLately := o != nil && o.record != nil && now.Sub(o.openedAt) < 2*openLimit
	if !openedLately {
		return false
	}
	isThePod := func(pod *corev1.Pod) bool { return pod.Name == o.record.Pod }
	return slices.ContainsFunc(verdicts, func(v *budget.Verdict) bool {
		relaxesIt := budgetRef(v.PDB) == ref && v.Action == report.BudgetRelax
		return relaxesIt && slices.ContainsFunc(v.EvictionOrder(), isThePod)
	})
}

// CloseAll closes every budget that is or may be open for the node, with
// no back-off, as a run ends. It returns those that it could not put back.
func (e *Evictor) CloseAll(ctx context.Context, s *cluster.Snapshot) []report.Finding {
	refs := e.openBudgets(s)
	for ref, o := range e.openings {
		if o.mayBeOpen {
			refs.Insert(ref)
		}
	}
	var left []report.Finding
	for _, ref := range sortedByName(refs) {
		result, err := e.close(ctx, ref)
		switch {
		case result.edited != nil:
			left = append(left, report.Finding{Object: ref, Why: *result.edited})
		case err != nil:
			why := report.Why{
				Reason:   report.ReasonAPIError,
				Message:  "it may still be open: " + err.Error(),
				Remedies: remedy.List(remedy.Restore(e.node)),
			}
			left = append(left, report.Finding{Object: ref, Why: why})
		}
	}
	return left
}

// openBudgets returns those that the snapshot shows open for the node, and those that this run has yet to close.
func (e *Evictor) openBudgets(s *cluster.Snapshot) sets.Set[report.Object] {
	refs := sets.New[report.Object]()
	for _, pdb := range undo.OpenBudgets(s, e.node) {
		refs.Insert(budgetRef(pdb))
	}
	for ref, o := range e.openings {
		if o.record != nil || o.recordToClose != nil {
			refs.Insert(ref)
		}
	}
	return refs
}

// closeWithinStep closes a budget even if ctx is cancelled, and gives up after closeTimeout.
func (e *Evictor) closeWithinStep(ctx context.Context, ref report.Object) (closeResult, error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), closeTimeout)
	defer cancel()
	return e.close(ctx, ref)
}

// close puts a budget back, with retries, and updates what this run knows of it. A deleted budget counts as reverted.
func (e *Evictor) close(ctx context.Context, ref report.Object) (closeResult, error) {
	o := e.openings[ref]
	if o == nil {
		o = &opening{} // An earlier run opened it.
	}
	if o.record != nil {
		o.recordToClose = o.record
		o.record = nil
	}
	result, err := kube.Retry(ctx, func(ctx context.Context) (closeResult, error) {
		return e.closeOnce(ctx, ref, o.recordToClose)
	})
	if apierrors.IsNotFound(err) {
		result.reverted = true
	} else if err != nil {
		o.mayBeOpen = true
		return result, err
	}
	o.mayBeOpen = false
	o.recordToClose = nil
	return result, nil
}

// closeOnce reads a budget afresh, and undoes its record if that is of this node.
// ourRecord is this run's own copy of the record, or nil.
func (e *Evictor) closeOnce(ctx context.Context, ref report.Object, ourRecord *undo.Budget) (closeResult, error) {
	pdb, err := e.client.GetBudget(ctx, ref.Namespace, ref.Name)
	if err != nil {
		return closeResult{}, err
	}
	record, unreadable := undo.ReadBudget(pdb)
	noAnnotation := record == nil && unreadable == nil
	specStillOpen := ourRecord != nil && ourRecord.InEffect(pdb)
	if noAnnotation && specStillOpen {
		record = ourRecord // Something has wiped the annotation.
	}
	if record == nil || record.Node != e.node {
		return closeResult{reverted: true}, nil
	}
	if edited := record.Close(pdb.DeepCopy()); edited != nil {
		return closeResult{edited: edited}, nil
	}
	if err := e.client.EditBudget(ctx, pdb, func(pdb *budget.PDB) { record.Close(pdb) }); err != nil {
		return closeResult{}, err
	}
	e.log.Did(ref, "closed again after opening it for %s", record.Pod)
	return closeResult{reverted: !record.InEffect(pdb)}, nil
}
