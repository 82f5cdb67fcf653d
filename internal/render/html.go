package render

import (
	"bytes"
	_ "embed" // for the page's template
	"fmt"
	"html/template"
	"slices"
	"strings"
	"time"

	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

//go:embed ticket.html
var ticketTemplate string

// ticket is the page for a change ticket. It is worded for readers who do not know Kubernetes, so a node is a server.
type ticket struct {
	Kicker, Verdict, Detail string
	// Tone is good or bad.
	Tone     string
	Forecast bool
	Length   length
	Figures  []figure
	Problems []problemSection
	// Downtime is nil for a restore, which has Undone.
	Downtime *downtime
	Undone   []note
	Timeline *gantt
	Memory   *memoryChart
	Warnings []note
}

// length is the window's, as forecast or as measured.
type length struct{ Label, Value, Detail, Aside, Basis string }

// note is something that is said of some servers or objects.
type note struct{ Subject, Text string }

type problemSection struct {
	Title string
	Items []problemItem
}

type problemItem struct {
	Subject, Servers, Message string
	Details                   []note
	Remedies                  []spelledWay
}

type spelledWay struct{ Prose, Command string }

// HTML returns a report as one page, which runs no script and fetches nothing.
func HTML(r *report.Report, style Style) ([]byte, error) {
	layout, err := template.New("ticket").Parse(ticketTemplate)
	if err != nil {
		return nil, err
	}
	var page, cleaned bytes.Buffer
	if err := layout.Execute(&page, newTicket(r, style.Invocation)); err != nil {
		return nil, err
	}
	for line := range strings.Lines(page.String()) {
		// Escaping leaves in the characters that reverse text, and those that steer a terminal.
		cleaned.WriteString(text.Clean(strings.TrimSuffix(line, "\n")) + "\n")
	}
	return cleaned.Bytes(), nil
}

func newTicket(r *report.Report, in remedy.Invocation) *ticket {
	t := &ticket{
		Kicker:   "Maintenance report",
		Forecast: forecast(r),
		Length:   lengthOf(r),
		Timeline: newGantt(r),
		Memory:   newMemoryChart(r),
		Warnings: warningNotes(r),
	}
	if t.Forecast {
		t.Kicker = "Maintenance plan"
	}
	t.Tone, t.Verdict, t.Detail = verdictOf(r)
	if commandOf(r) != report.CommandRestore && !Failed(r) {
		t.Downtime = newDowntime(r)
		t.Figures = figuresOf(r)
	}
	for _, section := range []struct {
		title string
		find  func(report.Node) []problem
	}{
		{"What stands in the way", blockers},
		{"What could not be put back", func(n report.Node) []problem { return problems(n.Unrestored) }},
		{"What is not finished", func(n report.Node) []problem { return problems(unfinished(n)) }},
	} {
		if items := problemItems(r.Nodes, section.find, in); len(items) > 0 {
			t.Problems = append(t.Problems, problemSection{Title: section.title, Items: items})
		}
	}
	for _, n := range only(r.Nodes, func(report.Node) bool { return commandOf(r) != report.CommandRoll }) {
		for _, group := range groupBy(n.Undone, func(f report.Finding) report.Object { return f.Object }) {
			t.Undone = append(t.Undone, note{
				plainNoun(group[0].Kind) + " " + group[0].Object.String(),
				strings.Join(collect(group, func(f report.Finding) string { return f.Message }), "; "),
			})
		}
	}
	return t
}

func verdictOf(r *report.Report) (tone, verdict, detail string) {
	servers := text.Count(len(r.Nodes), "server")
	command := commandOf(r)
	which := func(wanted func(report.Result) bool) string {
		return text.Some(names(only(r.Nodes, func(n report.Node) bool { return wanted(n.Result) })))
	}
	all := text.Some(names(r.Nodes))
	switch {
	case Failed(r):
		return "bad", "This could not be run", r.Error
	case command == report.CommandRecover && r.Result == report.Recovered:
		return "good", "The VMs of a failed server run again", all + "."
	case command == report.CommandRecover && r.Result == report.Drainable:
		return "good", "The VMs of a failed server can be started elsewhere", all + "."
	case command == report.CommandRecover:
		return "bad", "The VMs of a failed server do not all run again", all + "."
	case r.Result == report.Blocked:
		return "bad", "This maintenance cannot go ahead yet",
			which(func(result report.Result) bool { return result == report.Blocked }) +
				" cannot be emptied safely. Nothing has been changed."
	case r.Result == report.Incomplete && r.DryRun && command == report.CommandRoll:
		return "bad", "Only part of this maintenance can go ahead",
			fmt.Sprintf("%d of %s will be emptied and maintained, %s. Left out: %s.",
				len(scheduled(r)), servers, pace(r),
				which(func(result report.Result) bool { return result != report.Drainable }))
	case r.Result == report.Incomplete:
		return "bad", "This maintenance was not finished",
			"Not finished: " +
				which(func(result report.Result) bool {
					return result != report.Drained && result != report.Restored
				}) + ". The cause: " + r.Error + "."
	case command == report.CommandRestore && r.DryRun:
		return "good", servers + " can go back into service", all + "."
	case command == report.CommandRestore:
		return "good", "Back in service: " + servers, all + "."
	case r.Result == report.Drained:
		return "good", "Emptied, and safe to reboot: " + servers, all + "."
	case r.Result == report.Restored:
		return "good", "This maintenance is finished", "Maintained, and back in service: " + all + "."
	}
	how := map[report.Command]string{
		report.CommandCheck: "can be emptied, each on its own",
		report.CommandRoll:  "will be emptied and maintained, " + pace(r),
	}[command]
	if how == "" {
		how = "will be emptied for maintenance"
	}
	return "good", "This maintenance can go ahead", fmt.Sprintf("%s %s: %s.", servers, how, all)
}

func pace(r *report.Report) string {
	if r.Schedule != nil && r.Schedule.Peak > 1 {
		return fmt.Sprintf("up to %d at a time", r.Schedule.Peak)
	}
	return "one after another"
}

func lengthOf(r *report.Report) length {
	const stamp = "2 Jan 2006, 15:04:05"
	e := r.Estimate
	switch {
	case !forecast(r) && !r.StartedAt.IsZero():
		l := length{
			Label: "It took", Value: text.Duration(r.FinishedAt.Sub(r.StartedAt).Seconds()),
			Detail: fmt.Sprintf("%s to %s UTC", r.StartedAt.UTC().Format(stamp), clockTime(r, r.FinishedAt)),
		}
		if r.User != "" {
			l.Aside = "Run by " + r.User + ". "
		}
		if e.Basis != "" {
			l.Aside += "The plan expected about " + text.Duration(e.Seconds) + "."
		}
		return l
	case e.Basis == "":
		return length{}
	}
	l := length{
		Label: "Expected length", Value: "about " + text.Duration(e.Seconds),
		Detail: fmt.Sprintf("%s at best, %s at worst", text.Duration(e.Low), text.Duration(e.High)),
		Basis:  "What the times rest on: " + e.Basis + ".",
	}
	if commandOf(r) != report.CommandRestore && !slices.ContainsFunc(r.Nodes, hasStage(report.StageMaintain)) {
		l.Label = "Expected time to empty"
		l.Detail = l.Detail + ". The work on the servers comes on top."
	}
	return l
}

func hasStage(stage report.Stage) func(report.Node) bool {
	return func(n report.Node) bool {
		return slices.ContainsFunc(n.Timeline, func(span report.Span) bool { return span.Stage == stage })
	}
}

// clockTime has the date only if that is not the day on which the run began.
func clockTime(r *report.Report, t time.Time) string {
	if t.UTC().YearDay() != r.StartedAt.UTC().YearDay() {
		return t.UTC().Format("2 Jan, 15:04:05")
	}
	return t.UTC().Format(time.TimeOnly)
}

func plainNoun(kind string) string {
	switch kind {
	case report.KindNode:
		return "server"
	case report.KindBudget:
		return "availability rule"
	}
	return noun(kind)
}

func problemItems(nodes []report.Node, find func(report.Node) []problem, in remedy.Invocation) (items []problemItem) {
	var found []problem
	servers := map[report.Object][]string{}
	for _, n := range nodes {
		for _, f := range find(n) {
			servers[f.Object] = append(servers[f.Object], n.Name)
			if len(servers[f.Object]) == 1 || f.Kind == report.KindNode {
				found = append(found, f)
			}
		}
	}
	for _, group := range groupProblems(found) {
		first := group[0]
		objects := collect(group, func(f problem) string { return f.Object.String() })
		item := problemItem{Subject: plainNoun(first.Kind) + " " + objects[0], Message: first.Message}
		if len(group) > 1 {
			item.Subject = text.Count(len(group), plainNoun(first.Kind)) + ": " + text.Some(objects)
		}
		if on := slices.Concat(collect(group, func(f problem) []string {
			return servers[f.Object]
		})...); first.Kind != report.KindNode {
			item.Servers = text.Some(slices.Compact(slices.Sorted(slices.Values(on))))
		}
		item.Details = collect(first.rejected, func(r report.Rejection) note {
			return note{text.Some(r.Nodes), r.Message}
		})
		item.Remedies = collect(mergeRemedies(group), func(fix remedy.Remedy) spelledWay {
			return spelledWay{fix.Prose, in.Line(fix)}
		})
		items = append(items, item)
	}
	return items
}

// warningNotes says a thing once, however many servers it is true of.
func warningNotes(r *report.Report) []note {
	var each []note
	for _, n := range r.Nodes {
		each = append(each, collect(n.Warnings, func(warning string) note { return note{n.Name, warning} })...)
		for _, b := range only(n.Budgets, func(b report.Budget) bool {
			return b.Action == report.BudgetWait && planned(n)
		}) {
			each = append(each, note{
				n.Name,
				"the work waits, for a time that is not in the estimate, on the availability rule " + b.Ref().String() + " (" + b.Message + ")",
			})
		}
	}
	if r.Schedule != nil && forecast(r) {
		each = append(each,
			collect(r.Schedule.Narrowed, func(f report.Finding) note {
				return note{f.Name, "it has to wait for its turn: " + f.Message}
			})...)
	}
	return slices.Concat(
		collect(r.Warnings, func(warning string) note { return note{Text: warning} }),
		collect(groupBy(each, func(n note) string { return n.Text }), func(group []note) note {
			return note{text.Some(collect(group, func(n note) string { return n.Subject })), group[0].Text}
		}),
	)
}
