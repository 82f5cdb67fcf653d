// Package drain empties nodes. A drain is a loop: take a snapshot, plan, do what can be done without waiting, and
// repeat when anything changes. It keeps little state of its own, so a killed run and a fresh one behave alike.
package drain

import (
	"context"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/act/eviction"
	"github.com/vmdrain/kubectl-vmdrain/internal/act/migration"
	"github.com/vmdrain/kubectl-vmdrain/internal/act/power"
	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/guests"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/startup"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// Options say what larger piece of work a drain is part of. The zero value is for a drain by itself.
type Options struct {
	// Update is set if an updater has the node, and says how its update stands at each step. The cordon and the
	// node's note are then left alone.
	Update func() plan.UpdateHints
	// Roll is set for the drain of one node of a roll.
	Roll Roll
	// MovedAhead are the node's VMs that its roll has begun to migrate already.
	MovedAhead []*plan.VM
}

func (o Options) assisting() bool { return o.Update != nil }

// Drain is the emptying of some nodes together.
type Drain struct {
	*run.Session
	names    []string
	nodes    []*nodeDrain
	roll     Roll
	update   func() plan.UpdateHints
	migrator *migration.Migrator
	// hints are what the next plan has to know of this run so far.
	hints plan.Hints
	// firstPlan is nil until the drain has been planned.
	firstPlan *report.Report
}

// nodeDrain is one node's part in a drain.
type nodeDrain struct {
	*run.NodeTask
	options   Options
	power     *power.Manager
	evictor   *eviction.Evictor
	guests    *guests.Monitor
	readiness *startup.Readiness
	history   *history
	// plan is that of the current step.
	plan *plan.Node

	// cordonDue is set once the node should be cordoned, and cordoned once it has been.
	cordonDue, cordoned bool
	// begun is set once the node has its undo record.
	begun bool
	// verified is set while nothing has happened since a fresh read of the node.
	verified bool
	// drained is set once the node is safe to reboot.
	drained bool
	// unrestored are our changes that could not be undone.
	unrestored []report.Finding
}

// New returns the drain of some nodes, which the session must have locked.
func New(s *run.Session, names []string, options Options) *Drain {
	d := &Drain{
		Session:  s,
		names:    names,
		roll:     options.Roll,
		update:   options.Update,
		migrator: migration.NewMigrator(s.Client, s.Options, s.Log),
		hints: plan.Hints{
			Migrating:           sets.New[types.UID](),
			RecreatedPods:       sets.New[types.UID](),
			StrayRecords:        sets.New[types.UID](),
			Respected:           sets.New[types.NamespacedName](),
			InterruptedWebhooks: sets.New[types.NamespacedName](),
			Room:                plan.RoomHints{Failed: sets.New[types.UID](), GivenUp: sets.New[types.UID]()},
		},
	}
	if d.roll != nil {
		d.migrator = d.roll.Migrator()
	}
	for _, name := range names {
		d.nodes = append(d.nodes, d.newNode(name, options))
	}
	return d
}

func (d *Drain) newNode(name string, options Options) *nodeDrain {
	n := &nodeDrain{
		NodeTask:  d.NewTask(name),
		options:   options,
		power:     power.NewManager(name, d.Client, d.Log),
		evictor:   eviction.NewEvictor(name, d.Client, d.Options, d.Log),
		cordonDue: !d.Options.CordonAfterMigration,
	}
	n.history = newHistory(name, n.Log)
	n.readiness = startup.NewReadiness(n.NodeTask, n.history.warn)
	n.guests = guests.NewMonitor(guests.Config{
		Task:      n.NodeTask,
		Power:     n.power,
		Migrator:  d.migrator,
		Warn:      n.history.warn,
		Assisting: options.assisting(),
	})
	n.history.endOf = n.guests.EndOf
	n.adoptMovesAhead()
	return n
}

// Run plans the drain, and carries it out unless the plan refuses it. Either way it undoes the temporary changes
// that a killed run has left. The report is nil if an error came before the plan, and nothing was left unrestored.
func (d *Drain) Run(ctx context.Context) (*report.Report, error) {
	d.closeBudgets(ctx)
	planned, err := makePlan(ctx, d.Session, d.names, d.currentHints)
	if err != nil {
		return d.abort(ctx), err
	}
	d.takeFirstPlan(planned)
	if d.isRefused(planned) || d.anyUnrestored() {
		return d.refuse(ctx), nil
	}
	if err := d.Require(ctx, Permissions(planned.Snapshot, planned.Plan, d.Options)); err != nil {
		return d.abort(ctx), err
	}
	d.Log.Planned(report.EventPlanned, d.firstPlan, "draining "+strings.Join(d.names, ", "))
	err = d.emptyNodes(ctx)
	err = d.finish(ctx, err)
	r := d.report(d.Snapshot())
	if d.shouldRestore(ctx, err) {
		d.restoreAfterFailure(ctx, err, r)
	}
	return r, run.Incomplete(err)
}

// isRefused reports whether a drain's first plan keeps it from beginning. Beside an updater, even a blocked drain
// migrates what it can: the updater goes on regardless, and some reboot the node in the end.
func (d *Drain) isRefused(first Planned) bool {
	migratesAnyway := d.update != nil && first.Plan[0].CanMigrateSome()
	return first.Report.Result == report.Blocked && !migratesAnyway
}

// Begun reports whether the drain has changed any of its nodes.
func (d *Drain) Begun() bool {
	return slices.ContainsFunc(d.nodes, func(n *nodeDrain) bool { return n.begun })
}

// takeFirstPlan adopts the first plan, and takes over what earlier runs have left on the nodes: guests to follow,
// and undo records that cannot be read.
func (d *Drain) takeFirstPlan(planned Planned) {
	s := planned.Snapshot
	d.firstPlan = planned.Report
	d.adoptPlan(s, planned.Plan)
	d.hints.KeepBudgetsClosed(planned.Plan)
	for _, n := range d.nodes {
		n.followGuests(s)
		n.adoptEarlierLosses(s)
		problems := undo.FindProblems(s, n.Name)
		if !d.isRefused(planned) {
			// Such a record may stand for an open budget or an unfinished restart.
			n.unrestored = append(n.unrestored, problems.Certain...)
		}
		for _, warning := range recordWarnings(problems) {
			n.history.warn(warning)
		}
	}
}

// emptyNodes puts every node into maintenance, and then steps until all are drained or the run has to end.
func (d *Drain) emptyNodes(ctx context.Context) error {
	for _, n := range d.nodes {
		n.Spent = d.TimeSpent()
	}
	if err := d.repeatWhileLocked(ctx, d.begin); err != nil {
		return err
	}
	return d.repeatWhileLocked(ctx, d.step)
}

// repeatWhileLocked repeats a step until no node waits for anything. It skips the step while a lock is in doubt.
func (d *Drain) repeatWhileLocked(ctx context.Context, step func(context.Context, *cluster.Snapshot)) error {
	guarded := func(ctx context.Context, s *cluster.Snapshot) error {
		for _, n := range d.nodes {
			n.Waits = nil
			n.TimeoutsPaused = false
			n.drained = false
		}
		if err := d.Locks.Check(d.names...); err != nil {
			return d.awaitLocks(ctx, s, err)
		}
		if err := run.RequireNodes(s, d.names); err != nil {
			return err
		}
		step(ctx, s)
		return nil
	}
	return d.Repeat(ctx, d.Options.StallTimeout, guarded, d.tasks()...)
}

// awaitLocks makes every node wait for a lock that is overdue for renewal, and fails for one that is lost. Budgets
// are closed even while waiting.
func (d *Drain) awaitLocks(ctx context.Context, s *cluster.Snapshot, lockErr error) error {
	for _, n := range d.nodes {
		err := n.AddWaitIfLockIsStale(lockErr)
		if err != nil {
			return err
		}
		openBudgets := n.evictor.CloseUnneeded(ctx, s, nil)
		n.Waits = append(openBudgets, n.Waits...)
		n.verified = false
	}
	return nil
}

func (d *Drain) tasks() []*run.NodeTask {
	tasks := make([]*run.NodeTask, len(d.nodes))
	for i, n := range d.nodes {
		tasks[i] = n.NodeTask
	}
	return tasks
}
