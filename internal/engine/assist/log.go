package assist

import (
	"context"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// problemKey tells one problem from another, however it is worded.
type problemKey struct {
	object report.Object
	reason report.Reason
}

func keyOf(f report.Finding) problemKey { return problemKey{object: f.Object, reason: f.Reason} }

// logOutcome says how a job has ended, and warns of each of its problems that is new.
func (n *assistedNode) logOutcome(ctx context.Context, s *cluster.Snapshot, j *job) {
	var node report.Node
	if j.report != nil {
		node = j.report.Nodes[0]
	}
	n.logSuccess(node)
	problems := problemsOf(node, j.err, n.lastBlockers)
	if j.err != nil && len(problems) == 0 {
		why := report.Why{Reason: report.ReasonAPIError, Message: j.err.Error()}
		problems = []report.Finding{{Object: n.Ref(), Why: why}}
	}
	n.lastBlockers = sets.New[problemKey]()
	for _, blocker := range node.AllBlockers() {
		n.lastBlockers.Insert(keyOf(blocker))
	}
	for _, problem := range problems {
		if !n.reported.Has(keyOf(problem)) {
			n.reported.Insert(keyOf(problem))
			n.warnOf(ctx, s, problem)
		}
	}
}

func (n *assistedNode) logSuccess(node report.Node) {
	switch node.Result {
	case report.Drained:
		n.Log.Say(report.EventDone, n.Ref(), "drained; the rest is up to the other tool")
	case report.Restored:
		for _, warning := range node.Warnings {
			n.Log.Say(report.EventWarning, n.Ref(), "%s", warning)
		}
		n.Log.Say(report.EventDone, n.Ref(), "restored")
	}
}

// problemsOf returns what held a job up. A blocker counts only if the job before had it too, since the updater's own
// evictions lift many a blocker within a moment.
func problemsOf(node report.Node, err error, lastBlockers sets.Set[problemKey]) []report.Finding {
	var problems []report.Finding
	if node.Result == report.Blocked {
		problems = cluster.Filter(node.AllBlockers(), func(f report.Finding) bool { return lastBlockers.Has(keyOf(f)) })
	}
	problems = append(problems, node.Unrestored...)
	if err == nil {
		return problems
	}
	unfinished := cluster.Filter(node.Remaining, func(f report.Finding) bool { return f.Reason != report.ReasonQueued })
	return append(problems, unfinished...)
}

// warnOf puts a problem and its remedies, on one line, into the log and into an Event on the node.
func (n *assistedNode) warnOf(ctx context.Context, s *cluster.Snapshot, problem report.Finding) {
	// A flag is offered for a drain of this node by hand, which assist waits for.
	byHand := n.assistant.invocation
	if len(byHand.Args) > 0 {
		byHand.Args = slices.Concat([]string{n.Name}, byHand.Planning)
	}
	message := problem.Message + " [" + string(problem.Reason) + "]"
	for line := range strings.Lines(byHand.Text(problem.Remedies)) {
		message += " > " + line
	}
	message = strings.ReplaceAll(message, "\n", "")
	n.Log.Say(report.EventWarning, problem.Object, "it holds up %s: %s", n.Name, message)
	if node := s.Node(n.Name); node != nil {
		subject := problem.Kind + " " + problem.Object.String()
		_ = n.Client.RecordWarning(ctx, node, "DrainBlocked", subject+": "+message) // The log has it too.
	}
}
