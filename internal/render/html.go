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
	// Title says whether this is a plan or a report.
	Title string
	banner
	Forecast bool
	Length   length
	// Origin says which cluster the report is of, when it was planned, and with which command.
	Origin   []note
	Figures  []figure
	Problems []problemSection
	// Downtime is nil for a restore, which has Undone.
	Downtime *downtime
	// Room has the VMs of other servers that move out of the way.
	Room     []note
	Margin   *marginSection
	Undone   []note
	Timeline *gantt
	Memory   *memoryChart
	Warnings []note
}

// banner is the outcome, at the top of the page.
type banner struct {
	// Tone is the CSS class good or bad.
	Tone            string
	Verdict, Detail string
}

// length is how long the work takes, as forecast or as measured.
type length struct{ Label, Value, Detail, Aside, Basis string }

// note is something that is said of some servers or objects.
type note struct{ Subject, Text string }

type problemSection struct {
	Title string
	Items []problemItem
}

// problemItem is a cause with its objects. One with no Message has the remedies that several causes share.
type problemItem struct {
	Subject, Servers, Message string
	Details                   []note
	Remedies                  []remedyItem
}

type remedyItem struct{ Prose, Command string }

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
		Title:    "Maintenance report",
		banner:   bannerOf(r),
		Forecast: isPlan(r),
		Length:   lengthOf(r),
		Origin:   originOf(r, in),
		Room:     roomNotes(r),
		Margin:   newMarginSection(r),
		Timeline: newGantt(r),
		Memory:   newMemoryChart(r),
		Warnings: warningNotes(r),
	}
	if t.Forecast {
		t.Title = "Maintenance plan"
	}
	if commandOf(r) != report.CommandRestore && !Failed(r) {
		t.Downtime = newDowntime(r)
		t.Figures = figuresOf(r)
	}
	t.addProblems("What stands in the way", blockers(r.Nodes), in)
	t.addProblems("What could not be put back", unrestored(r.Nodes), in)
	t.addProblems("What is not finished", unfinished(r.Nodes), in)
	if commandOf(r) == report.CommandRoll {
		t.Undone = transform(r.BringBack, broughtBackNote)
	} else {
		t.Undone = undoneNotes(r.Nodes)
	}
	return t
}

// originOf leaves out what a report does not say, as one of an earlier release does not.
func originOf(r *report.Report, in remedy.Invocation) []note {
	var origin []note
	if r.Context != "" {
		origin = append(origin, note{"Cluster", r.Context})
	}
	if !r.PlannedAt.IsZero() {
		origin = append(origin, note{"Planned", r.PlannedAt.UTC().Format(dateAndTime) + " UTC"})
	}
	if len(r.Arguments) > 0 {
		origin = append(origin, note{"Command", in.VMDrainLine(r.Arguments)})
	}
	return origin
}

func undoneNotes(nodes []report.Node) []note {
	var notes []note
	for _, n := range nodes {
		for _, f := range onePerObject(n.Undone) {
			notes = append(notes, note{plainNoun(f.Kind) + " " + f.Object.String(), f.Message})
		}
	}
	return notes
}

func broughtBackNote(m report.Move) note {
	return note{labelOfMove(m), "moved back " + routeOf(m) + ", while running"}
}

func bannerOf(r *report.Report) banner {
	switch {
	case Failed(r):
		return banner{"bad", "This could not be run", r.Error}
	case commandOf(r) == report.CommandRecover:
		return recoveryBanner(r)
	case commandOf(r) == report.CommandShutdown:
		return shutdownBanner(r)
	case r.Result == report.Blocked:
		blocked := nodeList(withResult(r.Nodes, report.Blocked))
		detail := blocked + " cannot be emptied safely. Nothing has been changed."
		return banner{"bad", "This maintenance cannot go ahead yet", detail}
	case r.Result == report.Incomplete:
		return incompleteBanner(r)
	}
	return successBanner(r)
}

func recoveryBanner(r *report.Report) banner {
	detail := nodeList(r.Nodes) + "."
	switch r.Result {
	case report.Recovered:
		return banner{"good", "The VMs of a failed server run again", detail}
	case report.Drainable:
		return banner{"good", "The VMs of a failed server can be started elsewhere", detail}
	}
	return banner{"bad", "The VMs of a failed server do not all run again", detail}
}

func incompleteBanner(r *report.Report) banner {
	if r.DryRun && commandOf(r) == report.CommandRoll {
		servers := text.Count(len(r.Nodes), "server")
		leftOut := nodeList(withoutResult(r.Nodes, report.Drainable))
		detail := fmt.Sprintf("%d of %s will be emptied and maintained, %s. Left out: %s.",
			len(scheduledNodes(r)), servers, howManyAtOnce(r), leftOut)
		return banner{"bad", "Only part of this maintenance can go ahead", detail}
	}
	unfinished := filter(r.Nodes, func(n report.Node) bool {
		return !slices.Contains([]report.Result{report.Drained, report.Restored, report.LeftOut}, n.Result)
	})
	detail := fmt.Sprintf("Not finished: %s. The cause: %s.", nodeList(unfinished), r.Error)
	return banner{"bad", "This maintenance was not finished", detail}
}

func successBanner(r *report.Report) banner {
	const goAhead = "This maintenance can go ahead"
	nodes := withoutResult(r.Nodes, report.LeftOut)
	servers := text.Count(len(nodes), "server")
	names := nodeList(nodes) + "."
	command := commandOf(r)
	switch {
	case command == report.CommandRestore && len(nodes) == 0:
		return banner{"good", "There is no server to put back into service", ""}
	case command == report.CommandRestore && r.DryRun:
		return banner{"good", servers + " can go back into service", names}
	case command == report.CommandRestore:
		return banner{"good", "Back in service: " + servers, names}
	case r.Result == report.Drained:
		return banner{"good", "Emptied, and safe to reboot: " + servers, names}
	case r.Result == report.Restored:
		return banner{"good", "This maintenance is finished", "Maintained, and back in service: " + names}
	case command == report.CommandCheck:
		return banner{"good", goAhead, servers + " can be emptied, each on its own: " + names}
	case command == report.CommandRoll:
		return banner{"good", goAhead, servers + " will be emptied and maintained, " + howManyAtOnce(r) + ": " + names}
	}
	return banner{"good", goAhead, servers + " will be emptied for maintenance: " + names}
}

func howManyAtOnce(r *report.Report) string {
	if r.Schedule != nil && r.Schedule.Peak > 1 {
		return fmt.Sprintf("up to %d at a time", r.Schedule.Peak)
	}
	return "one after another"
}

const dateAndTime = "2 Jan 2006, 15:04:05"

// lengthOf returns how long a run took, or how long a plan should take. It is empty if neither is known.
func lengthOf(r *report.Report) length {
	if !isPlan(r) && !r.StartedAt.IsZero() {
		return measuredLength(r)
	}
	e := r.Estimate
	if e.Basis == "" {
		return length{}
	}
	l := length{
		Label:  "Expected length",
		Value:  "about " + text.Duration(e.Seconds),
		Detail: fmt.Sprintf("%s at best, %s at worst", text.Duration(e.Low), text.Duration(e.High)),
		Basis:  "What the times rest on: " + e.Basis + ".",
	}
	if commandOf(r) == report.CommandShutdown {
		l.Label = "Time until the VMs are off"
		l.Value = exactDuration(e.Seconds) + " at most"
		l.Detail = "Shutting the servers down comes on top."
	} else if commandOf(r) != report.CommandRestore && !slices.ContainsFunc(r.Nodes, hasStage(report.StageMaintain)) {
		l.Label = "Expected time to empty"
		l.Detail += ". The work on the servers comes on top."
	}
	return l
}

func measuredLength(r *report.Report) length {
	l := length{
		Label:  "It took",
		Value:  text.Duration(r.FinishedAt.Sub(r.StartedAt).Seconds()),
		Detail: fmt.Sprintf("%s to %s UTC", r.StartedAt.UTC().Format(dateAndTime), clockTime(r, r.FinishedAt)),
	}
	// The user and the estimate of a roll that was resumed are those of its last run.
	if r.PlannedAt.After(r.StartedAt) {
		l.Aside = "The roll was run more than once, last at " + clockTime(r, r.PlannedAt) + " UTC."
		return l
	}
	if r.User != "" {
		l.Aside = "Run by " + r.User + ". "
	}
	if r.Estimate.Basis != "" {
		l.Aside += "The plan expected about " + text.Duration(r.Estimate.Seconds) + "."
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

// plainNoun is what a reader who does not know Kubernetes would call a kind.
func plainNoun(kind string) string {
	switch kind {
	case report.KindNode:
		return "server"
	case report.KindBudget:
		return "availability rule"
	}
	return noun(kind)
}

// addProblems adds a section, if there are any problems, in which each cause and each remedy stands once.
func (t *ticket) addProblems(title string, problems []problem, in remedy.Invocation) {
	if len(problems) == 0 {
		return
	}
	section := problemSection{Title: title}
	byCause, byRemedy := groupProblems(problems)
	for _, group := range byCause {
		first := group.members[0]
		item := problemItem{
			Subject:  listByKind(objectsOf(group.members), plainNoun),
			Message:  first.Message,
			Remedies: remedyItems(group.remedies, in),
		}
		if first.Kind != report.KindNode {
			item.Servers = text.ShortList(sortedUnique(nodesOf(group.members)))
		}
		for _, rejection := range first.rejected {
			item.Details = append(item.Details, note{text.ShortList(rejection.Nodes), rejection.Message})
		}
		section.Items = append(section.Items, item)
	}
	for _, group := range byRemedy {
		section.Items = append(section.Items, problemItem{
			Subject:  "For " + listByKind(objectsOf(group.members), plainNoun),
			Remedies: remedyItems(group.remedies, in),
		})
	}
	t.Problems = append(t.Problems, section)
}

func remedyItems(remedies []remedy.Remedy, in remedy.Invocation) []remedyItem {
	return transform(remedies, func(fix remedy.Remedy) remedyItem { return remedyItem{fix.Prose, in.CommandLine(fix)} })
}

// warningNotes returns each warning once, however many servers it is true of.
func warningNotes(r *report.Report) []note {
	notes := transform(r.Warnings, func(warning string) note { return note{Text: warning} })
	for _, w := range append(warningsOf(r.Nodes), waitWarnings(r)...) {
		notes = append(notes, note{text.ShortList(w.nodes), w.text})
	}
	if leftOut := withResult(r.Nodes, report.LeftOut); len(leftOut) > 0 {
		notes = append(notes, note{strings.Join(nodeNames(leftOut), ", "), "still " + leftOutBecause})
	}
	return append(notes, attachedNotes(r)...)
}

// waitWarnings returns what a plan's nodes have to wait for.
func waitWarnings(r *report.Report) []warning {
	const waitsForBudget = "the work waits, for a time that is not in the estimate, on the availability rule %s (%s)"
	var waits []warning
	for _, n := range filter(r.Nodes, isNodePlan) {
		for _, b := range n.Budgets {
			if b.Action == report.BudgetWait {
				waits = append(waits, warning{[]string{n.Name}, fmt.Sprintf(waitsForBudget, b.Ref(), b.Message)})
			}
		}
	}
	if r.Schedule != nil && isPlan(r) {
		for _, f := range r.Schedule.Narrowed {
			waits = append(waits, warning{[]string{f.Name}, "it has to wait for other servers: " + f.Message})
		}
	}
	return mergeWarnings(waits)
}
