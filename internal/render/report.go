package render

import (
	"slices"

	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// Text returns a report for people to read, in the layout of the command that made it.
func Text(r *report.Report, style Style) string {
	if Failed(r) {
		return Verdict(r) + "\n"
	}
	if listsNoNode(r) {
		p := &printer{Style: style}
		p.warningList(r.Warnings)
		p.heading(bold, "%s", Verdict(r))
		return p.String()
	}
	switch commandOf(r) {
	case report.CommandCheck:
		return Check(r, style)
	case report.CommandRoll:
		return Roll(r, style)
	case report.CommandRestore:
		return Restore(r, style)
	case report.CommandRecover:
		return Recover(r, style)
	case report.CommandShutdown:
		return Shutdown(r, style)
	default:
		return Drain(r, style)
	}
}

// Verdict returns the outcome of a report in one line, in the words with which Text ends.
func Verdict(r *report.Report) string { return text.Clean(verdictOf(r).text) }

// verdict is the sentence that gives a report's outcome.
type verdict struct {
	color color
	text  string
}

func verdictOf(r *report.Report) verdict {
	if Failed(r) {
		return verdict{red, "error: " + r.Error}
	}
	if listsNoNode(r) {
		return verdict{bold, "The report lists no node. Its result is: " + string(r.Result) + "."}
	}
	switch commandOf(r) {
	case report.CommandCheck:
		return checkVerdict(r)
	case report.CommandRoll:
		return rollVerdict(r)
	case report.CommandRestore:
		return restoreVerdict(r)
	case report.CommandRecover:
		return recoverVerdict(r, r.Nodes[0])
	case report.CommandShutdown:
		return shutdownVerdict(r)
	default:
		return drainVerdict(r)
	}
}

func (p *printer) verdict(v verdict) { p.heading(v.color, "%s", v.text) }

// Failed reports whether a report has nothing to tell but its error.
func Failed(r *report.Report) bool {
	endedBeforeAnyNode := r.Error != "" && len(r.Nodes) == 0
	return r.Result == report.Error || endedBeforeAnyNode
}

// listsNoNode is false for a roll: an earlier release listed none if it was run again after it had finished. It is
// also false for a restore, which may find none.
func listsNoNode(r *report.Report) bool {
	return len(r.Nodes) == 0 && commandOf(r) != report.CommandRoll && commandOf(r) != report.CommandRestore
}

// commandOf returns the command that made a report. It has to guess for a report of an earlier release.
func commandOf(r *report.Report) report.Command {
	plansSeveralNodes := r.DryRun && len(r.Nodes) > 1 && isNodePlan(r.Nodes[0])
	hasWorkloads := func(n report.Node) bool { return len(n.VMs)+len(n.Pods) > 0 }
	switch {
	case r.Command != "":
		return r.Command
	case plansSeveralNodes:
		return report.CommandCheck // Its text promises the least.
	case len(withResult(r.Nodes, report.Restored)) == 0:
		return report.CommandDrain
	case slices.ContainsFunc(r.Nodes, hasWorkloads):
		return report.CommandRoll
	}
	return report.CommandRestore
}

func nodeNames(nodes []report.Node) []string {
	return transform(nodes, func(n report.Node) string { return n.Name })
}

// nodeList returns "n1, n2". It cuts a long list short.
func nodeList(nodes []report.Node) string { return text.ShortList(nodeNames(nodes)) }

func withResult(nodes []report.Node, result report.Result) []report.Node {
	return filter(nodes, func(n report.Node) bool { return n.Result == result })
}

func withoutResult(nodes []report.Node, result report.Result) []report.Node {
	return filter(nodes, func(n report.Node) bool { return n.Result != result })
}
