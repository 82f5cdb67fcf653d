package roll

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/internal/kube"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// The ways in which a node's maintenance ends early. The methods of this file need the roll's mutex held.
var (
	errDeleted    = errors.New("the node has been deleted")
	errNotNow     = errors.New("it may no longer go")
	errNowBlocked = errors.New("the cluster has changed, and its drain is now blocked")
	errCalledOff  = errors.New("the roll is stopping")
	errPrecheck   = errors.New("the precheck has not passed")
)

// endNode tells the schedule how a node's maintenance has ended, and has the next choice made at once.
func (r *roll) endNode(ctx context.Context, n *nodeRoll, err error) {
	r.nextChoiceAt = time.Time{}
	r.refused = nil
	r.forecast.expire()
	calledOff := errors.Is(err, errCalledOff)
	switch {
	case err == nil:
		r.schedule.Finish(n.Name, n.rebootTime)
		n.result.Result = report.Restored
		n.Log.Say(report.EventDone, n.Ref(), "finished")
	case errors.Is(err, errSkipped) && ctx.Err() == nil:
		r.endSkipped(n)
	case errors.Is(err, errNotNow), calledOff && !n.touched:
		r.requeue(n)
	case errors.Is(err, errNowBlocked) && !r.blockedOnce.Has(n.Name):
		r.blockedOnce.Insert(n.Name)
		r.requeue(n)
	case calledOff:
		r.schedule.Requeue(n.Name)
		n.result.Result = report.Incomplete
	default:
		if !n.touched && n.stopsRoll(err) {
			r.schedule.Requeue(n.Name) // It is still in service.
		} else {
			r.schedule.Fail(n.Name)
		}
		n.result.Result = report.Incomplete
		r.noteFailure(ctx, n, err)
	}
}

// requeue returns a node on which nothing was done to those that are still to be taken.
func (r *roll) requeue(n *nodeRoll) {
	r.schedule.Requeue(n.Name)
	r.nodes = slices.DeleteFunc(r.nodes, func(other *nodeRoll) bool { return other == n })
	if n.whenSkipped != nil {
		r.nodes = append(r.nodes, n.whenSkipped)
	}
}

// noteFailure counts a node's failure, and stops the roll if it is one too many or of a kind that always does.
// A second call for the same node updates its error.
func (r *roll) noteFailure(ctx context.Context, n *nodeRoll, err error) {
	first := n.failure == nil
	n.failure = err
	if first {
		r.failed = append(r.failed, n)
	}
	cancelled := ctx.Err() != nil
	if cancelled || len(r.failed) > r.options.MaxFailures || n.stopsRoll(err) {
		r.stop()
	}
	// A roll that ends now names the failure in its own error.
	goesOn := !r.stopped || len(r.schedule.Out()) > 0
	if first && goesOn && !cancelled {
		n.Log.Say(report.EventWarning, n.Ref(), "failed: %v", err)
	}
}

// stopsRoll reports whether a node's failure ends the roll, however many failures are allowed.
func (n *nodeRoll) stopsRoll(err error) bool {
	guestRunsTwice := run.HasReason(n.result.Remaining, report.ReasonSecondLauncher)
	lostAccess := errors.Is(err, kube.ErrLockLost) || errors.Is(err, kube.ErrUnauthorized)
	return guestRunsTwice || lostAccess || errors.Is(err, errPrecheck)
}

// stop lets no further command begin. The nodes whose command has begun are seen through, and so is the restore of
// one that has failed.
func (r *roll) stop() {
	r.stopped = true
	for _, n := range r.nodes {
		if n.failure == nil {
			n.callOff(errCalledOff)
		}
	}
}
