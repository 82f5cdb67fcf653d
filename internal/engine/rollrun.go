package engine

import (
	"context"
	"errors"
	"math"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"

	"github.com/vmdrain/kubectl-vmdrain/internal/act/migration"
	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/kube"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/schedule"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// staleAfter is how old the kinds that are not watched may be when a node is taken.
const staleAfter = 5 * time.Minute

// roll starts a turn for each node that its schedule takes. The turns' steps, and then its own, share one loop.
type roll struct {
	*nodeTask
	session  *session
	choice   RollOptions
	names    []string
	planned  *report.Report
	migrator *migration.Migrator
	lease    *kube.Lock
	taints   *pendingTaints
	outlook  *outlook
	running  sync.WaitGroup
	// read is when the kinds that are not watched were last listed.
	read time.Time

	mu       sync.Mutex // guards all below
	schedule *schedule.Roll
	// turns are in the order in which they began, without those that came to nothing.
	turns []*nodeRoll
	begun int
	// refused are from the last choice, and chooseAt is when the next is due.
	refused  []schedule.Refusal
	chooseAt time.Time
	// putBack has the nodes whose turn has come to nothing once.
	putBack []string
	// failed may have a turn that is still restoring its node.
	failed   []*nodeRoll
	lockLost error
	// wereHealthy are the budgets that have been, at the start of any turn.
	wereHealthy sets.Set[string]
	// underway is set once a node has passed its precheck, and stopped once no further command may begin.
	underway, stopped bool
}

func (s *session) newRoll(names []string, choice RollOptions, planned rollPlan) *roll {
	r := &roll{
		nodeTask: s.newTask(""), session: s, choice: choice, names: names, planned: planned.Report,
		schedule: planned.schedule,
		migrator: migration.NewMigrator(s.client, s.options, s.log), taints: s.newPendingTaints(),
		outlook: newOutlook(planned.Estimate), read: s.origin,
		wereHealthy: sets.New[string](),
	}
	r.Task = reconcile.Task{Rank: math.MaxInt} // The timeout is for each node.
	return r
}

func (r *roll) run(ctx context.Context) (*report.Report, error) {
	todo := collectNames(cluster.Filter(r.planned.Nodes, func(n report.Node) bool {
		return n.Result == report.Drainable
	}))
	if len(todo) == 0 {
		r.session.tidyTaints(ctx, nil, r.planned)
		result := r.report()
		return result, incomplete(r.outcome(ctx, result))
	}
	r.session.tidyTaints(ctx, r.names, r.planned)
	err := r.session.prepare(ctx, func(ctx context.Context) (err error) {
		r.lease, err = r.session.live.AnnounceRoll(ctx, r.user, r.names)
		return err
	})
	if err != nil {
		return nil, err
	}
	defer r.lease.Release(ctx)
	if _, err := r.session.refuseOtherRolls(ctx, r.names, r.lease); err != nil {
		return nil, err
	}
	r.log.Planned(report.EventRollPlanned, r.planned, "rolling "+text.Count(len(todo), "node")+": "+text.Some(todo))
	r.mu.Lock()
	for _, o := range r.schedule.Out() {
		r.start(ctx, o.Node)
	}
	r.mu.Unlock()
	if err := r.loop(ctx, reconcile.NoLimit, r.step, r.nodeTask); err != nil && !reconcile.GaveUp(err) {
		r.mu.Lock()
		r.stop()
		r.mu.Unlock()
	}
	leftTainted := r.taints.remove(ctx, r.names)
	r.running.Wait()
	r.outlook.stop()
	result := r.report()
	for _, left := range leftTainted {
		n := &result.Nodes[max(slices.Index(collectNames(result.Nodes), left.Name), 0)]
		n.Unrestored = append(n.Unrestored, left)
	}
	return result, incomplete(r.outcome(ctx, result))
}

func collectNames(nodes []report.Node) (names []string) {
	for _, n := range nodes {
		names = append(names, n.Name)
	}
	return names
}

// step takes the nodes that may go, and holds the roll for as long as any is out.
func (r *roll) step(ctx context.Context, s *cluster.Snapshot) error {
	locked := r.lease.Check()
	if locked == nil {
		r.taints.apply(ctx, s, r.names, r.wantsTaint)
	}
	if r.choiceDue() && time.Since(r.read) > staleAfter {
		if err := r.session.live.ReadUnwatched(ctx); err != nil {
			klog.FromContext(ctx).V(1).Info("Could not list the kinds that are not watched", "err", err)
		}
		r.read = time.Now()
		s = r.client.Snapshot()
	}
	due := r.choiceDue()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.schedule.Advance(r.elapsed())
	switch {
	case locked != nil && !errors.Is(locked, kube.ErrLockStale) && !r.stopped:
		r.lockLost = locked
		r.stop()
	case locked == nil && due && !r.stopped:
		r.choose(ctx, s)
	}
	r.Waits = r.waits(locked)
	r.showProgress(ctx, s)
	return nil
}

func (r *roll) choiceDue() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return !time.Now().Before(r.chooseAt) && len(r.schedule.Pending()) > 0 && len(r.schedule.Out()) < r.schedule.Width
}

// wantsTaint says whether a node should have the pending taint. That of one which is being drained is the
// drain's business.
func (r *roll) wantsTaint(node string) (wanted, decided bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	draining := slices.ContainsFunc(r.schedule.Out(), func(o schedule.Outage) bool { return o.Node == node && !o.Drained })
	// A node that has failed may be in service, and must not be the scheduler's favourite.
	unwelcome := slices.Contains(r.schedule.Pending(), node) || slices.Contains(r.schedule.Failed(), node)
	return r.underway && !r.stopped && len(r.names) > 1 && unwelcome, !draining
}

func (r *roll) choose(ctx context.Context, s *cluster.Snapshot) {
	began := time.Now()
	choice := r.schedule.Take(s)
	// A choice that keeps coming to nothing must not take a whole core.
	const restFactor, leastRest = 10, 250 * time.Millisecond
	r.refused = choice.Refused
	r.chooseAt = time.Now().Add(max(restFactor*time.Since(began), leastRest))
	for _, n := range choice.Taken {
		r.start(ctx, n.Name)
	}
}

// waits says why the roll goes on, and why it is no wider.
func (r *roll) waits(locked error) (waits []reconcile.Wait) {
	out := r.schedule.Out()
	for _, o := range out {
		waits = append(waits,
			reconcile.WaitFor(reconcile.NodeRef(o.Node), reconcile.Queued, report.ReasonQueued, "it is out"))
	}
	switch {
	case r.stopped || len(r.schedule.Pending()) == 0 || len(out) >= r.schedule.Width:
	case locked != nil:
		waits = append(waits,
			reconcile.WaitFor(reconcile.NodeRef(r.schedule.Pending()[0]), reconcile.Waiting, report.ReasonLocked,
				"%v; starting nothing until it can", locked))
	case len(r.refused) == 0 && len(out) == 0:
		waits = append(waits, notBegun(reconcile.NodeRef(r.schedule.Pending()[0])))
	case len(out) == 0:
		// The loop gives up on that only once it has stood for a moment, and so on a choice that has been made again.
		waits = append(waits, reconcile.WaitBecause(r.refused[0].Object, reconcile.Failed, r.refused[0].Why).Quiet())
	case len(r.refused) > 0:
		wait := reconcile.WaitBecause(r.refused[0].Object, reconcile.Waiting, r.refused[0].Why)
		wait.Routine = wait.Reason == report.ReasonArriving || r.refused[0].Late()
		waits = append(waits, wait)
	}
	return waits
}

func (r *roll) showProgress(ctx context.Context, s *cluster.Snapshot) {
	progress := &report.RollProgress{Failed: r.schedule.Failed(), End: r.outlook.end(ctx, s, r.schedule)}
	r.migrator.Sources = 0
	for _, o := range r.schedule.Out() {
		progress.Out = append(progress.Out, o.Node)
		if !o.Drained {
			r.migrator.Sources++
		}
	}
	r.progress, r.log = report.Progress{Stage: "Rolling", Roll: progress}, r.log.Counting(r.count())
	if r.stopped {
		r.progress.Stage = "Stopping"
	}
}

func (r *roll) count() report.Count {
	return report.Count{Done: len(r.schedule.Finished()), Total: len(r.names)}
}

// start begins the turn of a node that the schedule has out.
func (r *roll) start(ctx context.Context, name string) {
	r.begun++
	number := len(r.schedule.Finished()) + len(r.schedule.Failed()) + 1 +
		slices.IndexFunc(r.schedule.Out(), func(o schedule.Outage) bool { return o.Node == name })
	n := r.newTurn(name, number)
	// Until its command begins, a turn can be called off.
	beforeCommand, callOff := context.WithCancelCause(ctx)
	n.callOff, r.turns = callOff, append(r.turns, n)
	r.running.Go(func() {
		defer callOff(nil)
		r.end(ctx, n, n.run(ctx, beforeCommand))
		r.steps.Wake()
	})
}

// end takes the outcome of a turn.
func (r *roll) end(ctx context.Context, n *nodeRoll, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.chooseAt = time.Time{}
	r.refused = nil
	r.outlook.expire()
	again := errors.Is(err, errNotNow) || errors.Is(err, errNowBlocked) && !slices.Contains(r.putBack, n.name)
	switch {
	case err == nil:
		r.schedule.Finish(n.name, n.rebootTime)
		n.result.Result = report.Restored
		n.log.Say(report.EventDone, n.ref(), "finished")
		return
	case again, errors.Is(err, errCalledOff) && !n.touched:
		if errors.Is(err, errNowBlocked) {
			r.putBack = append(r.putBack, n.name)
		}
		r.schedule.PutBack(n.name)
		r.turns = slices.DeleteFunc(r.turns, func(other *nodeRoll) bool { return other == n })
		return
	case errors.Is(err, errCalledOff), !n.touched && n.fatal(err):
		r.schedule.PutBack(n.name)
	default:
		r.schedule.Fail(n.name)
	}
	n.result.Result = report.Incomplete
	if !errors.Is(err, errCalledOff) {
		r.fail(ctx, n, err)
	}
}

// fail counts a turn's failure, and stops the roll if it is one too many. A later call only updates the error.
func (r *roll) fail(ctx context.Context, n *nodeRoll, err error) {
	news := n.failure == nil
	n.failure = err
	if news {
		r.failed = append(r.failed, n)
	}
	if len(r.failed) > r.choice.MaxFailures || n.fatal(err) || ctx.Err() != nil {
		r.stop()
	}
	if news && ctx.Err() == nil && (!r.stopped || len(r.schedule.Out()) > 0) {
		n.log.Say(report.EventWarning, n.ref(), "failed: %v", err)
	}
}

// stop lets no further command begin. The nodes whose command has begun are seen through, and so is the
// restore of one that has failed.
func (r *roll) stop() {
	r.stopped = true
	for _, n := range r.turns {
		if n.failure == nil {
			n.callOff(errCalledOff)
		}
	}
}
