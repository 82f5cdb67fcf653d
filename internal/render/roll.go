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
	p := &page{Style: style}
	if forecast(r) || r.Result == report.Drainable {
		p.rollPlan(r)
	} else if len(r.Nodes) > 0 {
		p.overview(r.Nodes, true)
		p.chart(r, "When each node was out")
		for _, n := range only(r.Nodes, func(n report.Node) bool { return p.Wide && !planned(n) }) {
			p.costs(n)
		}
	}
	for _, n := range only(r.Nodes, func(n report.Node) bool { return n.Result != report.Restored && !late(n) }) {
		if len(n.Remaining) == 0 {
			p.blockersOf(n)
		}
		p.aftermath(n)
	}
	if rest := only(r.Nodes, late); len(rest) > 0 {
		p.heading(yellow, "No time in the window")
		p.problems(bold, problems(collect(rest, func(n report.Node) report.Finding { return n.Remaining[0] })))
	}
	p.stillOut(r)
	finished := only(r.Nodes, func(n report.Node) bool { return n.Result == report.Restored })
	warnings := slices.Clone(r.Warnings)
	for _, n := range finished {
		warnings = append(warnings,
			collect(n.Warnings, func(warning string) string { return n.Name + ": " + warning })...)
	}
	p.warnings(warnings)
	count := text.Count(len(r.Nodes), "node")
	switch {
	case r.Result == report.Blocked:
		p.blocked(r, "The roll cannot be finished")
		if len(scheduled(r)) > 0 {
			p.remedy("", remedy.Say("to roll only the other nodes").With("--skip-blocked"))
		}
	case r.Result == report.Drainable:
		p.rollOutlook(r)
		p.heading(green, "%s can be rolled, in this order: %s.", count, tally(r.Nodes, false))
	case r.DryRun && len(scheduled(r)) == 0:
		p.heading(red, "No node can be rolled: %s.", r.Error)
	case r.DryRun:
		p.rollOutlook(r)
		p.heading(yellow, "%d of %s can be rolled: %s.", len(scheduled(r)), count, tally(scheduled(r), false))
		p.textf(plain, "", "The rest are left out: %s.", r.Error)
	case r.Result == report.Restored:
		p.heading(green, "Rolled %s: %s.", count, tally(r.Nodes, true))
	default:
		verb := "finished only"
		if len(scheduled(r)) > 0 {
			verb = "stopped after"
		}
		p.heading(red, "The roll %s %d of %s: %s.", verb, len(finished), count, r.Error)
		p.remedy("",
			remedy.Say(
				"to carry on, run the same command again; only with the same --id does it skip the finished nodes"))
	}
	return p.String()
}

// scheduled returns the nodes that the plan of a roll takes.
func scheduled(r *report.Report) []report.Node {
	return only(r.Nodes, func(n report.Node) bool { return n.Result == report.Drainable })
}

// late reports whether a roll has left a node out for want of time.
func late(n report.Node) bool {
	return len(n.Unrestored) == 0 && len(n.Remaining) == 1 && n.Remaining[0].Reason == report.ReasonDeadline
}

// stillOut names the nodes that an earlier run took out of service, and that this one does not take.
func (p *page) stillOut(r *report.Report) {
	out := names(only(r.Nodes, func(n report.Node) bool {
		return n.InMaintenance &&
			(late(n) || n.Result == report.Blocked ||
				n.Result == report.Drainable && !forecast(r) && r.Result != report.Drainable)
	}))
	if len(out) > 0 {
		p.heading(yellow, "Still out of service, from an earlier run: %s", text.Some(out))
	}
	for _, name := range out {
		p.remedy("  ", remedy.Say("to call its maintenance off").Restore(name))
	}
}

// rollPlan adds the schedule of a roll, and whatever in it means downtime.
func (p *page) rollPlan(r *report.Report) {
	p.overview(r.Nodes, true)
	if r.Schedule != nil && r.Result != report.Blocked {
		p.chart(r, "Schedule, with at most "+text.Count(r.Schedule.Peak, "node")+" out at once")
		if len(r.Schedule.Narrowed) > 0 {
			p.heading(bold, "Why it is at times narrower than --max-unavailable=%d", r.Schedule.MaxUnavailable)
			p.problems(plain, problems(r.Schedule.Narrowed))
		}
	}
	for _, n := range only(r.Nodes, func(n report.Node) bool { return !leftOut(r, n) }) {
		p.costs(n, n.Warnings...)
	}
	p.repeatedReboots(r)
}

func (p *page) repeatedReboots(r *report.Report) {
	var reboots []note
	for _, n := range only(r.Nodes, func(n report.Node) bool { return !leftOut(r, n) }) {
		for _, vm := range only(n.VMs, func(vm report.VM) bool { return vm.Action == report.VMRestart }) {
			reboots = append(reboots, note{Subject: label(vm.Ref()), Text: n.Name})
		}
	}
	repeated := only(groupBy(reboots, func(n note) string { return n.Subject }), func(group []note) bool {
		return len(group) > 1
	})
	if len(repeated) > 0 {
		p.heading(yellow, "Rebooted more than once")
		p.table("  ", collect(repeated, func(group []note) row {
			return row{
				cells: []string{group[0].Subject, fmt.Sprint(len(group), " times")},
				note:  "from " + text.Some(collect(group, func(n note) string { return n.Text })),
			}
		}))
	}
}

// rollOutlook adds how long a roll should take, and what would shorten it.
func (p *page) rollOutlook(r *report.Report) {
	if len(r.Nodes) == 0 {
		return
	}
	p.alternatives(scheduled(r))
	p.estimate("It should take", r.Estimate)
	if !p.Now.IsZero() && r.Estimate.Basis != "" {
		p.textf(plain, "", "Begun now, it would end at about %s.",
			timeOfDay(p.Now.Add(time.Duration(r.Estimate.Seconds)*time.Second), p.Now))
	}
	s := r.Schedule
	switch {
	case s == nil || len(r.Nodes) == 1:
	case s.Widest > s.MaxUnavailable && slices.ContainsFunc(r.Nodes, late):
		p.textf(plain, "", "A larger --max-unavailable would fit more nodes in, up to %d.", s.Widest)
	case s.Widest > s.MaxUnavailable:
		p.textf(plain, "", "A larger --max-unavailable would shorten it, up to %d.", s.Widest)
	default:
		p.textf(plain, "", "A --max-unavailable above %d would hardly shorten it.", s.Widest)
	}
}

// timeOfDay has the date too, unless the time is the next on the clock.
func timeOfDay(t, now time.Time) string {
	const nearlyADay = 20 * time.Hour
	t = t.Round(time.Minute)
	if t.Sub(now) > nearlyADay {
		return t.Format("15:04 on 2 Jan")
	}
	return t.Format("15:04")
}

// chart draws when each of several nodes is out.
func (p *page) chart(r *report.Report, title string) {
	const columns = 32
	nodes := only(r.Nodes, func(n report.Node) bool { return len(n.Timeline) > 0 })
	if len(nodes) <= 1 {
		return
	}
	end := func(n report.Node) float64 { return n.Timeline[len(n.Timeline)-1].End }
	length := max(slices.Max(collect(nodes, end)), 1)
	column := func(seconds float64) int { return min(max(int(math.Round(seconds/length*columns)), 0), columns-1) }
	rows := []row{{tint: faint, cells: []string{"NODE", "FROM", "TO", "# drain  = command and reboot"}}}
	for _, n := range nodes {
		line := []byte(strings.Repeat(".", columns))
		for _, span := range n.Timeline {
			mark := byte('#')
			if span.Stage == report.StageMaintain || span.Stage == report.StageRestore {
				mark = '='
			}
			// However short a drain is, it shows.
			for i := column(span.Start); i <= column(span.End); i++ {
				if line[i] == '.' {
					line[i] = mark
				}
			}
		}
		rows = append(rows, row{
			cells: []string{n.Name, text.Duration(n.Timeline[0].Start), text.Duration(end(n)), string(line)},
		})
	}
	p.heading(bold, "%s", title)
	p.table("  ", rows)
}
