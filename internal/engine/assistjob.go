package engine

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/kube"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/assistplan"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

const (
	// lookAgain is the time between two plans of a node. After work that has failed it doubles, up to longestDelay.
	lookAgain    = 2 * time.Second
	longestDelay = 5 * time.Minute
	// unwatchedAge is how old the kinds that no watch follows may be for such a plan.
	unwatchedAge = 10 * time.Second
)

var errDutyChanged = errors.New("the other tool has cordoned or uncordoned the node")

// attempts are the drains and restores of one assisted node. One runs at a time, under the node's lock.
type attempts struct {
	duty assistplan.Action
	job  *job
	// next is the earliest time for another, and delay what was last waited after work.
	next  time.Time
	delay time.Duration
	// found are the blockers of the last, and told all that has been reported.
	found, told sets.Set[string]
	unrestored  bool
}

// job is one attempt. Its other fields may be read once done is closed.
type job struct {
	duty   assistplan.Action
	cancel context.CancelCauseFunc
	done   chan struct{}

	report *report.Report
	err    error
	// worked is set if it has gone beyond a plan.
	worked bool
}

// attempt begins a drain or a restore if one is due, and calls off one that no longer is.
func (n *assisted) attempt(ctx context.Context, s *cluster.Snapshot, duty assistplan.Action) {
	if ended := n.collect(); ended != nil {
		n.tell(ctx, s, ended)
	}
	if duty != n.duty {
		n.duty = duty
		n.next = time.Time{}
		n.delay = 0
	}
	if n.job != nil {
		// A restore ends its own duty, by dropping the record.
		if duty != n.job.duty && (n.job.duty == assistplan.Drain || duty == assistplan.Drain) {
			n.job.cancel(errDutyChanged)
		}
		return
	}
	if holder, _ := s.LockHolder(n.name); holder != "" || duty < assistplan.Drain || time.Now().Before(n.next) {
		return
	}
	ctx, cancel := context.WithCancelCause(ctx)
	j := &job{duty: duty, cancel: cancel, done: make(chan struct{})}
	first := n.next.IsZero()
	n.job = j
	n.assistant.jobs.Go(func() {
		defer close(j.done)
		defer cancel(nil)
		j.report, j.err = n.assistant.work(ctx, n.name, j, first)
		if ctx.Err() != nil {
			j.err = nil
		}
	})
}

// collect returns the job if it has ended, and works out when the next may begin.
func (n *attempts) collect() *job {
	j := n.job
	if j == nil {
		return nil
	}
	select {
	case <-j.done:
	default:
		return nil
	}
	n.job = nil
	n.next = time.Now().Add(lookAgain)
	if j.worked || j.err != nil {
		n.delay = min(max(2*n.delay, lookAgain), longestDelay)
		n.next = time.Now().Add(n.delay)
	}
	if j.duty != n.duty {
		n.next = time.Time{}
		n.delay = 0
	}
	if j.worked && j.report != nil {
		n.unrestored = len(j.report.Nodes[0].Unrestored) > 0 && j.duty == assistplan.Drain
	}
	return j
}

// work runs in the background. It takes the lock only once there is something to do, so that a person can step in.
func (a *assistant) work(ctx context.Context, name string, j *job, first bool) (*report.Report, error) {
	s := a.fork(a.log.Fork().For(name), 1)
	options := *a.options
	s.began = time.Now()
	s.origin = time.Now()
	s.answers = kube.NewAnswers()
	s.options = &options
	defer s.close(ctx)
	age := unwatchedAge
	if first {
		age = 0
	}
	names := []string{name}
	purpose := cluster.LockRestore
	if j.duty == assistplan.Drain {
		purpose = cluster.LockDrain
		if planned, due, err := a.look(ctx, s, name, age); !due {
			return planned, err
		}
	} else if err := a.readUnwatched(ctx, age); err != nil {
		return nil, err
	}
	if err := s.acquire(ctx, kube.LockRequest{Purpose: purpose, Note: "assisting"}, name); errors.Is(err,
		ErrIncomplete) {
		return nil, nil // Another run has it.
	} else if err != nil {
		return nil, err
	}
	// After an outage the watch may be far behind.
	if err := s.live.Refresh(ctx, cluster.KindNode, where("metadata.name", name)); err != nil ||
		a.choice.ActionFor(s.live.Snapshot(), name) != j.duty {
		return nil, err
	}
	j.worked = true
	s.beside = true
	if j.duty == assistplan.Restore {
		return s.restore(ctx, names, plan.RestoreOptions{})
	}
	if node := s.live.Snapshot().Node(name); options.Reason == "" && node != nil && a.choice.Updater(node) != "" {
		options.Reason = "beside " + a.choice.Updater(node)
	}
	return s.drain(ctx, s.newDrain(names))
}

// look reports whether a drain is due. If it is blocked instead, it returns the plan.
func (a *assistant) look(
	ctx context.Context, s *session, name string, age time.Duration,
) (blocked *report.Report, due bool, err error) {
	names := []string{name}
	snapshot := s.live.Snapshot()
	if undo.TemporaryChanges(snapshot, name).Any() {
		return nil, true, nil // A killed run has left them, and even a drain that is refused puts them back.
	}
	if err := requireNodes(snapshot, names); err != nil ||
		plan.New(snapshot, s.options, plan.Hints{}).Drain(name)[0].StaysDrained() {
		return nil, false, err
	}
	if err := a.readUnwatched(ctx, age); err != nil {
		return nil, false, err
	}
	snapshot, nodes, err := s.planDrain(ctx, names, func() plan.Hints { return plan.Hints{} })
	if err != nil {
		return nil, false, err
	}
	return plan.Report(snapshot, nodes), !nodes[0].Blocked(), nil
}

// tell reports how an attempt has ended, and each of its troubles once.
func (n *assisted) tell(ctx context.Context, s *cluster.Snapshot, j *job) {
	var troubles []report.Finding
	before := n.found
	n.found = sets.New[string]()
	if j.report != nil {
		node := j.report.Nodes[0]
		// The other tool's own evictions lift many a blocker within a moment.
		for _, blocker := range node.AllBlockers() {
			n.found.Insert(troubleKey(blocker))
			if node.Result == report.Blocked && before.Has(troubleKey(blocker)) {
				troubles = append(troubles, blocker)
			}
		}
		troubles = append(troubles, node.Unrestored...)
		if j.err != nil {
			troubles = append(troubles,
				cluster.Filter(node.Remaining, func(f report.Finding) bool {
					return f.Reason != report.ReasonQueued
				})...)
		}
		if node.Result == report.Drained {
			n.log.Say(report.EventDone, n.ref(), "drained; the rest is up to the other tool")
		}
		if node.Result == report.Restored {
			for _, warning := range node.Warnings {
				n.log.Say(report.EventWarning, n.ref(), "%s", warning)
			}
			n.log.Say(report.EventDone, n.ref(), "restored")
		}
	}
	if j.err != nil && len(troubles) == 0 {
		troubles = reconcile.Findings([]reconcile.Wait{
			reconcile.WaitFor(n.ref(), reconcile.Failed, report.ReasonAPIError, "%v", j.err),
		})
	}
	// A flag is offered for a drain of this node by hand, which assist waits for.
	byHand := n.assistant.invocation
	if len(byHand.Args) > 0 {
		byHand.Args = slices.Concat([]string{n.name}, byHand.Planning)
	}
	for _, f := range troubles {
		if !n.told.Has(troubleKey(f)) {
			n.told.Insert(troubleKey(f))
			message := strings.Join(slices.Concat([]string{f.Message + " [" + string(f.Reason) + "]"},
				slices.Collect(strings.Lines(byHand.Text(f.Remedies)))), " > ")
			message = strings.ReplaceAll(message, "\n", "")
			n.log.Say(report.EventWarning, f.Object, "it holds up %s: %s", n.name, message)
			if node := s.Node(n.name); node != nil {
				// The log has it too.
				_ = n.assistant.live.RecordWarning(ctx, node, "DrainBlocked", f.Kind+" "+f.Object.String()+": "+message)
			}
		}
	}
}

func troubleKey(f report.Finding) string {
	return f.Kind + " " + f.Object.String() + " " + string(f.Reason)
}
