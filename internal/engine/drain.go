package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/act/eviction"
	"github.com/vmdrain/kubectl-vmdrain/internal/act/migration"
	"github.com/vmdrain/kubectl-vmdrain/internal/act/power"
	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// drain is the emptying of some nodes together.
type drain struct {
	*worker
	names    []string
	nodes    []*nodeDrain
	hints    plan.Hints
	migrator *migration.Migrator
	// planned is the report of the first plan.
	planned *report.Report
	// roll is nil unless this is the drain of one node of a roll.
	roll rollLink
}

// rollLink is what a drain has to do with the other nodes of its roll.
type rollLink interface {
	hints() plan.RollHints
	// update is told of each plan.
	update(*plan.Node)
	// returning names the nodes that will be back whatever this one does.
	returning() []string
	// failEarly is told of a failure before the node is restored.
	failEarly(context.Context, error)
}

// nodeDrain is one node's part in a drain.
type nodeDrain struct {
	*nodeTask
	power     *power.Manager
	evictor   *eviction.Evictor
	journal   journal
	readiness *readiness
	guests    *guestMonitor
	// plan is that of the step in hand.
	plan *plan.Node

	// cordonDue is set once the node should be cordoned, and cordoned once it has been.
	cordonDue, cordoned bool
	// pending is set if the node may have a roll's taint, which goes when the cordon comes.
	pending bool
	// verified is set while nothing has happened since a fresh read.
	begun, verified, drained bool
	unrestored               []report.Finding
}

func (w *worker) newDrain(names []string) *drain {
	var hints plan.Hints
	hints.Migrating = sets.New[types.UID]()
	hints.Returned = sets.New[types.UID]()
	hints.StrayRecords = sets.New[types.UID]()
	hints.Respected = sets.New[types.NamespacedName]()
	hints.Interrupted = sets.New[types.NamespacedName]()
	d := &drain{worker: w, names: names, migrator: migration.NewMigrator(w.client, w.options, w.log), hints: hints}
	for _, name := range names {
		n := &nodeDrain{
			nodeTask: w.newTask(name), cordonDue: !w.options.CordonAfterMigration,
			power:   power.NewManager(name, w.client, w.log),
			evictor: eviction.NewEvictor(name, w.client, w.options, w.log),
		}
		n.journal, n.readiness = newJournal(name, n.log), n.newReadiness(n.journal.warn)
		n.guests = n.newGuestMonitor(n.power, d.migrator, n.journal.warn)
		n.journal.endOf = n.guests.endOf
		d.nodes = append(d.nodes, n)
	}
	return d
}

// drain carries out a drain, whose nodes must be locked.
func (s *session) drain(ctx context.Context, d *drain) (*report.Report, error) {
	d.closeBudgets(ctx)
	snapshot, nodes, err := s.planDrain(ctx, d.names, d.currentHints)
	if err != nil {
		return d.giveUp(ctx), err
	}
	planned, refused := d.look(snapshot, nodes)
	if refused {
		d.undoTemporary(ctx)
		for i, n := range d.nodes {
			planned.Nodes[i].Unrestored = n.unrestored
		}
		return planned, nil
	}
	if err := s.require(ctx, drainPermissions(snapshot, nodes, s.options)); err != nil {
		return d.giveUp(ctx), err
	}
	s.log.Planned(report.EventPlanned, planned, "draining "+strings.Join(d.names, ", "))
	for _, n := range d.nodes {
		n.Spent = time.Since(s.began)
	}
	err = d.run(ctx)
	r := d.report(s.client.Snapshot())
	if err != nil && s.options.RestoreOnFailure && d.mayRestore(ctx, err) {
		if d.roll != nil {
			d.roll.failEarly(ctx, err)
		}
		d.restoreAfterFailure(ctx, r)
	}
	return r, incomplete(err)
}

// giveUp is for a drain that cannot begin. It undoes what a killed run has left, and returns nil unless some
// of that remains.
func (d *drain) giveUp(ctx context.Context) *report.Report {
	d.undoTemporary(ctx)
	if !slices.ContainsFunc(d.nodes, func(n *nodeDrain) bool { return len(n.unrestored) > 0 }) {
		return nil
	}
	return d.report(d.client.Snapshot())
}

// look takes the first plan, and reports whether the drain ends with it.
func (d *drain) look(s *cluster.Snapshot, nodes []*plan.Node) (planned *report.Report, refused bool) {
	planned = plan.Report(s, nodes)
	d.planned = planned
	d.adopt(s, nodes)
	d.hints.Respect(nodes)
	for i, n := range d.nodes {
		n.followGuests(s)
		n.adoptEarlierLosses(s)
		problems := undo.FindProblems(s, n.name)
		if planned.Result != report.Blocked {
			// Such a record may stand for an open budget or an unfinished restart.
			n.unrestored = append(n.unrestored, problems.Certain...)
		}
		for _, finding := range slices.Concat(problems.Likely, problems.Stray) {
			n.journal.warn(undo.AsWarning(finding))
		}
		planned.Nodes[i].Unrestored = n.unrestored
		refused = refused || len(n.unrestored) > 0
	}
	return planned, refused || planned.Result == report.Blocked
}

// addRecordProblems makes a plan name the records at which look would end the drain, and those of which it would warn.
func addRecordProblems(s *cluster.Snapshot, r *report.Report) *report.Report {
	for i := range r.Nodes {
		n := &r.Nodes[i]
		problems := undo.FindProblems(s, n.Name)
		if len(problems.Certain) > 0 && n.Result != report.Blocked {
			n.Blockers = problems.Certain
			n.Result = report.Blocked
			r.Result = report.Blocked
		}
		for _, finding := range slices.Concat(problems.Likely, problems.Stray) {
			n.Warnings = append(n.Warnings, undo.AsWarning(finding))
		}
	}
	return r
}

// run puts every node into maintenance, empties them, and tidies up.
func (d *drain) run(ctx context.Context) error {
	err := d.repeat(ctx, d.begin)
	if err == nil {
		err = d.repeat(ctx, d.step)
	}
	d.closeBudgets(ctx)
	for _, n := range d.nodes {
		n.evictor.Wait()
	}
	d.undoTemporary(ctx)
	for _, n := range d.nodes {
		if len(n.unrestored) > 0 {
			n.drained = false
			err = cmp.Or(err, fmt.Errorf("%w %s", reconcile.ErrFailed, n.unrestored[0].Object))
		}
	}
	if err != nil {
		d.tidyMigrations(ctx, err)
		d.updateAccount(ctx, err)
	}
	var events sync.WaitGroup
	snapshot := d.client.Snapshot()
	for _, n := range d.nodes {
		n.guests.conclude()
		if n.drained {
			events.Go(func() { n.announce(ctx, snapshot, "Drained", "drained, and safe to reboot") })
		} else if n.begun {
			events.Go(func() { n.announce(ctx, snapshot, "DrainIncomplete", "drain stopped: %v", err) })
		}
	}
	events.Wait()
	return err
}

// repeat runs a step while every lock is safely held. Budgets are closed even when one is not.
func (d *drain) repeat(ctx context.Context, step func(context.Context, *cluster.Snapshot)) error {
	return d.loop(ctx, d.options.StallTimeout, func(ctx context.Context, s *cluster.Snapshot) error {
		for _, n := range d.nodes {
			n.Waits = nil
			n.Yielding = false
			n.drained = false
		}
		if err := d.locks.Check(d.names...); err != nil {
			for _, n := range d.nodes {
				if err := n.awaitLock(err); err != nil {
					return err
				}
				n.Waits = append(n.evictor.Sweep(ctx, s, nil), n.Waits...)
				n.verified = false
			}
			return nil
		}
		err := requireNodes(s, d.names)
		if err == nil {
			step(ctx, s)
		}
		return err
	}, tasksOf(d.nodes)...)
}

func (d *drain) closeBudgets(ctx context.Context) {
	for _, n := range d.nodes {
		n.unrestored = d.closeAll(ctx, n.evictor)
	}
}

func (d *drain) tidyMigrations(ctx context.Context, cause error) {
	ctx, cancel := cleanupContext(ctx)
	defer cancel()
	var errs []error
	for _, n := range d.nodes {
		errs = append(errs, d.migrator.ResetAttempts(ctx, d.client.Snapshot(), n.name, migration.Exhausted(n.Waits)))
	}
	if err := errors.Join(append(errs, d.cancelMigrations(ctx, d.migrator, cause, tasksOf(d.nodes)))...); err != nil {
		d.nodes[0].journal.warn("could not tidy up the migrations: " + err.Error())
	}
}

func (d *drain) report(s *cluster.Snapshot) *report.Report {
	r := plan.NewReport(report.Drained)
	r.Warnings = append(r.Warnings, s.Warnings...)
	if d.planned != nil {
		r.Estimate = d.planned.Estimate
		r.Memory = plan.MemoryAfter(d.planned.Memory, s)
	}
	for i, n := range d.nodes {
		node := n.journal.report(s)
		node.Timeline = n.timeline.close()
		if d.planned != nil {
			node.Estimate = d.planned.Nodes[i].Estimate
			node.InMaintenance = d.planned.Nodes[i].InMaintenance
		}
		node.Result = report.Drained
		node.Unrestored = n.unrestored
		if !n.drained {
			node.Result = report.Incomplete
			node.Remaining = n.journal.remaining(n.Waits)
		}
		r.Nodes = append(r.Nodes, node)
	}
	return r
}

// mayRestore leaves the nodes as they are after a timeout or SIGTERM, for the next
// attempt, and after another run has taken one over.
func (d *drain) mayRestore(ctx context.Context, err error) bool {
	stopped := ctx.Err() != nil && !errors.Is(err, ErrInterrupted)
	return !stopped && !errors.Is(err, context.DeadlineExceeded) && d.locks.Check(d.names...) == nil
}

func (d *drain) restoreAfterFailure(ctx context.Context, r *report.Report) {
	if ctx.Err() != nil {
		ctx = context.WithoutCancel(ctx) // The interrupt is the failure that we are here for.
	}
	for _, n := range d.nodes {
		n.log.Say(report.EventStep, n.ref(), "restoring it, because of --restore-on-failure")
	}
	restored, _ := d.newRestore(d.names, plan.RestoreOptions{}).run(ctx) // What it could not do is in its report.
	for i, after := range restored.Nodes {
		n := &r.Nodes[i]
		addRestore(d.client.Snapshot(), n, after)
		n.Result = report.Incomplete
		n.Unrestored = append(n.Unrestored, after.Remaining...) // Remaining is the drain's.
	}
}
