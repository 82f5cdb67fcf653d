package schedule

import (
	"fmt"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// Refusal is why a node is not taken out now.
type Refusal struct {
	report.Finding
	// Plan is set if the node is blocked, even with no other node out.
	Plan *plan.Node
	// lacksRoom is set if it has to wait for the room of the nodes that are out.
	lacksRoom bool
}

func refuse(node string, reason report.Reason, format string, args ...any) *Refusal {
	return &Refusal{Finding: nodeFinding(node, reason, fmt.Sprintf(format, args...))}
}

func nodeFinding(node string, reason report.Reason, message string) report.Finding {
	return report.Finding{
		Object: report.Object{Kind: report.KindNode, Name: node},
		Why:    report.Why{Reason: reason, Message: message},
	}
}

// AfterLateNode returns the refusal of a node that has to follow one which would not be back in time.
func AfterLateNode(node string) Refusal {
	return *refuse(node, report.ReasonDeadline, "it comes after a node that does not fit the window")
}

// Late reports whether the node would not be back in time.
func (r Refusal) Late() bool { return r.Reason == report.ReasonDeadline }

// isBlocked reports whether the node could not go even with no other node out.
func (r Refusal) isBlocked() bool { return r.Plan != nil }

// Report returns the part of a report about a node that is left out.
func (r Refusal) Report(s *cluster.Snapshot) report.Node {
	if r.isBlocked() {
		n := r.Plan.Report()
		n.Timeline = nil
		return n
	}
	n := plan.NewNodeReport(r.Name, report.Incomplete)
	n.Remaining = []report.Finding{r.Finding}
	n.InMaintenance = inMaintenance(s, r.Name)
	return n
}

// describeBlocker words one of a node's blockers for a sentence about that node.
func describeBlocker(f report.Finding, node string) string {
	if f.Kind == report.KindNode && f.Name == node {
		return f.Message
	}
	return f.String()
}
