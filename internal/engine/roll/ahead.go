package roll

import (
	"context"
	"math"
	"slices"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/ahead"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/schedule"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// earlyCheckInterval is the pause between two runs of the precheck for a node that is still in line.
const earlyCheckInterval = 5 * time.Second

// line decides which nodes' VMs the roll's Mover may move ahead.
type line struct {
	roll  *roll
	mover *ahead.Mover
	// Only the Mover's steps use these. nextPlanAt is when to plan again while no VM is on its way.
	nextPlanAt time.Time
	backoff    *reconcile.Backoff

	// The roll's mutex guards these. prechecks has those of the nodes that are in line, and err is why the Mover has
	// given up.
	prechecks map[string]*earlyPrecheck
	err       error
}

// earlyPrecheck is the user's precheck, repeated for a node that is in line until it passes.
type earlyPrecheck struct {
	passed bool
	cancel context.CancelFunc
}

func newLine(r *roll) *line {
	// Its step comes after those of the nodes, and before the roll's own.
	session := r.Fork(r.Session.Log, math.MaxInt-1)
	return &line{
		roll:      r,
		mover:     ahead.NewMover(session, r.migrator),
		backoff:   reconcile.NewBackoff(),
		prechecks: map[string]*earlyPrecheck{},
	}
}

// start moves VMs ahead in the background, until the function that it returns is called. If a guest comes to harm,
// it stops the roll.
func (l *line) start(ctx context.Context) (end func()) {
	r := l.roll
	rollOver := make(chan struct{})
	r.running.Go(func() {
		err := l.mover.Run(ctx, rollOver, l.next)
		r.locked(func() {
			l.dropPrechecks(nil)
			if err != nil {
				l.err = err
				r.stop()
			}
		})
		r.Loop.Wake()
	})
	return func() { close(rollOver) }
}

// next returns what may move ahead now: the VMs of the nodes in line whose precheck has passed. It notes their homes
// first.
func (l *line) next(ctx context.Context, s *cluster.Snapshot) []schedule.Ahead {
	const pauseFactor = 10
	began := time.Now()
	resting := began.Before(l.nextPlanAt) && len(l.mover.Busy()) == 0
	if resting || l.roll.lease.Check() != nil {
		return nil
	}
	var planned []schedule.Ahead
	l.roll.locked(func() { planned = l.plan(ctx, s) })
	// A roll waits for reboots most of the time, and must not take a whole core for that.
	l.nextPlanAt = time.Now().Add(pauseFactor * time.Since(began))

	var ready []schedule.Ahead
	for _, next := range planned {
		if l.noteHomes(ctx, next.Node) {
			ready = append(ready, next)
		}
	}
	return ready
}

// noteHomes tries to note where a node's VMs are at home, and reports whether that is done.
func (l *line) noteHomes(ctx context.Context, node string) bool {
	failure, ok := l.backoff.Try(reconcile.NodeRef(node), "noting its VMs", func() error {
		return l.roll.noteHomes(ctx, node)
	})
	if !ok {
		klog.FromContext(ctx).V(1).Info("Moving no VM ahead for now", "node", node, "cause", failure.Message)
	}
	return ok
}

// plan asks the schedule for the line, and keeps a precheck going for each node in it. It returns those whose precheck
// has passed. Hold the mutex.
func (l *line) plan(ctx context.Context, s *cluster.Snapshot) []schedule.Ahead {
	r := l.roll
	if r.stopped {
		l.dropPrechecks(nil)
		return nil
	}
	// A node that has just been taken gets the idle slots first. While its precheck fails, nothing else should move.
	if r.anyNodeStarting() {
		return nil
	}
	planned := r.schedule.PlanAhead(s)
	if r.options.Precheck == nil {
		return planned
	}
	l.dropPrechecks(planned)
	for _, next := range planned {
		if l.prechecks[next.Node] == nil {
			l.startPrecheck(ctx, next.Node)
		}
	}
	return cluster.Filter(planned, func(next schedule.Ahead) bool { return l.prechecks[next.Node].passed })
}

// startPrecheck repeats the precheck for a node in the background, until it passes or is dropped. Hold the mutex.
func (l *line) startPrecheck(ctx context.Context, node string) {
	r := l.roll
	ctx, cancel := context.WithCancel(ctx)
	precheck := &earlyPrecheck{cancel: cancel}
	l.prechecks[node] = precheck
	log := r.Session.Log.For(node)
	var firstFailure sync.Once
	logWait := func(failure error) {
		if ctx.Err() != nil {
			return
		}
		firstFailure.Do(func() {
			log.Say(report.EventWaiting, reconcile.NodeRef(node),
				"its VMs do not move ahead until the precheck passes: %v", failure)
		})
	}
	r.running.Go(func() {
		err := repeatCheck(ctx, node, r.options.Precheck, earlyCheckInterval, logWait)
		if err == nil {
			r.locked(func() { precheck.passed = true })
		}
	})
}

// dropPrechecks ends and forgets the prechecks of the nodes that are not in line. Hold the mutex.
func (l *line) dropPrechecks(inLine []schedule.Ahead) {
	for node := range l.prechecks {
		if !slices.ContainsFunc(inLine, func(next schedule.Ahead) bool { return next.Node == node }) {
			l.dropPrecheck(node)
		}
	}
}

// dropPrecheck ends and forgets a node's precheck, if it has one. Hold the mutex.
func (l *line) dropPrecheck(node string) {
	if precheck := l.prechecks[node]; precheck != nil {
		precheck.cancel()
		delete(l.prechecks, node)
	}
}

// anyNodeStarting reports whether a node has been taken, and its drain has yet to ask for slots. Hold the mutex.
func (r *roll) anyNodeStarting() bool {
	return slices.ContainsFunc(r.schedule.Out(), func(out schedule.Outage) bool {
		return !out.Drained && !out.InMaintenance
	})
}
