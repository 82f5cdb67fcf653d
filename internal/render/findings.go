package render

import (
	"fmt"
	"slices"
	"strings"

	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// problem is a finding, and for a VM the nodes that refuse it.
type problem struct {
	report.Finding
	rejected []report.Rejection
}

func problems(findings []report.Finding) []problem {
	return collect(findings, func(f report.Finding) problem { return problem{Finding: f} })
}

func blockers(n report.Node) []problem {
	found := problems(n.AllBlockers())
	for i, f := range found {
		if vm := slices.IndexFunc(n.VMs, func(vm report.VM) bool {
			return vm.Namespace == f.Namespace && vm.Name == f.Name
		}); vm >= 0 && f.Kind == report.KindVM {
			found[i].rejected = n.VMs[vm].Rejected
		}
	}
	return found
}

// groupProblems lets a thing be said once, however many objects it is true of.
func groupProblems(found []problem) [][]problem {
	type sameness struct {
		kind, rejected string
		why            report.Why
	}
	return groupBy(found, func(f problem) sameness {
		return sameness{f.Kind, fmt.Sprint(f.rejected), withoutFlags(f.Why)}
	})
}

func (p *page) problems(t tint, found []problem) {
	for _, group := range groupProblems(found) {
		first := group[0]
		subject := label(first.Object)
		if len(group) > 1 {
			names := collect(group, func(f problem) string { return f.Object.String() })
			list := strings.Join(names, ", ")
			if first.Reason == report.ReasonQueued && (!p.Wide || first.Kind != report.KindVM) {
				list = text.Some(names) // They would bury what is really in the way.
			}
			subject = text.Count(len(group), noun(first.Kind)) + ": " + list
		}
		p.text(t, "  ", subject)
		p.textf(plain, "    ", "%s [%s]", first.Message, first.Reason)
		for _, r := range first.rejected {
			p.textf(plain, "      - ", "%s: %s", text.Some(r.Nodes), r.Message)
		}
		p.remedy("    ", mergeRemedies(group)...)
	}
}

// withoutFlags is what is the same for objects that differ only in the names that their flags take.
func withoutFlags(why report.Why) report.Why {
	remedies := remedy.All(why.Remedies)
	for i := range remedies {
		remedies[i].Flags = nil
	}
	return report.Why{Reason: why.Reason, Message: why.Message, Remedies: remedy.Of(remedies...)}
}

// mergeRemedies gives each way of a group the flags for all its members. It drops one that would be too long
// to read, if another has flags.
func mergeRemedies(group []problem) []remedy.Remedy {
	remedies := remedy.All(group[0].Remedies)
	for _, member := range group[1:] {
		for i, fix := range remedy.All(member.Remedies) {
			remedies[i].Flags = addFlags(remedies[i].Flags, fix.Flags)
		}
	}
	short := only(remedies, func(fix remedy.Remedy) bool { return len(fix.Flags) <= routineRows })
	if slices.ContainsFunc(short, func(fix remedy.Remedy) bool { return len(fix.Flags) > 0 }) {
		return short
	}
	return remedies
}

func addFlags(flags, more []string) []string {
	return append(flags, only(more, func(flag string) bool { return !slices.Contains(flags, flag) })...)
}

// missingFlags returns the flags that would lift every blocker, or nil if flags alone would not.
// Past a handful of VMs, it takes the flags that name none.
func missingFlags(nodes []report.Node) []string {
	var first, general []string
	for _, n := range nodes {
		for _, blocker := range n.AllBlockers() {
			flags := remedy.FlagsOf(blocker.Remedies)
			if blocker.Flag == "" || len(flags) == 0 {
				return nil
			}
			first = addFlags(first, flags)
			if unnamed := only(remedy.All(blocker.Remedies), func(fix remedy.Remedy) bool {
				return len(fix.Flags) > 0 && !strings.HasSuffix(fix.Flags[0], "="+blocker.Object.String())
			}); len(unnamed) > 0 {
				flags = unnamed[0].Flags
			}
			general = addFlags(general, flags)
		}
	}
	if len(first) > routineRows {
		return general
	}
	return first
}

func (p *page) warnings(warnings []string) {
	if len(warnings) > 0 {
		p.heading(yellow, "Warnings")
	}
	for _, warning := range warnings {
		p.text(plain, "  - ", warning)
	}
}

func unfinished(n report.Node) []report.Finding {
	return only(n.Remaining, func(f report.Finding) bool { return !slices.Contains(n.Unrestored, f) })
}

// leftovers adds what an unfinished run has to say of a node.
func (p *page) leftovers(n report.Node) {
	if len(n.Unrestored) > 0 {
		p.heading(red, "Could not be put back on %s", n.Name)
		p.problems(red, problems(n.Unrestored))
	}
	if remaining := unfinished(n); len(remaining) > 0 {
		p.heading(yellow, "Not finished on %s", n.Name)
		p.problems(bold, problems(remaining))
	}
}

// undone adds a row for each object, or one for many that had the same done to them.
func (p *page) undone(findings []report.Finding) {
	var each, rows []row
	for _, group := range groupBy(findings, func(f report.Finding) report.Object { return f.Object }) {
		messages := collect(group, func(f report.Finding) string { return f.Message })
		each = append(each, row{
			cells: []string{noun(group[0].Kind), group[0].Object.String()},
			note:  strings.Join(messages, "; "),
		})
	}
	for _, same := range groupBy(each, func(r row) [2]string { return [2]string{r.cells[0], r.note} }) {
		if len(same) > routineRows && !p.Wide {
			same[0].cells[1] += fmt.Sprintf(" and %d more", len(same)-1)
			same = same[:1]
		}
		rows = append(rows, same...)
	}
	p.table("  ", rows)
}
