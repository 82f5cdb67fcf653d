package eviction

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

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

// Sweep closes every budget that is open for the node, but for those that one of
// the verdicts is about to evict through. It returns a hold for each that stays open.
func (e *Evictor) Sweep(ctx context.Context, s *cluster.Snapshot, inUse []*budget.Verdict) []reconcile.Wait {
	var waits []reconcile.Wait
	for _, ref := range e.possiblyOpen(s, false) {
		if v := e.openings[ref]; v != nil && v.record != nil && s.Now.Sub(v.since) < 2*openLimit &&
			slices.ContainsFunc(inUse, func(verdict *budget.Verdict) bool {
				return budgetRef(verdict.PDB) == ref && verdict.Action == report.BudgetRelax &&
					slices.ContainsFunc(verdict.Queue(), func(pod *corev1.Pod) bool { return pod.Name == v.record.Pod })
			}) {
			continue
		}
		wait, delayed := e.closings.Delayed(ref)
		if !delayed {
			_, edited, err := e.closeBriefly(ctx, ref)
			if edited == nil && err == nil {
				continue
			}
			wait = e.closings.Delay(stillOpen(ref, edited, err))
		}
		waits = append(waits, wait)
	}
	return waits
}

func stillOpen(ref report.Object, edited *report.Why, err error) reconcile.Wait {
	if edited != nil {
		return reconcile.WaitBecause(ref, reconcile.Failed, *edited)
	}
	return reconcile.RequestFailed(ref, "it is still open; closing it", err)
}

// CloseAll is the last word on the node's budgets. It returns those that it could not put back.
func (e *Evictor) CloseAll(ctx context.Context, s *cluster.Snapshot) []report.Finding {
	var left []report.Finding
	for _, ref := range e.possiblyOpen(s, true) {
		if _, edited, err := e.close(ctx, ref); edited != nil {
			left = append(left, report.Finding{Object: ref, Why: *edited})
		} else if err != nil {
			left = append(left, report.Finding{Object: ref, Why: report.Why{
				Reason: report.ReasonAPIError, Message: "it may still be open: " + err.Error(),
				Remedies: remedy.Of(remedy.Restore(e.node)),
			}})
		}
	}
	return left
}

// possiblyOpen returns the budgets that are open for the node, or with unsure, that may be.
func (e *Evictor) possiblyOpen(s *cluster.Snapshot, unsure bool) []report.Object {
	refs := map[report.Object]bool{}
	for _, pdb := range undo.OpenBudgets(s, e.node) {
		refs[budgetRef(pdb)] = true
	}
	for ref, v := range e.openings {
		if v.record != nil || v.unclosed != nil || unsure && v.unsure {
			refs[ref] = true
		}
	}
	return slices.SortedFunc(maps.Keys(refs), byName)
}

func (e *Evictor) closeBriefly(ctx context.Context, ref report.Object) (reverted bool, edited *report.Why, err error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), closeTimeout)
	defer cancel()
	return e.close(ctx, ref)
}

// close puts a budget back, going by a fresh read. It reports whether someone
// else had done so already, or has made an edit that we must leave alone.
func (e *Evictor) close(ctx context.Context, ref report.Object) (reverted bool, edited *report.Why, err error) {
	v := cmp.Or(e.openings[ref], &opening{})
	v.unclosed = cmp.Or(v.record, v.unclosed)
	v.record = nil
	held := v.unclosed
	reverted, err = kube.Retry(ctx, func(ctx context.Context) (bool, error) {
		pdb, err := e.client.GetBudget(ctx, ref.Namespace, ref.Name)
		if err != nil {
			return false, err
		}
		record, unreadable := undo.ReadBudget(pdb)
		if record == nil && unreadable == nil && held != nil && held.InEffect(pdb) {
			record = held // Something has wiped the annotation, and left the spec open.
		}
		if record == nil || record.Node != e.node {
			return true, nil
		}
		edited = record.Close(pdb.DeepCopy())
		if edited != nil {
			return false, nil
		}
		if err := e.client.EditBudget(ctx, pdb, func(pdb *budget.PDB) { record.Close(pdb) }); err != nil {
			return false, err
		}
		e.log.Did(ref, "closed again after opening it for %s", record.Pod)
		return !record.InEffect(pdb), nil
	})
	if apierrors.IsNotFound(err) {
		reverted = true
		err = nil
	}
	v.unsure = err != nil
	if !v.unsure {
		v.unclosed = nil
	}
	return reverted, edited, err
}
