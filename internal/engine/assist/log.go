package assist

import (
	"context"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/platform"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// problemKey tells one problem from another, however it is worded.
type problemKey struct {
	object report.Object
	reason report.Reason
}

func keyOf(f report.Finding) problemKey { return problemKey{object: f.Object, reason: f.Reason} }

// logProgress says when an updater takes the node, and when it lets go of it.
func (n *assistedNode) logProgress(update platform.Update) {
	had := n.update.Stage >= platform.Taking
	has := update.Stage >= platform.Taking
	switch {
	case has && !had:
		n.Log.Say(report.EventStep, n.Ref(), "%s is taking it", update.Updater)
	case had && !has:
		n.Log.Say(report.EventStep, n.Ref(), "%s has let go of it", n.update.Updater)
	}
	n.update = update
}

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
		n.Log.Say(report.EventDone, n.Ref(), "drained of its VMs; the rest is up to the updater")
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
	message := problem.Message + " [" + string(problem.Reason) + "]"
	for line := range strings.Lines(n.secondAssist(s).Text(problem.Remedies)) {
		message += " > " + line
	}
	if len(remedy.FirstFlags(problem.Remedies)) > 0 {
		message += " > leave this assist running, and stop that one once " + n.Name + " is back"
	}
	message = strings.ReplaceAll(message, "\n", "")
	n.Log.Say(report.EventWarning, problem.Object, "it holds up %s: %s", n.Name, message)
	if node := s.Node(n.Name); node != nil {
		subject := problem.Kind + " " + problem.Object.String()
		_ = n.Client.RecordWarning(ctx, node, "DrainBlocked", subject+": "+message) // The log has it too.
	}
}

// secondAssist returns the command line to which a remedy's flag is added: another assist, for this node alone. A
// drain by hand would take the cordon over from the updater, which would then not lift it. An assist never does, and
// waits for the updater's next try if it is begun between two.
func (n *assistedNode) secondAssist(s *cluster.Snapshot) remedy.Invocation {
	in := n.assistant.invocation
	node := s.Node(n.Name)
	if len(in.Args) == 0 || node == nil || cluster.HostnameSelector(node) == nil {
		return in
	}
	args := []string{"assist", "-l", labels.FormatLabels(cluster.HostnameSelector(node))}
	if n.assistant.options.OnCordon {
		args = append(args, "--on-cordon")
	}
	in.Args = slices.Concat(args, in.Planning, in.Connection)
	return in
}
