package drain

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/vmdrain/kubectl-vmdrain/internal/act/migration"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/cleanup"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/restore"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// abort ends a drain that cannot begin because of an error. It undoes what a killed run has left, and returns a
// report only if some of that remains.
func (d *Drain) abort(ctx context.Context) *report.Report {
	d.undoSurgesAndPolicies(ctx)
	if !d.anyUnrestored() {
		return nil
	}
	return d.report(d.Snapshot())
}

// refuse ends a drain with its first plan. It undoes what a killed run has left, and adds what remains to that plan.
func (d *Drain) refuse(ctx context.Context) *report.Report {
	d.undoSurgesAndPolicies(ctx)
	for i, n := range d.nodes {
		d.firstPlan.Nodes[i].Unrestored = n.unrestored
	}
	return d.firstPlan
}

// finish undoes the temporary changes of a drain that has ended with err, which may be nil, and leaves an Event on
// each node. It returns err, or else an error for the first change that it could not undo.
func (d *Drain) finish(ctx context.Context, err error) error {
	d.closeBudgets(ctx)
	for _, n := range d.nodes {
		n.evictor.Wait()
	}
	d.undoSurgesAndPolicies(ctx)
	for _, n := range d.nodes {
		if len(n.unrestored) == 0 {
			continue
		}
		n.drained = false
		if err == nil {
			err = fmt.Errorf("%w %s", reconcile.ErrFailed, n.unrestored[0].Object)
		}
	}
	if err != nil {
		d.cleanUpMigrations(ctx, err)
		d.updateRemaining(ctx, err)
	}
	for _, n := range d.nodes {
		n.guests.WarnOfLastFreezes()
	}
	d.recordOutcome(ctx, err)
	return err
}

// recordOutcome leaves an Event on each node that the drain has changed, saying how it ended there.
func (d *Drain) recordOutcome(ctx context.Context, err error) {
	s := d.Snapshot()
	var events sync.WaitGroup
	for _, n := range d.nodes {
		switch {
		case n.drained && n.options.assisting():
			events.Go(func() { n.RecordEvent(ctx, s, "Drained", "its VMs have left; the rest is up to the updater") })
		case n.drained:
			events.Go(func() { n.RecordEvent(ctx, s, "Drained", "drained, and safe to reboot") })
		case n.begun:
			events.Go(func() { n.RecordEvent(ctx, s, "DrainIncomplete", "drain stopped: %v", err) })
		}
	}
	events.Wait()
}

func (d *Drain) anyUnrestored() bool {
	return slices.ContainsFunc(d.nodes, func(n *nodeDrain) bool { return len(n.unrestored) > 0 })
}

// closeBudgets closes the budgets that are open for the nodes. It begins each node's list of what is unrestored anew.
func (d *Drain) closeBudgets(ctx context.Context) {
	for _, n := range d.nodes {
		n.unrestored = cleanup.CloseBudgets(ctx, d.Session, n.evictor)
	}
}

// undoSurgesAndPolicies puts surged pods back and removes temporary policies. Any that remain count as unrestored.
func (d *Drain) undoSurgesAndPolicies(ctx context.Context) {
	nodes := make([]cleanup.Node, len(d.nodes))
	for i, n := range d.nodes {
		nodes[i] = cleanup.Node{Task: n.NodeTask, Evictor: n.evictor}
	}
	left := cleanup.UndoSurgesAndPolicies(ctx, d.Session, d.migrator, nodes...)
	for i, n := range d.nodes {
		n.unrestored = append(n.unrestored, left[i]...)
	}
}

// cleanUpMigrations lets the next run try again the VMs whose attempts are used up, and cancels the migrations that
// should not go on after this cause.
func (d *Drain) cleanUpMigrations(ctx context.Context, cause error) {
	ctx, cancel := run.CleanupContext(ctx)
	defer cancel()
	var errs []error
	for _, n := range d.nodes {
		exhausted := migration.Exhausted(n.Waits)
		getsFreshAttempts := func(vm report.Object) bool { return exhausted(vm) || n.isRoomMove(vm) }
		err := d.migrator.ResetAttempts(ctx, d.Snapshot(), n.Name, getsFreshAttempts)
		errs = append(errs, err)
	}
	err := cleanup.CancelMigrations(ctx, d.Session, d.migrator, cause, d.tasks())
	errs = append(errs, err)
	if err := errors.Join(errs...); err != nil {
		d.nodes[0].history.warn("could not tidy up the migrations: " + err.Error())
	}
}

// shouldRestore reports whether --restore-on-failure applies to an error. After a timeout or SIGTERM the nodes stay
// as they are for the next attempt, and so does a node that another run has taken over.
func (d *Drain) shouldRestore(ctx context.Context, err error) bool {
	if err == nil || !d.Options.RestoreOnFailure {
		return false
	}
	terminated := ctx.Err() != nil && !errors.Is(err, run.ErrInterrupted)
	timedOut := errors.Is(err, context.DeadlineExceeded)
	return !terminated && !timedOut && d.Locks.Check(d.names...) == nil
}

// restoreAfterFailure puts the nodes back in service, and adds what that did to the drain's report.
func (d *Drain) restoreAfterFailure(ctx context.Context, cause error, r *report.Report) {
	if d.roll != nil {
		d.roll.Failed(ctx, cause)
	}
	if ctx.Err() != nil {
		ctx = context.WithoutCancel(ctx) // The interrupt is the failure that we are here for.
	}
	for _, n := range d.nodes {
		n.Log.Say(report.EventStep, n.Ref(), "restoring it, because of --restore-on-failure")
	}
	restored := restore.AfterFailure(ctx, d.Session, d.names)
	for i, after := range restored.Nodes {
		n := &r.Nodes[i]
		restore.AddToDrainReport(d.Snapshot(), n, after)
		n.Result = report.Incomplete
		// The node's own Remaining is what the drain left undone.
		n.Unrestored = append(n.Unrestored, after.Remaining...)
	}
}
