package render

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// problem is a finding that needs the reader's attention.
type problem struct {
	report.Finding
	// node is the node in whose part of the report it stands, if any.
	node string
	// rejected are the nodes that refuse a VM.
	rejected []report.Rejection
}

func problemsOn(node string, findings []report.Finding) []problem {
	return transform(findings, func(f report.Finding) problem { return problem{Finding: f, node: node} })
}

func blockers(nodes []report.Node) []problem {
	var found []problem
	for _, n := range nodes {
		rejections := map[report.Object][]report.Rejection{}
		for _, vm := range n.VMs {
			rejections[vm.Ref()] = vm.Rejected
		}
		for _, f := range n.AllBlockers() {
			found = append(found, problem{Finding: f, node: n.Name, rejected: rejections[f.Object]})
		}
	}
	return found
}

// unrestored returns what could not be put back.
func unrestored(nodes []report.Node) []problem {
	var found []problem
	for _, n := range nodes {
		found = append(found, problemsOn(n.Name, n.Unrestored)...)
	}
	return found
}

// unfinished returns the work that remains, apart from what could not be put back.
func unfinished(nodes []report.Node) []problem {
	var found []problem
	for _, n := range nodes {
		remaining := filter(n.Remaining, func(f report.Finding) bool { return !slices.Contains(n.Unrestored, f) })
		found = append(found, problemsOn(n.Name, remaining)...)
	}
	return found
}

// nodesOf returns the nodes on which some problems are.
func nodesOf(problems []problem) []string {
	return unique(transform(problems, func(f problem) string { return f.node }))
}

// objectsOf returns the objects that some problems are about.
func objectsOf(problems []problem) []report.Object {
	return unique(transform(problems, func(f problem) report.Object { return f.Object }))
}

// problemGroup is some problems, and the remedies that are printed with them.
type problemGroup struct {
	members  []problem
	remedies []remedy.Remedy
}

// groupProblems arranges problems so that each cause and each remedy is printed once. Each of byCause has the
// problems that read alike, and the remedies that only they have. Each of byRemedy has remedies that several of
// those groups share, and all the problems that they help.
func groupProblems(problems []problem) (byCause, byRemedy []problemGroup) {
	for _, members := range groupBy(problems, causeKey) {
		byCause = append(byCause, problemGroup{members: members})
	}
	merged := withoutLongCommands(mergeRemedies(byCause))
	for _, same := range groupBy(merged, func(m mergedRemedy) string { return fmt.Sprint(m.groups) }) {
		groups := same[0].groups
		remedies := transform(same, func(m mergedRemedy) remedy.Remedy { return m.Remedy })
		if len(groups) == 1 {
			byCause[groups[0]].remedies = remedies
			continue
		}
		shared := problemGroup{remedies: remedies}
		for _, i := range groups {
			shared.members = append(shared.members, byCause[i].members...)
		}
		byRemedy = append(byRemedy, shared)
	}
	return byCause, byRemedy
}

// mergedRemedy is a remedy with the flags for all the objects that have it.
type mergedRemedy struct {
	remedy.Remedy
	// groups are the indexes of the problem groups that have it.
	groups []int
}

// mergeRemedies returns each distinct remedy of the groups' members.
func mergeRemedies(groups []problemGroup) []mergedRemedy {
	var merged []mergedRemedy
	index := map[string]int{}
	for i, group := range groups {
		for _, member := range group.members {
			for _, fix := range remedy.Decode(member.Remedies) {
				key := remedyKey(fix, member.Object)
				if _, found := index[key]; !found {
					index[key] = len(merged)
					merged = append(merged, mergedRemedy{Remedy: fix})
				}
				m := &merged[index[key]]
				m.Flags = append(m.Flags, fix.Flags...)
				m.groups = append(m.groups, i)
			}
		}
	}
	for i := range merged {
		merged[i].Flags = unique(merged[i].Flags)
		merged[i].groups = unique(merged[i].groups)
	}
	return merged
}

// causeKey is the same for problems that differ only in their object.
func causeKey(f problem) string {
	remedies := transform(remedy.Decode(f.Remedies), func(fix remedy.Remedy) string { return remedyKey(fix, f.Object) })
	return fmt.Sprintf("%q %q %q %q %q", f.Kind, f.Reason, f.Message, f.rejected, remedies)
}

// remedyKey is the same for remedies that differ only in that a flag names their own object, as --stop-vm does.
func remedyKey(fix remedy.Remedy, object report.Object) string {
	flags := transform(fix.Flags, func(flag string) string { return strings.TrimSuffix(flag, "="+object.String()) })
	return fmt.Sprintf("%q", fix.WithFlags(flags...))
}

// withoutLongCommands drops each remedy that has too many flags to read, if all its groups have one with fewer.
func withoutLongCommands(remedies []mergedRemedy) []mergedRemedy {
	hasShortFlags := sets.New[int]()
	for _, m := range remedies {
		if len(m.Flags) > 0 && len(m.Flags) <= maxListed {
			hasShortFlags.Insert(m.groups...)
		}
	}
	return filter(remedies, func(m mergedRemedy) bool {
		return len(m.Flags) <= maxListed || !hasShortFlags.HasAll(m.groups...)
	})
}

// problemSection prints problems, if there are any, under a title that their nodes are added to.
func (p *printer) problemSection(titleColor color, title string, subjectColor color, problems []problem) {
	if len(problems) > 0 {
		p.heading(titleColor, "%s on %s", title, text.ShortList(nodesOf(problems)))
		p.problems(subjectColor, problems)
	}
}

// problems prints each cause with its objects, and then the remedies that several causes share.
func (p *printer) problems(subjectColor color, problems []problem) {
	withNodes := len(nodesOf(problems)) > 1
	byCause, byRemedy := groupProblems(problems)
	for _, group := range byCause {
		first := group.members[0]
		names := objectNames(group.members, withNodes)
		list := strings.Join(names, ", ")
		namesEveryVM := p.Wide && first.Kind == report.KindVM
		if first.Reason == report.ReasonQueued && !namesEveryVM {
			list = text.ShortList(names) // They would bury what is really blocking.
		}
		p.paragraph(subjectColor, "  ", subject(noun(first.Kind), len(names), list))
		p.paragraphf(plain, "    ", "%s [%s]", first.Message, first.Reason)
		for _, rejection := range first.rejected {
			p.paragraphf(plain, "      - ", "%s: %s", text.ShortList(rejection.Nodes), rejection.Message)
		}
		p.remedies("    ", group.remedies...)
	}
	for _, group := range byRemedy {
		p.paragraph(subjectColor, "  ", "For "+listByKind(objectsOf(group.members), noun))
		p.remedies("    ", group.remedies...)
	}
}

// objectNames names the object of each problem once: "shop/db", or withNodes "shop/db (n1)".
func objectNames(problems []problem, withNodes bool) []string {
	var names []string
	for _, same := range groupBy(problems, func(f problem) report.Object { return f.Object }) {
		name := same[0].Object.String()
		if withNodes && same[0].Kind != report.KindNode {
			name += " (" + text.ShortList(nodesOf(same)) + ")"
		}
		names = append(names, name)
	}
	return names
}

// subject returns "VM a", or "2 VMs: a, b".
func subject(noun string, count int, list string) string {
	if count == 1 {
		return noun + " " + list
	}
	return text.Count(count, noun) + ": " + list
}

// listByKind returns "2 VMs: a, b; pod c". It cuts a long list short.
func listByKind(objects []report.Object, nounOf func(kind string) string) string {
	var parts []string
	for _, same := range groupBy(objects, func(o report.Object) string { return o.Kind }) {
		names := transform(same, report.Object.String)
		parts = append(parts, subject(nounOf(same[0].Kind), len(names), text.ShortList(names)))
	}
	return strings.Join(parts, "; ")
}

func (p *printer) blockers(nodes []report.Node) {
	found := blockers(nodes)
	if !p.Wide {
		found = withFewShortfalls(found, nodes)
	}
	p.problemSection(red, "Blockers", bold, found)
}

// unfinishedWork prints what a run could not put back, and what it has not finished.
func (p *printer) unfinishedWork(nodes []report.Node) {
	p.problemSection(red, "Could not be put back", red, unrestored(nodes))
	p.problemSection(yellow, "Not finished", bold, unfinished(nodes))
}

// flagsToUnblock returns the flags that would lift every blocker, or nil if flags alone would not.
// If those would name many VMs, it returns flags that name none.
func flagsToUnblock(nodes []report.Node) []string {
	var specific, general []string
	for _, blocker := range blockers(nodes) {
		flags := remedy.FirstFlags(blocker.Remedies)
		if blocker.Flag == "" || len(flags) == 0 {
			return nil
		}
		specific = append(specific, flags...)
		general = append(general, generalFlags(blocker.Finding)...)
	}
	specific = unique(specific)
	if len(specific) > maxListed {
		return unique(general)
	}
	return specific
}

// generalFlags returns the flags of a blocker's first remedy that does not name its object, or else its first flags.
func generalFlags(blocker report.Finding) []string {
	for _, fix := range remedy.Decode(blocker.Remedies) {
		if len(fix.Flags) > 0 && !strings.HasSuffix(fix.Flags[0], "="+blocker.Object.String()) {
			return fix.Flags
		}
	}
	return remedy.FirstFlags(blocker.Remedies)
}
