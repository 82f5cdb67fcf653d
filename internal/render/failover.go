package render

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// margins sorts the nodes of a report by what has been found of their failover margin.
type margins struct {
	// asked is the value of --failover.
	asked string
	// An uncertain node has no known shortfall, but its search was cut short. One that is shortAlready would lack the
	// margin in service too, and is not among the lost.
	holding, uncertain, lost, shortAlready []report.Node
	// tied names the VMs that do not count.
	tied []string
}

// marginsOf returns nil if no margin was asked for.
func marginsOf(r *report.Report) *margins {
	nodes := filter(r.Nodes, func(n report.Node) bool { return n.Failover != nil })
	if len(nodes) == 0 {
		return nil
	}
	m := &margins{asked: nodes[0].Failover.Asked}
	for _, n := range nodes {
		m.tied = append(m.tied, n.Failover.Tied...)
		switch {
		case n.Failover.Holds && n.Failover.CutShort:
			m.uncertain = append(m.uncertain, n)
		case n.Failover.Holds:
			m.holding = append(m.holding, n)
		case n.Failover.ShortAlready:
			m.shortAlready = append(m.shortAlready, n)
		default:
			m.lost = append(m.lost, n)
		}
	}
	m.tied = sortedUnique(m.tied)
	return m
}

// failure returns what may die, such as "any 2 other nodes". noun is what the reader calls a node.
func (m *margins) failure(noun string) string {
	count, err := strconv.Atoi(m.asked)
	switch {
	case err != nil:
		return "all the " + noun + "s of any one " + m.asked
	case count == 1:
		return "any one other " + noun
	}
	return "any " + text.Count(count, "other "+noun)
}

// failover prints where the margin holds, and the VMs that it leaves out. Where it does not hold, a blocker says so.
func (p *printer) failover(r *report.Report) {
	m := marginsOf(r)
	if m == nil {
		return
	}
	if len(m.holding) > 0 {
		opening := "The failover margin holds"
		if !isPlan(r) {
			opening = "In the plan, the failover margin held"
		}
		p.heading(plain, "%s for %s: %s could die.", opening, nodeList(m.holding), m.failure("node"))
	}
	if len(m.uncertain) > 0 {
		p.heading(yellow, "The failover margin is not certain for %s, but no shortfall was found.",
			nodeList(m.uncertain))
	}
	if len(m.tied) > 0 {
		names := text.ShortList(m.tied)
		if p.Wide {
			names = strings.Join(m.tied, ", ")
		}
		p.heading(plain, "The failover margin leaves out the VMs that only their own node can run: %s.", names)
	}
}

// withFewShortfalls keeps the messages of only the worst failover blockers, if there are many, and makes the others
// read alike. In a full cluster every node has one, each with a failure and VMs of its own.
func withFewShortfalls(blockers []problem, nodes []report.Node) []problem {
	const kept = 3
	isShortfall := func(f problem) bool { return f.Reason == report.ReasonFailover }
	causes := groupBy(filter(blockers, isShortfall), causeKey)
	if len(causes) <= kept+1 {
		return blockers
	}
	stranded := map[string]int{}
	for _, n := range nodes {
		if n.Failover != nil {
			stranded[n.Name] = len(n.Failover.Stranded)
		}
	}
	slices.SortStableFunc(causes, func(a, b []problem) int {
		return cmp.Compare(stranded[b[0].node], stranded[a[0].node])
	})
	others := slices.Concat(causes[kept:]...)
	slices.SortFunc(others, func(a, b problem) int { return cmp.Compare(a.node, b.node) })
	for i := range others {
		others[i].Message = "the margin does not hold for these either; -o wide gives each one's worst failure"
	}
	unrelated := filter(blockers, func(f problem) bool { return !isShortfall(f) })
	return slices.Concat(unrelated, slices.Concat(causes[:kept]...), others)
}
