package assist

import (
	"context"
	"errors"
	"time"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/assistplan"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// The pause between two jobs of a node. After a job that did work or failed, it doubles, up to the maximum.
const (
	minPause = 2 * time.Second
	maxPause = 5 * time.Minute
)

var errActionChanged = errors.New("the updater has taken the node, or has let go of it")

// job is one attempt to drain a node, to restore it, or to tidy up after a killed run. It runs in the background.
type job struct {
	action assistplan.Action
	// isFirst is set if no job has had this action since the node came to need it.
	isFirst bool
	// blockersLogged is set if the job before was blocked, and the user has been told by what.
	blockersLogged bool
	// hints says how the update stands now.
	hints  func() plan.UpdateHints
	cancel context.CancelCauseFunc
	done   chan struct{}

	// The rest may be read once done is closed. worked is set if the job has gone beyond a plan.
	worked bool
	report *report.Report
	err    error
}

// jobs spaces out the drains and restores of one node, of which one runs at a time.
type jobs struct {
	// action is what the node needed at the last step.
	action assistplan.Action
	// running is nil between two jobs.
	running *job
	// nextAt is the earliest time for the next job, and pause what was last waited after work.
	nextAt time.Time
	pause  time.Duration
	// lockedUntil is when to look again at a lock that has kept a job from beginning. Its expiry is no change.
	lockedUntil time.Time
	// leftUnrestored is set if the last job that did work was a drain, and could not undo a temporary change.
	leftUnrestored bool
}

// collect returns the running job if it has ended, and otherwise nil. It works out when the next may begin.
func (js *jobs) collect() *job {
	j := js.running
	if j == nil {
		return nil
	}
	select {
	case <-j.done:
	default:
		return nil
	}
	js.running = nil
	switch {
	case j.action != js.action:
		js.resetPause()
	case j.worked || j.err != nil:
		js.pause = min(max(2*js.pause, minPause), maxPause)
		js.nextAt = time.Now().Add(js.pause)
	default:
		js.nextAt = time.Now().Add(minPause)
	}
	if j.worked && j.report != nil {
		js.leftUnrestored = j.action == assistplan.Drain && len(j.report.Nodes[0].Unrestored) > 0
	}
	return j
}

// setAction notes what the node needs now. If that is new, a job for it may begin at once. A drain that is no
// longer needed is cancelled, and so is a restore once a drain is. A restore is otherwise left to finish, since its
// own last write is what ends the need for it.
func (js *jobs) setAction(action assistplan.Action) {
	if action != js.action {
		js.action = action
		js.resetPause()
	}
	if js.running == nil || js.running.action == action {
		return
	}
	if js.running.action == assistplan.Drain || action == assistplan.Drain {
		js.running.cancel(errActionChanged)
	}
}

func (js *jobs) resetPause() {
	js.nextAt = time.Time{}
	js.pause = 0
}

// needed reports whether the node's action takes a job.
func (js *jobs) needed() bool {
	return js.action != assistplan.Nothing && js.action != assistplan.Watch
}

// dueAt returns when it is next worth trying to begin a job.
func (js *jobs) dueAt() time.Time {
	if js.lockedUntil.After(js.nextAt) {
		return js.lockedUntil
	}
	return js.nextAt
}

// due reports whether the node needs a job, none is running, and the pause is over.
func (js *jobs) due() bool { return js.needed() && js.running == nil && !time.Now().Before(js.nextAt) }

// manageJob logs the job that has ended, cancels one that is no longer needed, and begins the next if it is due and
// no other run has the node.
func (n *assistedNode) manageJob(ctx context.Context, s *cluster.Snapshot, action assistplan.Action) {
	ended := n.jobs.collect()
	if ended != nil {
		n.logOutcome(ctx, s, ended)
	}
	n.jobs.setAction(action)
	if !n.jobs.due() {
		return
	}
	if holder, _ := s.LockHolder(n.Name); holder != "" {
		n.jobs.lockedUntil = time.Now().Add(minPause)
		return
	}
	ctx, cancel := context.WithCancelCause(ctx)
	j := &job{
		action:         action,
		isFirst:        n.jobs.nextAt.IsZero(),
		blockersLogged: len(n.lastBlockers) > 0 && n.reported.IsSuperset(n.lastBlockers),
		hints:          n.updateHints,
		cancel:         cancel,
		done:           make(chan struct{}),
	}
	n.jobs.running = j
	a := n.assistant
	name := n.Name
	a.background.Go(func() {
		defer a.Loop.Wake()
		defer close(j.done)
		defer cancel(nil)
		j.report, j.err = a.runJob(ctx, name, j)
		if ctx.Err() != nil {
			j.err = nil // To be cancelled is no failure.
		}
	})
}
