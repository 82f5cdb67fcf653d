// Package shutdown stops every VM on some nodes, so that the power can go. It cordons the nodes, and then stops the
// VMs rank by rank. It migrates nothing and evicts no pod, since the pods are what the cluster needs to start again.
package shutdown

import (
	"context"
	"fmt"
	"sync"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/workqueue"

	"github.com/vmdrain/kubectl-vmdrain/internal/act/migration"
	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/cleanup"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/internal/kube"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// maxRequests is the most that are in flight at once.
const maxRequests = 32

// shutdown is one run of the command. Its task has the waits of all the nodes, since they go through the ranks
// together.
type shutdown struct {
	*run.NodeTask
	options  Options
	nodes    []*nodeShutdown
	migrator *migration.Migrator
	// locked has the blockers of the nodes that other runs hold.
	locked map[string]report.Why
	hints  plan.Hints
	// outBefore names the nodes, chosen or not, that were out when the run began and whose records do not say so yet.
	outBefore []string
	// lookedUp are the VMIs of which it has been asked whether they could boot again.
	lookedUp sets.Set[types.UID]
	// stoppedSets are the replica sets of which a VMI has been stopped, and replacements their VMIs that came later.
	stoppedSets, replacements sets.Set[types.UID]
	// warnings are those that concern no node of the shutdown.
	warnings []string
	// ownWaits are those of the last step that are no node's.
	ownWaits []reconcile.Wait
	// verified is set while nothing has happened since a fresh read of the nodes' pods.
	verified bool
}

// Run stops the VMs of some nodes. A nil error with a report that is not blocked means that no guest runs there, and
// that their volumes have detached.
func Run(ctx context.Context, s *run.Session, names []string, options Options) (*report.Report, error) {
	if !s.Options.StopsAnyVM() {
		return DryRun(ctx, s, names, options) // Not even a lock is written.
	}
	if err := s.Watch(ctx, names[0]); err != nil {
		return nil, err
	}
	s.IdentifyUser(ctx)
	d := newShutdown(s, names, options)
	defer d.unlock(ctx)
	r, err := d.lockAndStop(ctx, names)
	d.undoLeftovers(ctx, r)
	return r, err
}

func newShutdown(s *run.Session, names []string, options Options) *shutdown {
	d := &shutdown{
		NodeTask:     s.NewTask(""),
		options:      options,
		migrator:     migration.NewMigrator(s.Client, s.Options, s.Log),
		locked:       map[string]report.Why{},
		lookedUp:     sets.New[types.UID](),
		stoppedSets:  sets.New[types.UID](),
		replacements: sets.New[types.UID](),
	}
	for _, name := range names {
		// With a lock of its own, a node that another run holds can be skipped.
		d.nodes = append(d.nodes, newNodeShutdown(s.Fork(s.Log, 0), name, d.migrator))
	}
	return d
}

// lockAndStop plans the shutdown, and carries it out unless the plan refuses it.
func (d *shutdown) lockAndStop(ctx context.Context, names []string) (*report.Report, error) {
	if err := d.lock(ctx); err != nil {
		return nil, err
	}
	first, err := makePlan(ctx, d.Session, names, d.locked, d.options)
	if err != nil || isRefused(first.Plan, d.Options, d.options) {
		return first.Report, err
	}
	if err := d.Require(ctx, permissions(first.Plan)); err != nil {
		return nil, err
	}
	d.takeFirstPlan(first)
	d.Log.Planned(report.EventPlanned, first.Report, "shutting down "+text.ShortList(names))
	d.Spent = d.TimeSpent()
	err = d.Repeat(ctx, d.Options.StallTimeout, d.step, d.NodeTask)
	d.recordOutcome(ctx, err)
	return d.report(first.Report), run.Incomplete(err)
}

// lock locks the nodes. One that a live run holds is a blocker if those are skipped, and otherwise an error.
func (d *shutdown) lock(ctx context.Context) error {
	request := kube.LockRequest{Purpose: cluster.LockDrain, Note: "shutting its VMs down"}
	errs := make([]error, len(d.nodes))
	var locking sync.WaitGroup
	for i, n := range d.nodes {
		locking.Go(func() { errs[i] = n.Lock(ctx, request, n.Name) })
	}
	locking.Wait()
	for i, n := range d.nodes {
		n.hasLock = errs[i] == nil
	}
	for i, err := range errs {
		name := d.nodes[i].Name
		switch {
		case run.IsLockHeld(err) && d.options.SkipBlocked:
			d.locked[name] = plan.LockedBlocker(name, err)
		case run.IsLockHeld(err):
			return fmt.Errorf("%w; end that run, or add --skip-blocked to do the other nodes", err)
		case err != nil:
			return err
		}
	}
	return nil
}

func (d *shutdown) unlock(ctx context.Context) {
	inParallel(d.nodes, func(_ int, n *nodeShutdown) { n.Close(ctx) })
}

// takeFirstPlan notes what later plans cannot tell, and takes over the guests that died while no run was watching.
func (d *shutdown) takeFirstPlan(first planned) {
	d.hints = plan.Hints{Begun: true, StrayRecords: plan.StrayRecords(first.Plan)}
	d.outBefore = unmarkedNodesThatAreOut(first.Snapshot)
	for i, n := range d.nodes {
		for _, vm := range first.Plan[i].VMs {
			if !vm.Migrates() { // One that is arriving is looked up once it is here.
				d.lookedUp.Insert(vm.UID)
			}
		}
		n.adoptPlan(first.Snapshot, first.Plan[i])
		n.adoptEarlierLosses(first.Snapshot)
	}
}

// undoLeftovers undoes the temporary changes that killed runs have left, and adds those that remain to a report, which
// may be nil. It comes last, since the battery is running.
func (d *shutdown) undoLeftovers(ctx context.Context, r *report.Report) {
	leftovers := cleanup.Leftovers{}
	s := d.Snapshot()
	for _, n := range d.nodes {
		if n.hasLock && undo.Outstanding(s, n.Name).AnyTemporary() {
			leftovers[n.Name] = cleanup.UndoTemporary(ctx, n.Session, n.Name)
		}
	}
	leftovers.AddTo(d.Snapshot(), r)
}

// inParallel does some work for each item and its index, with no more than maxRequests at once.
func inParallel[T any](items []T, work func(int, T)) {
	// Every item needs its outcome, even after a cancellation.
	workqueue.ParallelizeUntil(context.Background(), maxRequests, len(items), func(i int) { work(i, items[i]) })
}
