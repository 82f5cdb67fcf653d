package render

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// Roll returns the text for a roll, or for the plan of one.
func Roll(r *report.Report, style Style) string {
	p := &printer{Style: style}
	warned := filter(r.Nodes, func(n report.Node) bool { return wasBegun(n) && !missesWindow(n) })
	if isRollPlan(r) {
		p.rollPlan(r)
		warned = withoutLeftOut(r)
	} else if len(r.Nodes) > 0 {
		p.rollTable(r.Nodes)
		p.chart(r, "When each node was out")
		p.movesAhead(r.Nodes)
		p.movesForRoom(filter(r.Nodes, wasBegun))
		if p.Wide {
			p.disruptions(filter(r.Nodes, wasBegun))
		}
	}
	p.broughtBack(r)
	p.unfinishedNodes(r)
	p.nodesWithoutTime(r)
	p.stillOut(r)
	p.warnings(r, warned)
	p.failover(r)
	partCanBeRolled := r.DryRun && r.Result != report.Blocked && len(scheduledNodes(r)) > 0
	if r.Result == report.Drainable || partCanBeRolled {
		p.rollEstimate(r)
	}
	p.verdict(rollVerdict(r))
	p.stepsAfterRoll(r)
	return p.String()
}

func isRollPlan(r *report.Report) bool { return isPlan(r) || r.Result == report.Drainable }

func rollVerdict(r *report.Report) verdict {
	all := text.Count(len(r.Nodes), "node")
	scheduled := scheduledNodes(r)
	finished := len(withResult(r.Nodes, report.Restored))
	switch {
	case r.Result == report.Blocked:
		return blockedVerdict(r, "The roll cannot be finished")
	case r.Result == report.Drainable:
		return verdict{green, fmt.Sprintf("%s can be rolled, in this order: %s.", all, plannedSummary(r.Nodes))}
	case r.DryRun && len(scheduled) == 0:
		return verdict{red, fmt.Sprintf("No node can be rolled: %s.", r.Error)}
	case r.DryRun:
		summary := plannedSummary(scheduled)
		return verdict{yellow, fmt.Sprintf("%d of %s can be rolled: %s.", len(scheduled), all, summary)}
	case r.Result == report.Restored:
		return verdict{green, fmt.Sprintf("Rolled %s: %s.", all, doneSummary(r.Nodes))}
	case finishedEveryNode(r):
		return verdict{yellow, fmt.Sprintf("The roll stopped with no node left to do: %s.", r.Error)}
	case len(scheduled) > 0:
		return verdict{red, fmt.Sprintf("The roll stopped after %d of %s: %s.", finished, all, r.Error)}
	}
	return verdict{red, fmt.Sprintf("The roll finished only %d of %s: %s.", finished, all, r.Error)}
}

// stepsAfterRoll prints what follows the verdict of a roll that is not, or would not be, finished.
func (p *printer) stepsAfterRoll(r *report.Report) {
	if r.Result == report.Drainable || r.Result == report.Restored {
		return
	}
	someCanBeRolled := len(scheduledNodes(r)) > 0
	switch {
	case r.Result == report.Blocked:
		p.commandToUnblock(r.Nodes)
		if someCanBeRolled {
			p.remedies("", remedy.Advise("to roll only the other nodes").WithFlags("--skip-blocked"))
		}
	case r.DryRun && someCanBeRolled:
		p.paragraphf(plain, "", "The rest are left out: %s.", r.Error)
	case !r.DryRun && !finishedEveryNode(r):
		p.remedies("", remedy.Advise("to carry on, run the same command again; "+
			"it repeats the finished nodes unless both runs have the same --id"))
	}
}

// finishedEveryNode is also true of a roll that was asked to stop during its last nodes.
func finishedEveryNode(r *report.Report) bool {
	return !slices.ContainsFunc(r.Nodes, func(n report.Node) bool {
		return n.Result != report.Restored || len(n.Unrestored) > 0
	})
}

// scheduledNodes returns the nodes that a roll would take and has not begun.
func scheduledNodes(r *report.Report) []report.Node { return withResult(r.Nodes, report.Drainable) }

// withoutLeftOut returns a report's nodes, but for the blocked ones that a roll goes ahead without.
func withoutLeftOut(r *report.Report) []report.Node {
	return filter(r.Nodes, func(n report.Node) bool { return !isLeftOut(r, n) })
}

// missesWindow reports whether a roll has left a node out for lack of time.
func missesWindow(n report.Node) bool {
	if len(n.Unrestored) > 0 || len(n.Remaining) != 1 {
		return false
	}
	return n.Remaining[0].Reason == report.ReasonDeadline
}

// rollTable prints each node's row, with where its VMs go.
func (p *printer) rollTable(nodes []report.Node) {
	header := nodeHeader()
	header.note = "MOVES"
	rows := []row{header}
	for _, n := range nodes {
		r := nodeRow(n)
		if n.Result != report.Blocked {
			r.note = countByTarget(filter(allVMs(n), migrates))
		}
		rows = append(rows, r)
	}
	p.table("", rows)
}

// broughtBack prints how many VMs --bring-back moves and, if the style is wide, which.
func (p *printer) broughtBack(r *report.Report) {
	if len(r.BringBack) == 0 {
		return
	}
	if isRollPlan(r) {
		p.heading(bold, "At the end, --bring-back migrates %s home.", text.Count(len(r.BringBack), "VM"))
	} else {
		p.heading(bold, "At the end, --bring-back migrated %s home.", text.Count(len(r.BringBack), "VM"))
	}
	if p.Wide {
		p.table("  ", transform(r.BringBack, func(m report.Move) row {
			return row{cells: []string{labelOfMove(m)}, note: routeOf(m)}
		}))
	}
}

// movesAhead prints how many of each node's VMs are migrated before its cordon, and where to.
func (p *printer) movesAhead(nodes []report.Node) {
	var rows []row
	for _, n := range nodes {
		vms := filter(n.VMs, func(vm report.VM) bool { return vm.Ahead })
		if len(vms) > 0 {
			rows = append(rows, row{cells: []string{n.Name, text.Count(len(vms), "VM")}, note: countByTarget(vms)})
		}
	}
	if len(rows) > 0 {
		p.heading(bold, "Moved ahead: live-migrated before the node is cordoned")
		p.table("  ", rows)
	}
}

// unfinishedNodes prints what blocks a roll's nodes, and the state of those that it has begun and not finished.
func (p *printer) unfinishedNodes(r *report.Report) {
	nodes := filter(r.Nodes, func(n report.Node) bool { return n.Result != report.Restored && !missesWindow(n) })
	begun := filter(nodes, wasBegun)
	// The remaining work of a node includes its blockers.
	p.blockers(filter(nodes, func(n report.Node) bool { return len(n.Remaining) == 0 }))
	p.stoppedVMs(begun)
	p.unfinishedWork(nodes)
	p.undone("Put back on %s", begun)
}

func (p *printer) nodesWithoutTime(r *report.Report) {
	nodes := filter(r.Nodes, missesWindow)
	if len(nodes) > 0 {
		p.heading(yellow, "No time in the window")
		p.problems(bold, unfinished(nodes))
	}
}

// stillOut prints the nodes that an earlier run took out of service, and that this one does not take.
func (p *printer) stillOut(r *report.Report) {
	out := filter(r.Nodes, func(n report.Node) bool {
		neverReached := n.Result == report.Drainable && !isRollPlan(r)
		notTaken := neverReached || n.Result == report.Blocked || missesWindow(n)
		return n.InMaintenance && notTaken
	})
	if len(out) > 0 {
		p.heading(yellow, "Still out of service, from an earlier run: %s", nodeList(out))
		p.remedies("  ", remedy.Advise("to call that maintenance off").Restore(nodeNames(out)...))
	}
}

// rollPlan prints the schedule of a roll, and whatever in it means downtime.
func (p *printer) rollPlan(r *report.Report) {
	p.rollTable(r.Nodes)
	if r.Schedule != nil && r.Result != report.Blocked {
		p.chart(r, "Schedule, with at most "+text.Count(r.Schedule.Peak, "node")+" out at once")
		if len(r.Schedule.Narrowed) > 0 {
			p.heading(bold, "Why fewer nodes are out at times than --max-unavailable=%d", r.Schedule.MaxUnavailable)
			p.problems(plain, problemsOn("", r.Schedule.Narrowed))
		}
	}
	if r.Result != report.Blocked {
		p.movesAhead(r.Nodes)
	}
	nodes := withoutLeftOut(r)
	p.movesForRoom(nodes)
	p.disruptions(nodes)
	p.repeatedReboots(nodes)
}

// repeatedReboots prints the VMs that are restarted from more than one of the nodes.
func (p *printer) repeatedReboots(nodes []report.Node) {
	type reboot struct {
		vm   report.Object
		from string
	}
	var reboots []reboot
	for _, n := range nodes {
		for _, vm := range n.VMs {
			if vm.Action == report.VMRestart {
				reboots = append(reboots, reboot{vm: vm.Ref(), from: n.Name})
			}
		}
	}
	var rows []row
	for _, same := range groupBy(reboots, func(r reboot) report.Object { return r.vm }) {
		if len(same) > 1 {
			sources := transform(same, func(r reboot) string { return r.from })
			cells := []string{label(same[0].vm), fmt.Sprint(len(same), " times")}
			rows = append(rows, row{cells: cells, note: "from " + text.ShortList(sources)})
		}
	}
	if len(rows) > 0 {
		p.heading(yellow, "Rebooted more than once")
		p.table("  ", rows)
	}
}

// rollEstimate prints how long a roll should take, and what would shorten it.
func (p *printer) rollEstimate(r *report.Report) {
	if len(r.Nodes) == 0 {
		return
	}
	p.avoidableDowntime(scheduledNodes(r))
	p.estimate("It should take", r.Estimate)
	if !p.Now.IsZero() && r.Estimate.Basis != "" {
		end := p.Now.Add(time.Duration(r.Estimate.Seconds) * time.Second)
		p.paragraphf(plain, "", "Begun now, it would end at about %s.", timeOfDay(end, p.Now))
	}
	s := r.Schedule
	if s == nil || len(r.Nodes) == 1 {
		return
	}
	switch {
	case s.Widest <= s.MaxUnavailable:
		p.paragraphf(plain, "", "A --max-unavailable above %d would hardly shorten it.", s.Widest)
	case slices.ContainsFunc(r.Nodes, missesWindow):
		p.paragraphf(plain, "", "Raising --max-unavailable as far as %d would fit more nodes in.", s.Widest)
	default:
		p.paragraphf(plain, "", "Raising --max-unavailable as far as %d would shorten it.", s.Widest)
	}
}

// timeOfDay returns "05:00", with the date too if that is nearly a day away or more.
func timeOfDay(t, now time.Time) string {
	const nearlyADay = 20 * time.Hour
	t = t.Round(time.Minute)
	if t.Sub(now) > nearlyADay {
		return t.Format("15:04 on 2 Jan")
	}
	return t.Format("15:04")
}

// chart draws when each of several nodes is out.
func (p *printer) chart(r *report.Report, title string) {
	nodes := filter(r.Nodes, func(n report.Node) bool { return len(n.Timeline) > 0 })
	if len(nodes) <= 1 {
		return
	}
	length := max(slices.Max(transform(nodes, timelineEnd)), 1)
	rows := []row{{color: faint, cells: []string{"NODE", "FROM", "TO", "(#) drain, (=) maintenance"}}}
	for _, n := range nodes {
		from := text.Duration(n.Timeline[0].Start)
		to := text.Duration(timelineEnd(n))
		rows = append(rows, row{cells: []string{n.Name, from, to, chartLine(n.Timeline, length)}})
	}
	p.heading(bold, "%s", title)
	p.table("  ", rows)
}

// chartLine draws a timeline, such as "..##====....", on an axis that is so many seconds long.
func chartLine(timeline []report.Span, length float64) string {
	const columns = 32
	columnAt := func(seconds float64) int { return min(max(int(math.Round(seconds/length*columns)), 0), columns-1) }
	line := []byte(strings.Repeat(".", columns))
	for _, span := range timeline {
		mark := byte('#')
		if span.Stage == report.StageMaintain || span.Stage == report.StageRestore {
			mark = '='
		}
		// An earlier stage keeps a column that two share, so that even a short drain shows.
		for i := columnAt(span.Start); i <= columnAt(span.End); i++ {
			if line[i] == '.' {
				line[i] = mark
			}
		}
	}
	return string(line)
}
