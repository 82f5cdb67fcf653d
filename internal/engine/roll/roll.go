package roll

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
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/internal/kube"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/schedule"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// maxUnwatchedAge is how old the kinds of object that no watch follows may be when a node is taken.
const maxUnwatchedAge = 5 * time.Minute

// roll starts the maintenance of each node that its schedule takes. In each round of the loop, its own step comes
// after those of the nodes.
type roll struct {
	*run.NodeTask
	options  Options
	rules    schedule.Rules
	names    []string
	planned  *report.Report
	migrator *migration.Migrator
	lease    run.RollLease
	taints   *pendingTaints
	forecast *endForecast
	// thisRun marks the lists in which the roll notes the VMs' homes.
	thisRun undo.RollRun
	earlier earlierRuns
	line    *line
	// running counts the nodes' goroutines.
	running sync.WaitGroup
	// unwatchedReadAt is when the kinds that no watch follows were last listed.
	unwatchedReadAt time.Time

	// mu guards the fields below, which the nodes' goroutines share.
	mu       sync.Mutex
	schedule *schedule.Roll
	// nodes are in the order in which they were taken, without those that were put back untouched.
	nodes []*nodeRoll
	// started counts the goroutines that have been started, and so ranks their steps.
	started int
	// refused say why the last choice took no more nodes, and nextChoiceAt is when the next is due.
	refused      []schedule.Refusal
	nextChoiceAt time.Time
	// blockedOnce are the nodes that have been put back once, since their drain was blocked by then.
	blockedOnce sets.Set[string]
	// failed are the nodes that have failed. One may still be being restored.
	failed []*nodeRoll
	// leaseErr is set if the roll has lost its own lease.
	leaseErr error
	// stopCause is set if the roll has been asked to stop.
	stopCause error
	// everHealthy are the budgets that were healthy when any node was taken.
	everHealthy sets.Set[string]
	// underway is set once a node has passed its precheck, and stopped once no further command may begin.
	underway, stopped bool
}

func newRoll(s *run.Session, names []string, options Options, planned run.Planned[rollPlan]) *roll {
	task := s.NewTask("")
	task.Task = reconcile.Task{Rank: math.MaxInt} // The timeout is for each node, and not for the roll.
	thisRun := newRollRun(planned.Snapshot, options.ID)
	r := &roll{
		NodeTask:        task,
		options:         options,
		rules:           planned.Plan.schedule.Rules,
		names:           names,
		planned:         planned.Report,
		migrator:        migration.NewMigrator(s.Client, s.Options, s.Log),
		taints:          newPendingTaints(s),
		forecast:        newEndForecast(planned.Report.Estimate),
		thisRun:         thisRun,
		earlier:         readEarlierRuns(planned.Snapshot, thisRun),
		unwatchedReadAt: s.StartedAt,
		schedule:        planned.Plan.schedule,
		blockedOnce:     sets.New[string](),
		everHealthy:     sets.New[string](),
	}
	r.line = newLine(r)
	return r
}

// run announces the roll to other rolls, takes its nodes through maintenance, and reports.
func (r *roll) run(ctx context.Context) (*report.Report, error) {
	todo := namesOf(cluster.Filter(r.planned.Nodes, func(n report.Node) bool { return n.Result == report.Drainable }))
	if len(todo)+len(r.planned.BringBack) == 0 {
		removeStaleTaintsOrWarn(ctx, r.Session, nil, r.planned)
		return r.conclude(ctx, nil)
	}
	removeStaleTaintsOrWarn(ctx, r.Session, r.names, r.planned)
	err := r.WithinTimeout(ctx, func(ctx context.Context) error {
		var err error
		r.lease, err = r.Client.AnnounceRoll(ctx, r.User, r.options.ID, r.names)
		return err
	})
	if err != nil {
		return nil, err
	}
	defer r.lease.Release(ctx)
	// Of two rolls that announce themselves at once, at least one now sees the other.
	if _, err := refuseOtherRolls(ctx, r.Session, r.names, r.lease); err != nil {
		return nil, err
	}
	summary := "bringing VMs back"
	if len(todo) > 0 {
		summary = "rolling " + text.Count(len(todo), "node") + ": " + text.ShortList(todo)
	}
	r.Log.Planned(report.EventRollPlanned, r.planned, summary)
	r.resumeNodes(ctx)
	endHeeding := r.heedStopRequests(ctx, r.stopOnRequest)
	endMovesAhead := r.line.start(ctx)
	err = r.Repeat(ctx, reconcile.NoLimit, r.step, r.NodeTask)
	endMovesAhead()
	if err != nil && !reconcile.GaveUp(err) {
		r.locked(r.stop)
	}
	stillTainted := r.taints.remove(ctx, r.names)
	r.running.Wait()
	endHeeding()
	r.forecast.stop()
	return r.conclude(ctx, stillTainted)
}

// locked runs work under the roll's mutex, with the schedule's clock brought up to date.
func (r *roll) locked(work func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.schedule.SetElapsed(time.Since(r.StartedAt))
	work()
}

// resumeNodes carries on with the nodes that an earlier run of this roll has left past their command.
func (r *roll) resumeNodes(ctx context.Context) {
	r.locked(func() {
		for _, out := range r.schedule.Out() {
			r.startNode(ctx, out.Node)
		}
	})
}

// step keeps the soft taints current, takes the nodes that may go now, and waits for as long as any node is out.
func (r *roll) step(ctx context.Context, s *cluster.Snapshot) error {
	leaseErr := r.lease.Check()
	if leaseErr == nil {
		r.taints.apply(ctx, s, r.names, r.wantedTaint)
	}
	if r.choiceDue() && time.Since(r.unwatchedReadAt) > maxUnwatchedAge {
		r.readUnwatched(ctx)
		s = r.Snapshot()
	}
	choiceDue := r.choiceDue()
	movingAhead := r.line.mover.Busy()
	guestLost := r.line.mover.HasLostGuest()
	leaseLost := leaseErr != nil && !errors.Is(leaseErr, kube.ErrLockStale)
	r.locked(func() {
		if leaseLost && !r.stopped {
			r.leaseErr = leaseErr
			r.stop()
		}
		r.skipAnnotatedNodes(s)
		if guestLost {
			r.stop() // The Mover says why once it has started the guest again.
		}
		mayTake := leaseErr == nil && !r.stopped
		if mayTake && choiceDue {
			r.takeNodes(ctx, s)
		}
		r.Waits = r.waits(leaseErr)
		r.migrator.Sources = r.countDraining()
		r.updateProgress(ctx, s, movingAhead)
	})
	return nil
}

// readUnwatched lists the kinds that no watch follows. If that fails, the roll goes on with what it has.
func (r *roll) readUnwatched(ctx context.Context) {
	if err := r.Client.ReadUnwatched(ctx); err != nil {
		klog.FromContext(ctx).V(1).Info("Could not list the kinds that are not watched", "err", err)
	}
	r.unwatchedReadAt = time.Now()
}

// choiceDue reports whether it is time to ask the schedule for more nodes.
func (r *roll) choiceDue() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.couldWiden() && !time.Now().Before(r.nextChoiceAt)
}

// couldWiden reports whether a node is still to be taken, and the width has room for it. Hold the mutex.
func (r *roll) couldWiden() bool {
	return len(r.schedule.Pending()) > 0 && len(r.schedule.Out()) < r.rules.Width
}

// wantedTaint says whether a node should have the soft taint, which keeps VMs off the nodes that are still to come.
func (r *roll) wantedTaint(node string) taintState {
	r.mu.Lock()
	defer r.mu.Unlock()
	if slices.ContainsFunc(r.schedule.Out(), func(out schedule.Outage) bool {
		return out.Node == node && !out.Drained
	}) {
		return taintAsItIs // The node's drain takes it off when it cordons.
	}
	// A node that has failed, or is failing its gate, may be in service, and must not be the scheduler's favourite.
	inDoubt := slices.Contains(r.schedule.Failed(), node) || r.isFailingGate(node)
	toAvoid := slices.Contains(r.schedule.Pending(), node) || inDoubt
	rolling := r.underway && !r.stopped && len(r.names) > 1
	if rolling && toAvoid {
		return taintPresent
	}
	return taintAbsent
}

// takeNodes starts the maintenance of as many more nodes as the schedule allows. Hold the mutex.
func (r *roll) takeNodes(ctx context.Context, s *cluster.Snapshot) {
	const (
		pauseFactor = 10
		minPause    = 250 * time.Millisecond
	)
	began := time.Now()
	choice := r.schedule.TakeOutNext(s)
	r.refused = choice.Refused
	// A choice that keeps coming to nothing must not take a whole core.
	r.nextChoiceAt = time.Now().Add(max(pauseFactor*time.Since(began), minPause))
	for _, n := range choice.TakenOut {
		r.startNode(ctx, n.Name)
	}
}

// startNode begins the maintenance of a node that the schedule has out, in a goroutine of its own. Hold the mutex.
func (r *roll) startNode(ctx context.Context, name string) {
	r.line.dropPrecheck(name) // It has to pass again before the cordon.
	r.started++
	n := r.newNode(name)
	beforeCommand, callOff := context.WithCancelCause(ctx)
	n.callOff = callOff
	// A node that was skipped midway may be taken again, once its annotation has been removed.
	if i := slices.IndexFunc(r.nodes, func(skipped *nodeRoll) bool { return skipped.Name == name }); i >= 0 {
		n.whenSkipped = r.nodes[i]
		r.nodes = slices.Delete(r.nodes, i, i+1)
	}
	r.nodes = append(r.nodes, n)
	r.running.Go(func() {
		defer callOff(nil)
		err := n.run(ctx, beforeCommand)
		r.locked(func() { r.endNode(ctx, n, err) })
		r.Loop.Wake()
	})
}
