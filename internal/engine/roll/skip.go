package roll

import (
	"errors"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// An administrator skips a node by annotating it. The schedule sees that on a node that is still to come. This file
// is for one that the roll has taken already.

var errSkipped = errors.New("it has been annotated to be skipped")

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

// addSkippedWork puts into the node's report what its drain had done when it was skipped, if it is now taken again.
func (n *nodeRoll) addSkippedWork() {
	if n.whenSkipped == nil {
		return
	}
	work := earlierWork{History: workDone(n.whenSkipped.result), accountedFor: sets.New[report.Object]()}
	for _, vm := range work.VMs {
		if vm.Ahead {
			work.accountedFor.Insert(vm.Ref()) // Each drain of the node is handed those.
		}
	}
	n.result = work.before(n.result, work.Start)
}
