package roll

import (
	"context"
	"errors"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// An administrator skips a node by annotating it. The schedule sees that on a node that is still to come. This file
// is for one that the roll has taken already.

var errSkipped = errors.New("the node has been annotated to be skipped")

// skipAnnotatedNodes calls off each node that has been annotated since it was taken. That has no effect on one whose
// command has begun. Hold the mutex.
func (r *roll) skipAnnotatedNodes(s *cluster.Snapshot) {
	for _, n := range r.nodes {
		node := s.Node(n.Name)
		if node == nil || n.failure != nil {
			continue
		}
		if why := plan.AnnotationBlocker(node); why != nil {
			n.skipped = *why
			n.callOff(errSkipped)
		}
	}
}

// putBackSkipped restores a node that was annotated during its drain, unless it was out before the roll took it.
func (n *nodeRoll) putBackSkipped(ctx context.Context, wasInService bool) error {
	n.result.Remaining = nil
	if !wasInService {
		return errSkipped
	}
	n.Log.Say(report.EventStep, n.Ref(), "it has been annotated to be skipped; putting it back in service")
	saveErr := n.saveRecord(ctx)
	restoreErr := n.restore(ctx)
	if err := errors.Join(saveErr, restoreErr); err != nil {
		return err
	}
	return errSkipped
}

// endSkipped returns a skipped node to those that are still to come, among which it is blocked. If its drain had
// begun, the report keeps what that did. Hold the mutex.
func (r *roll) endSkipped(n *nodeRoll) {
	if !n.touched {
		r.requeue(n)
		return
	}
	r.schedule.Requeue(n.Name)
	n.budgets.Clear()
	n.result.Result = report.Blocked
	n.result.Blockers = []report.Finding{{Object: n.Ref(), Why: n.skipped}}
}
