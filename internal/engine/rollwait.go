package engine

import (
	"cmp"
	"context"
	"slices"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// awaitOtherNodes is the step of a roll's drain that can be finished only once other nodes
// are back. Meanwhile it moves its VMs, and takes nothing down. It reports whether that is so.
func (d *drain) awaitOtherNodes(ctx context.Context, s *cluster.Snapshot) bool {
	if d.roll == nil {
		return false
	}
	n := d.nodes[0]
	others := d.roll.returning()
	cause := n.plan.Awaits
	if blockers := n.plan.Report().AllBlockers(); len(blockers) > 0 && len(others) > 0 {
		cause = blockers[0].String()
	}
	if cause == "" {
		return false
	}
	if len(n.plan.Blockers) == 0 {
		d.stepVMs(ctx, s)
	}
	if !slices.ContainsFunc(n.Waits, func(h reconcile.Wait) bool { return h.Migration != nil }) {
		n.progress.Stage = "Waiting for other nodes"
		n.Yielding = len(others) > 0
	}
	n.Waits = append(n.Waits,
		reconcile.WaitFor(n.ref(), reconcile.Waiting, report.ReasonOthersOut, "only its VMs move until %s is back: %s",
			cmp.Or(text.Some(others), "another node"), cause))
	return true
}

// yieldToLocks keeps a drain from stalling on a safety lock whose owner may only be waiting for an earlier
// node of the roll.
func (d *drain) yieldToLocks() {
	n := d.nodes[0]
	if d.roll == nil || n.Yielding ||
		!slices.ContainsFunc(n.Waits, func(h reconcile.Wait) bool { return h.Reason == report.ReasonSafetyLock }) {
		return
	}
	n.Yielding = len(d.roll.hints().Earlier) > 0 &&
		!slices.ContainsFunc(n.Waits, func(h reconcile.Wait) bool { return h.State == reconcile.Failed })
}
