package roll

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/nodestatus"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// A roll that has stopped stays in the status until it is run again, or given up. To give it up is to restore the
// nodes at which it stands. Its records stay, so that a later run with its ID still skips the finished nodes.

// PlanGiveUp adds to the report of a restore what GiveUp would do, and changes nothing.
func PlanGiveUp(s *cluster.Snapshot, restored *report.Report) {
	standing := nodestatus.RollsStandingAt(s)
	for i := range restored.Nodes {
		n := &restored.Nodes[i]
		if id := standing[n.Name]; id != "" && n.Result != report.LeftOut {
			n.Undone = append(n.Undone, givenUp(n.Name, id))
		}
	}
}

// GiveUp closes the roll record of each node that a restore has put back, if an unfinished roll stands there. It adds
// what it has done to the restore's report.
func GiveUp(ctx context.Context, s *run.Session, restored *report.Report) {
	standing := nodestatus.RollsStandingAt(s.Snapshot())
	editor := newNodeEditor(s, "closing its place in the roll")
	for i := range restored.Nodes {
		n := &restored.Nodes[i]
		id := standing[n.Name]
		if id == "" || n.Result != report.Restored {
			continue
		}
		closePlace := func(node *corev1.Node) { undo.ClosePlace(node, id) }
		failures := editor.finish(ctx, []string{n.Name}, annotationEdit(closePlace))
		if len(failures) > 0 {
			n.Warnings = append(n.Warnings, failures[0].Message)
		} else {
			n.Undone = append(n.Undone, givenUp(n.Name, id))
		}
	}
}

func givenUp(node, id string) report.Finding {
	why := report.Why{
		Reason:  report.ReasonOurChange,
		Message: fmt.Sprintf("no longer listed under roll %q, which the same --id still carries on", id),
	}
	return report.Finding{Object: reconcile.NodeRef(node), Why: why}
}
