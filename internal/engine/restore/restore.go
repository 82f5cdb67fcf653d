// Package restore ends the maintenance of nodes: it undoes what the undo records list, starts the VMs that were
// stopped, and can migrate VMs back.
package restore

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/act/eviction"
	"github.com/vmdrain/kubectl-vmdrain/internal/act/hold"
	"github.com/vmdrain/kubectl-vmdrain/internal/act/migration"
	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/cleanup"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/guests"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/startup"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// Options are the restore's flags, and whether assist has started it.
type Options struct {
	plan.RestoreOptions
	// Assisting is set if an updater had the node. Its cordon, its note and its holds are then left alone.
	Assisting bool
	// StillDue is set if that updater will try the node again.
	StillDue bool
	// All is set in a restore of all nodes, which leaves out those that were out before a shutdown.
	All bool
}

// restore is the end of some nodes' maintenance.
type restore struct {
	*run.Session
	nodes    []*nodeRestore
	migrator *migration.Migrator
}

// nodeRestore is one node's part in a restore.
type nodeRestore struct {
	*startup.Starter
	options  Options
	migrator *migration.Migrator
	evictor  *eviction.Evictor
	holds    *hold.Keeper
	// guests follows the VMs that are being brought back.
	guests *guests.Monitor

	// leftOut is set if the node stays out, and only the VMs that a shutdown has stopped there are started.
	leftOut bool
	// found has what was outstanding when the work on each kind of change began.
	found map[kindName][]change
	// returnsChosen is set once returns has the requests for the VMs that are to be brought back.
	returnsChosen bool
	returns       []migration.Request
	// awaitedHomes are those of the VMs that could not be chosen. expectsRoom is set if others have been leaving one.
	awaitedHomes sets.Set[string]
	expectsRoom  bool
	// withdrawn are the VMIs whose handover has been dealt with.
	withdrawn sets.Set[types.UID]
	// startOrder is that of the current step.
	startOrder startup.Order
	// done is set once the node waits for nothing.
	done bool
	// err is why the node's part has ended early.
	err error
}

func newRestore(s *run.Session, names []string, options Options) *restore {
	r := &restore{Session: s, migrator: migration.NewMigrator(s.Client, s.Options, s.Log)}
	snapshot := s.Snapshot()
	for _, name := range names {
		n := &nodeRestore{
			leftOut:   options.All && undo.OfNode(snapshot, name).OutBeforePowerCut(),
			Starter:   startup.NewStarter(s, name),
			options:   options,
			migrator:  r.migrator,
			evictor:   eviction.NewEvictor(name, s.Client, s.Options, s.Log),
			holds:     hold.NewKeeper(name, s.Client),
			found:     map[kindName][]change{},
			withdrawn: sets.New[types.UID](),
		}
		n.options.BringBack = options.BringBack && !n.leftOut
		n.guests = guests.NewMonitor(guests.Config{
			Task:      n.NodeTask,
			Power:     n.Power,
			Migrator:  r.migrator,
			Warn:      n.Warn,
			Assisting: options.Assisting,
		})
		r.nodes = append(r.nodes, n)
	}
	return r
}

// Run restores nodes, which the session must have locked. One that fails does not keep the others out of service.
// The report is nil if the user lacks a permission.
func Run(ctx context.Context, s *run.Session, names []string, options Options) (*report.Report, error) {
	r := newRestore(s, names, options)
	if err := s.Require(ctx, r.permissions(s.Snapshot())); err != nil {
		return nil, err
	}
	for _, n := range r.nodes {
		n.Spent = s.TimeSpent()
	}
	return r.run(ctx)
}

// AfterFailure restores the nodes of a drain that has failed. It has the whole timeout to itself, and checks no
// permission first, since the drain has. What it could not do is in its report.
func AfterFailure(ctx context.Context, s *run.Session, names []string) *report.Report {
	r, _ := newRestore(s, names, Options{}).run(ctx)
	return r
}

// run restores the nodes, cleans up, and reports.
func (r *restore) run(ctx context.Context) (*report.Report, error) {
	lastErr := r.stepUntilOver(ctx)
	unclosed := make([][]report.Finding, len(r.nodes))
	for i, n := range r.nodes {
		unclosed[i] = cleanup.CloseBudgets(ctx, r.Session, n.evictor)
	}
	r.cleanUpReturns(ctx, lastErr)
	result := plan.NewReport(report.Restored)
	var firstErr error
	for i, n := range r.nodes {
		node := n.finish(ctx, unclosed[i])
		result.Nodes = append(result.Nodes, node)
		// If all that is left could not be undone, those findings say more than the error does.
		explained := len(node.Unrestored) > 0 && len(node.Remaining) == 0
		if firstErr == nil && !explained {
			firstErr = n.err
		}
	}
	return result, run.Incomplete(firstErr)
}

// stepUntilOver steps until each node is done or has its error. A node that runs out of time or loses its lock
// drops out, and the others go on. It returns the error with which the last of them ended.
func (r *restore) stepUntilOver(ctx context.Context) error {
	active := r.nodes
	for {
		step := func(ctx context.Context, s *cluster.Snapshot) error { return r.step(ctx, s, active) }
		err := r.Repeat(ctx, r.Options.StallTimeout, step, tasksOf(active)...)
		overForAll := err == nil || ctx.Err() != nil || reconcile.GaveUp(err)
		for _, n := range active {
			if n.isActive() && (overForAll || n.Expired()) {
				n.err = err
			}
		}
		active = cluster.Filter(active, (*nodeRestore).isActive)
		if overForAll || len(active) == 0 {
			return err
		}
	}
}

func (n *nodeRestore) isActive() bool { return !n.done && n.err == nil }

func tasksOf(nodes []*nodeRestore) []*run.NodeTask {
	tasks := make([]*run.NodeTask, len(nodes))
	for i, n := range nodes {
		tasks[i] = n.NodeTask
	}
	return tasks
}

// step undoes what it can on each node. Once a node waits for nothing else, its VMs are brought back if that is
// wanted, and then its undo record is dropped.
func (r *restore) step(ctx context.Context, s *cluster.Snapshot, nodes []*nodeRestore) error {
	order := startOrder(s, nodes)
	var undone []*nodeRestore
	var returns []migration.Request
	for _, n := range nodes {
		if n.done {
			continue
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		n.err = n.step(ctx, s, order)
		if n.err != nil {
			return n.err
		}
		if len(n.Waits) == 0 {
			undone = append(undone, n)
			returns = append(returns, n.returns...)
		}
	}
	migrations := r.migrator.StepRequests(ctx, s, returns)
	beingLeft := nodesBeingLeft(returns, migrations.Waits)
	for _, n := range undone {
		guestWaits := n.guests.Step(ctx, s)
		n.Waits = slices.Concat(guestWaits, migrations.Waits[n.Name])
		n.noteReturns(s)
		n.awaitRoom(s, beingLeft)
		if len(n.Waits) == 0 && !n.leftOut {
			n.Waits = n.dropRecords(ctx, s)
		}
		if len(n.Waits) == 0 {
			n.done = true
			n.Timeline.Close()
		}
	}
	return nil
}

// startOrder orders the VMs of all the nodes together, but for those of a node that has to stay fenced.
func startOrder(s *cluster.Snapshot, nodes []*nodeRestore) startup.Order {
	var down []startup.NodeVMs
	for _, n := range nodes {
		if !n.fenced(s) {
			down = append(down, startup.NodeVMs{Starter: n.Starter, VMs: n.downVMs(s)})
		}
	}
	return startup.NewOrder(s, down...)
}

// step works on every kind of change whose turn has come, and sets the node's waits. It fails if the lock is lost.
//
// No kind waits for an earlier one that it does not need: closing a budget may itself have to wait for a webhook
// that runs only once the cordon is lifted.
func (n *nodeRestore) step(ctx context.Context, s *cluster.Snapshot, order startup.Order) error {
	n.Waits = nil
	n.startOrder = order
	n.Timeline.Enter(report.StageRestore)
	if err := n.Locks.Check(n.Name); err != nil {
		return n.AddWaitIfLockIsStale(err)
	}
	for _, kind := range n.changeKinds() {
		if kind.ready != nil && !kind.ready(s) {
			continue
		}
		if _, begun := n.found[kind.name]; !begun {
			n.found[kind.name] = kind.find(s)
		}
		waits := kind.undo(ctx, s)
		n.Waits = append(n.Waits, waits...)
	}
	n.awaitSchedulable(s)
	down := len(n.downVMs(s))
	total := max(n.Progress.VMs.Total, down)
	n.Progress = report.Progress{Stage: "Restoring", VMs: report.Count{Done: total - down, Total: total}}
	return nil
}

// commandArgs returns the arguments of a restore to suggest, which goes on with what this one was asked to do.
func (n *nodeRestore) commandArgs(flags ...string) []string {
	args := []string{n.Name}
	// A flag such as --uncordon is meant for this node alone.
	if n.options.All && len(flags) == 0 {
		args = []string{"--all"}
	}
	if n.options.BringBack {
		args = append(args, "--bring-back")
	}
	return append(args, flags...)
}
