// Package assist works alongside an updater, which is another tool that cordons, drains and reboots nodes. It keeps
// the updater's evictions off the VMs that they would harm, drains each node that the updater takes, starts the VMs
// that it has taken down, and restores the node afterwards. It never cordons or uncordons.
package assist

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/assistplan"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// CheckOptions fails for the options of a drain that assist cannot take.
func CheckOptions(options plan.Options) error {
	if options.CordonAfterMigration || options.RestoreOnFailure {
		return errors.New("assist never cordons or uncordons a node, " +
			"so it takes neither --cordon=after-migration nor --restore-on-failure")
	}
	if options.KeepsFailoverMargin() {
		return errors.New("assist cannot keep an updater from taking a node, so it has no --failover; " +
			"run check --failover before the update")
	}
	return nil
}

func orEverything(selector labels.Selector) labels.Selector {
	if selector == nil {
		return labels.Everything()
	}
	return selector
}

// assistant follows the nodes that updaters work on. Its step takes no lock, and makes only writes that a second
// copy of assist may repeat. The drains and restores run in the background, each under its node's lock.
type assistant struct {
	*run.Session
	options assistplan.Options
	// invocation spells the commands that the log suggests.
	invocation remedy.Invocation
	// mayHold is set if the user may place holds.
	mayHold  bool
	nodes    map[string]*assistedNode
	progress *assistplan.Progress
	changes  *changeFilter
	// previous is the snapshot of the step before, for an updater that evicts in the instant in which it marks a node.
	previous *cluster.Snapshot
	// background counts the goroutines that Run has to wait for.
	background sync.WaitGroup
	// reviewSlot lets one review plan at a time, since an updater may mark every node at once.
	reviewSlot chan struct{}

	// readMu guards unwatchedReadAt, which is when the kinds that no watch follows were last listed.
	readMu          sync.Mutex
	unwatchedReadAt time.Time
}

// Run assists until the context ends. The session's options must have passed CheckOptions. It fails if it cannot
// begin, or if a drain has left a change that it could not undo.
func Run(ctx context.Context, s *run.Session, options assistplan.Options, invocation remedy.Invocation) error {
	a := &assistant{
		Session:    s,
		options:    options,
		invocation: invocation,
		nodes:      map[string]*assistedNode{},
		progress:   assistplan.NewProgress(),
		changes:    newChangeFilter(s.Loop),
		previous:   s.Snapshot(),
		reviewSlot: make(chan struct{}, 1),
	}
	err := a.begin(ctx)
	select {
	case <-ctx.Done():
		return nil // To be stopped is its normal end.
	default:
	}
	if err != nil {
		return err
	}
	a.background.Go(func() { a.logOutages(ctx) })
	for ctx.Err() == nil {
		a.stepWhileBusy(ctx)
		a.idle(ctx)
	}
	a.background.Wait()
	a.leaveHolds(ctx)
	for _, n := range a.nodes {
		n.jobs.collect()
		if n.jobs.leftUnrestored {
			return fmt.Errorf("%w on %s", run.ErrNotRestored, n.Name)
		}
	}
	return nil
}

// begin checks the options and the permissions, and starts to watch the cluster.
func (a *assistant) begin(ctx context.Context) error {
	names, err := run.Nodes{Selector: orEverything(a.options.Selector)}.Resolve(a.previous)
	if err == nil {
		err = a.Options.CheckAgainst(a.previous, names)
	}
	if err != nil {
		// It is no error here, or the deletion of a VM or a node that a flag names would keep assist from starting.
		a.Log.Say(report.EventWarning, report.Object{}, "%v", err)
	}
	needs := run.LockPermissions()
	needs.EditNodes()
	needs.StopAndStart(metav1.NamespaceAll)
	if err := a.Require(ctx, needs); err != nil {
		return err
	}
	if err := a.checkHoldPermissions(ctx); err != nil {
		return err
	}
	a.Client.OnChange(a.changes.notify)
	if err := a.Watch(ctx, ""); err != nil {
		return err
	}
	a.IdentifyUser(ctx)
	a.Log.Say(report.EventStep, report.Object{}, "watching %s for other tools' drains", text.Count(len(names), "node"))
	return nil
}

// logOutages says when the API server stops answering and when it answers again, since the watches say nothing of that.
func (a *assistant) logOutages(ctx context.Context) {
	const interval = 5 * time.Second
	wasDown := false
	for {
		err := a.Client.Ping(ctx)
		if ctx.Err() != nil {
			return
		}
		down := err != nil
		switch {
		case down && !wasDown:
			a.Log.Say(report.EventWarning, report.Object{}, "%v; nothing is seen or done until it answers", err)
		case wasDown && !down:
			a.Log.Say(report.EventStep, report.Object{}, "the API server answers again")
		}
		wasDown = down
		if err := run.Sleep(ctx, interval); err != nil {
			return
		}
	}
}

// stepWhileBusy steps at every change in the cluster, until nothing is under way or the context ends.
func (a *assistant) stepWhileBusy(ctx context.Context) {
	task := &reconcile.Task{}
	step := func(_ context.Context, snapshot *cluster.Snapshot) error {
		task.Waits = nil
		busy := a.step(ctx, snapshot)
		if busy {
			// The nodes' own waits would end the loop once they had failed.
			task.Waits = []reconcile.Wait{{}}
		}
		return nil
	}
	_ = a.Loop.Run(ctx, reconcile.NoLimit, step, task) // Only the context can fail it.
}

// step does what each node needs now, and forgets the nodes that need nothing more. It reports whether anything is
// under way.
func (a *assistant) step(ctx context.Context, s *cluster.Snapshot) (busy bool) {
	p := assistplan.New(s, a.options)
	a.progress.Observe(p)
	for _, name := range sets.List(p.Candidates().Union(sets.KeySet(a.nodes))) {
		state := p.Node(name)
		// If the copy that holds the lock is killed, no change announces its expiry. Only a later step sees that.
		busy = busy || p.LockedByAssist(name)
		if a.nodes[name] == nil {
			if state.Action == assistplan.Nothing {
				continue
			}
			a.nodes[name] = a.newNode(name)
		}
		n := a.nodes[name]
		n.step(ctx, p, state)
		switch {
		case n.isBusy():
			busy = true
		case state.Action == assistplan.Nothing && len(n.noted) == 0:
			delete(a.nodes, name)
		}
	}
	a.previous = s
	if !busy {
		a.Client.ForgetLookups() // They would pile up in a run that has no end.
	}
	return busy
}

// readUnwatched lists the kinds that no watch follows, unless that was done less than maxAge ago.
func (a *assistant) readUnwatched(ctx context.Context, maxAge time.Duration) error {
	a.readMu.Lock()
	defer a.readMu.Unlock()
	if time.Since(a.unwatchedReadAt) < maxAge {
		return nil
	}
	a.unwatchedReadAt = time.Now()
	return a.Client.ReadUnwatched(ctx)
}
