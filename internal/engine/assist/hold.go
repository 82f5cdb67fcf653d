package assist

import (
	"context"
	"errors"
	"maps"
	"slices"

	policyv1 "k8s.io/api/policy/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/act/hold"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/internal/kube"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/assistplan"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/platform"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// checkHoldPermissions finds out whether the user may hold VMs. That takes an optional role, and it only warns if not.
func (a *assistant) checkHoldPermissions(ctx context.Context) error {
	var needs run.Permissions
	needs.HoldVMs()
	err := a.Require(ctx, needs)
	a.mayHold = err == nil
	if !errors.Is(err, kube.ErrMissingPermission) {
		return err
	}
	a.Log.Say(report.EventWarning, report.Object{}, "%v: no VM is held, so an updater may power off one that could "+
		"migrate or cannot boot again; bind the role vmdrain-hold, and start assist again", err)
	return nil
}

// keepHolds holds the node's VMs from the first sign that an updater is taking it, and releases each that no longer
// needs that.
func (n *assistedNode) keepHolds(ctx context.Context, p *assistplan.Planner, state assistplan.Node) []reconcile.Wait {
	if !n.assistant.mayHold {
		return nil
	}
	update := state.Update
	n.reviews.collect()
	n.leftToUpdater = n.leftToUpdater.Union(n.reviews.evictable)
	holds := p.HoldsOf(n.Name, update, n.reviews.evictable)
	placed := n.holds.Place(ctx, update.Updater, holds.Place)
	if len(placed.Done) > 0 {
		n.Log.Did(n.Ref(), "holding %s, so that no eviction by %s powers one off",
			hold.Describe(placed.Done), update.Updater)
	}
	n.warnOfUnheldVMs(holds, update)
	holder, _ := p.Snapshot().LockHolder(n.Name)
	drainIsInterrupted := state.TakenByUs && holder == ""
	if drainIsInterrupted && len(holds.Exposed) > 0 {
		n.Log.WarnOnce(n.Ref(), "%s waits for its VMs, which assist leaves to the drain that has cordoned it; "+
			"run that drain again, or restore the node", update.Updater)
	}
	n.reviewIfDue(ctx, update.Stage, holds.Exposed)

	needless := n.holds.Release(ctx, n.reviews.notYetReleased(holds.Needless))
	if len(needless.Done) > 0 {
		n.Log.Did(n.Ref(), "leaving %s to %s: an eviction strategy or a flag allows the shutdown, "+
			"and nothing is in the way of the next boot", hold.Describe(needless.Done), update.Updater)
	}
	n.reviews.markReleased(needless.Done)
	return slices.Concat(placed.Waits, needless.Waits, n.releaseFinished(ctx, holds.Finished))
}

// warnOfUnheldVMs names the VMs that cannot be held, and those that the updater has evicted before they were.
func (n *assistedNode) warnOfUnheldVMs(holds assistplan.Holds, update platform.Update) {
	for _, vm := range holds.Unprotected {
		n.Log.WarnOnce(reconcile.Ref(report.KindVM, vm.VMI),
			"it cannot be held, since it has the PDB %s already, and that lets an eviction power it off", vm.Budget)
	}
	advice := "a VM with the eviction strategy LiveMigrate is safe from that"
	if update.DelayFlag != "" {
		advice = "give " + update.Updater + " " + update.DelayFlag
	}
	for _, vmi := range holds.Evicted {
		if !n.leftToUpdater.Has(vmi.UID) {
			n.Log.WarnOnce(reconcile.Ref(report.KindVM, vmi),
				"%s has evicted it before it could be held > %s", update.Updater, advice)
		}
	}
}

// releaseFinished releases the holds of VMs that have left the node, or that the updater no longer wants to evict.
func (n *assistedNode) releaseFinished(ctx context.Context, holds []*policyv1.PodDisruptionBudget) []reconcile.Wait {
	result := n.holds.Release(ctx, holds)
	if len(result.Done) > 0 {
		n.Log.Did(n.Ref(), "no longer holding %s", hold.Describe(result.Done))
	}
	return result.Waits
}

// leaveHolds is the end of a run. It releases the VMs that have been dealt with, and names those that stay held: the
// updater may be evicting assist itself, and would otherwise power them off next.
func (a *assistant) leaveHolds(ctx context.Context) {
	ctx, cancel := run.CleanupContext(ctx)
	defer cancel()
	p := assistplan.New(a.Snapshot(), a.options)
	for _, name := range slices.Sorted(maps.Keys(a.nodes)) {
		n := a.nodes[name]
		finished := p.HoldsOf(name, p.Node(name).Update, nil).Finished
		if a.mayHold {
			n.releaseFinished(ctx, finished)
		}
		kept := slices.DeleteFunc(undo.Holds(p.Snapshot(), name), func(h *policyv1.PodDisruptionBudget) bool {
			return slices.Contains(finished, h)
		})
		if len(kept) == 0 {
			continue
		}
		giveUp := remedy.List(remedy.Advise("to have the held VMs powered off instead").Restore(name))
		n.Log.Say(report.EventWarning, n.Ref(),
			"still holding %s; the update goes on only while some copy of assist runs > %s",
			hold.Describe(kept), a.invocation.Text(giveUp))
	}
}
