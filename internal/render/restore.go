package render

import (
	"fmt"
	"slices"
	"strings"

	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// Restore returns the text for a restore, or for the plan of one.
func Restore(r *report.Report, style Style) string {
	p := &printer{Style: style}
	if r.DryRun {
		p.undone("A restore of %s would put back", r.Nodes)
	} else {
		p.undone("Put back on %s", r.Nodes)
	}
	p.leftOut(withResult(r.Nodes, report.LeftOut))
	p.warnings(r, r.Nodes)
	p.unfinishedWork(r.Nodes)
	p.verdict(restoreVerdict(r))
	workRemains := slices.ContainsFunc(r.Nodes, func(n report.Node) bool { return len(n.Remaining) > 0 })
	if r.Result != report.Restored && workRemains {
		p.remedies("", remedy.Advise("to carry on, run the same command again"))
	}
	return p.String()
}

func restoreVerdict(r *report.Report) verdict {
	chosen := withoutResult(r.Nodes, report.LeftOut)
	nodes := nodeList(chosen)
	hasChanges := slices.ContainsFunc(r.Nodes, func(n report.Node) bool { return len(n.Undone) > 0 })
	switch {
	case r.Result != report.Restored:
		failed := nodeList(withoutResult(chosen, report.Restored))
		return verdict{red, fmt.Sprintf("%s NOT restored: %s.", failed, r.Error)}
	case len(chosen) == 0:
		return verdict{green, "There is no node to put back."}
	case !hasChanges:
		return verdict{green, nodes + ": nothing to put back."}
	case r.DryRun:
		return verdict{green, nodes + " can be restored. Nothing was changed."}
	}
	return verdict{green, nodes + " restored."}
}

// leftOut names every node that was out before the shutdown, and stays so.
func (p *printer) leftOut(nodes []report.Node) {
	if len(nodes) == 0 {
		return
	}
	p.heading(yellow, "Left out: %s", strings.Join(nodeNames(nodes), ", "))
	p.paragraph(plain, "  ", leftOutBecause)
	p.remedies("  ", remedy.Advise("once that is over").Restore(nodeNames(nodes)...))
}

const leftOutBecause = "out for other maintenance since before the shutdown"

// undone prints what was put back on each node. The title has a %s for the node's name.
func (p *printer) undone(title string, nodes []report.Node) {
	for _, n := range nodes {
		if len(n.Undone) > 0 {
			p.heading(bold, title, n.Name)
			p.table("  ", p.undoneRows(n.Undone))
		}
	}
}

// undoneRows returns a row for each object, or one for many that had the same done to them.
func (p *printer) undoneRows(findings []report.Finding) []row {
	type change struct{ kind, message string }
	var rows []row
	for _, same := range groupBy(onePerObject(findings), func(f report.Finding) change {
		return change{f.Kind, f.Message}
	}) {
		others := ""
		if len(same) > maxListed && !p.Wide {
			others = fmt.Sprintf(" and %d more", len(same)-1)
			same = same[:1]
		}
		for _, f := range same {
			rows = append(rows, row{cells: []string{noun(f.Kind), f.Object.String() + others}, note: f.Message})
		}
	}
	return rows
}

// onePerObject joins the messages of the findings that are about the same object.
func onePerObject(findings []report.Finding) []report.Finding {
	var joined []report.Finding
	for _, same := range groupBy(findings, func(f report.Finding) report.Object { return f.Object }) {
		messages := transform(same, func(f report.Finding) string { return f.Message })
		first := same[0]
		first.Message = strings.Join(messages, "; ")
		joined = append(joined, first)
	}
	return joined
}
