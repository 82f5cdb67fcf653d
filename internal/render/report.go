package render

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

func names(nodes []report.Node) []string {
	return collect(nodes, func(n report.Node) string { return n.Name })
}

// Text returns a report as the command that made it words it.
func Text(r *report.Report, style Style) string {
	if Failed(r) {
		return "error: " + text.Clean(r.Error) + "\n"
	}
	// A roll that is run again once it has finished has no nodes either, and words that itself.
	if len(r.Nodes) == 0 && commandOf(r) != report.CommandRoll {
		p := &page{Style: style}
		p.warnings(r.Warnings)
		p.heading(bold, "The report lists no node. Its result is: %s.", r.Result)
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
	default:
		return Drain(r, style)
	}
}

// Failed reports whether a report has nothing to tell but its error.
func Failed(r *report.Report) bool {
	return r.Result == report.Error || r.Error != "" && len(r.Nodes) == 0
}

// commandOf has to guess for a report of an earlier release.
func commandOf(r *report.Report) report.Command {
	switch {
	case r.Command != "":
		return r.Command
	case r.DryRun && len(r.Nodes) > 1 && planned(r.Nodes[0]):
		return report.CommandCheck // That claims the least.
	case !slices.ContainsFunc(r.Nodes, func(n report.Node) bool { return n.Result == report.Restored }):
		return report.CommandDrain
	case slices.ContainsFunc(r.Nodes, func(n report.Node) bool { return len(n.VMs)+len(n.Pods) > 0 }):
		return report.CommandRoll
	}
	return report.CommandRestore
}

// Drain returns the text for a drain, or for the plan of one. Its last paragraph is the verdict.
func Drain(r *report.Report, style Style) string {
	p := &page{Style: style}
	subject := text.Some(names(r.Nodes))
	for _, n := range r.Nodes {
		if planned(n) {
			p.plan(n)
		} else if p.Wide {
			p.costs(n)
		}
		p.aftermath(n)
	}
	p.warnings(r.Warnings)
	p.alternatives(r.Nodes)
	switch r.Result {
	case report.Drainable:
		p.estimate("It should take", r.Estimate)
		p.heading(green, "%s can be drained: %s.", subject, tally(r.Nodes, false))
	case report.Blocked:
		p.blocked(r, subject+" cannot be drained")
	case report.Drained:
		p.heading(green, "%s drained, and safe to reboot: %s.", subject, tally(r.Nodes, true))
		p.remedy("", remedy.Say("afterwards").Restore(names(r.Nodes)...))
	default:
		p.heading(red, "%s NOT drained: %s.",
			text.Some(names(only(r.Nodes, func(n report.Node) bool { return n.Result != report.Drained }))), r.Error)
		p.textf(plain, "", "So far: %s.", tally(r.Nodes, true))
		if slices.ContainsFunc(r.Nodes, func(n report.Node) bool {
			return slices.ContainsFunc(n.Remaining, func(f report.Finding) bool { return f.Flag != "" })
		}) {
			p.remedy("", remedy.Say("to carry on, take one of the ways above"))
		} else {
			p.remedy("", remedy.Say("to carry on, run the same command again"))
		}
		if !slices.ContainsFunc(r.Nodes, func(n report.Node) bool { return len(n.Undone) > 0 }) {
			p.remedy("", remedy.Say("to call it off").Restore(names(r.Nodes)...))
		}
	}
	return p.String()
}

// aftermath adds what a reader has to know of a node that has been worked on.
func (p *page) aftermath(n report.Node) {
	if planned(n) {
		p.leftovers(n)
		return
	}
	if off := only(n.VMs, func(vm report.VM) bool {
		return vm.Done && vm.Action == report.VMStop
	}); len(off) > 0 && len(n.Undone) == 0 {
		p.heading(yellow, "Stopped on %s", n.Name)
		p.table("  ", collect(off, func(vm report.VM) row {
			return row{cells: []string{"VM", vm.Namespace + "/" + vm.Name}, note: vm.Message}
		}))
	}
	p.warnings(n.Warnings)
	p.leftovers(n)
	if len(n.Undone) > 0 {
		p.heading(bold, "Put back on %s", n.Name)
		p.undone(n.Undone)
	}
}

func (p *page) blocked(r *report.Report, verdict string) {
	count := 0
	for _, n := range r.Nodes {
		count += len(n.AllBlockers())
	}
	p.heading(red, "%s: %s. Nothing was changed.", verdict, text.Count(count, "blocker"))
	if flags := missingFlags(r.Nodes); len(flags) > 0 {
		p.remedy("", remedy.Say("if you accept what each flag costs").With(flags...))
	}
}

// Check returns a row for each node, and then the downtime, the waits and the blockers.
func Check(r *report.Report, style Style) string {
	p := &page{Style: style}
	p.overview(r.Nodes, false)
	blocked := only(r.Nodes, func(n report.Node) bool { return n.Result == report.Blocked })
	for _, n := range r.Nodes {
		p.costs(n)
	}
	p.blockersOf(blocked...)
	if down := only(r.Nodes, func(n report.Node) bool { return n.NotReady && !n.InMaintenance }); len(down) > 0 {
		p.heading(red, "Not Ready, and so dead or cut off: %s.", text.Some(names(down)))
	}
	p.warnings(r.Warnings)
	p.alternatives(r.Nodes)
	if len(blocked) == 0 {
		p.estimate("One after another, and without their reboots, they should take", r.Estimate)
	}
	switch {
	case len(blocked) > 0:
		p.heading(red, "%d of %s cannot be drained: %s.",
			len(blocked), text.Count(len(r.Nodes), "node"), text.Some(names(blocked)))
	default:
		p.heading(green, "Every node can be drained on its own.")
	}
	if i := slices.IndexFunc(r.Nodes, func(n report.Node) bool { return len(n.Warnings) > 0 }); i >= 0 {
		p.Invocation.Plan = true
		args := append([]string{r.Nodes[i].Name}, style.Invocation.Planning...)
		p.remedy("", remedy.Say("for a node's plan and warnings").Run(remedy.ProgramVMDrain, args...))
	}
	return p.String()
}

func (p *page) blockersOf(nodes ...report.Node) {
	for _, n := range nodes {
		if found := blockers(n); len(found) > 0 {
			p.heading(red, "Blockers on %s", n.Name)
			p.problems(bold, found)
		}
	}
}

func (p *page) overview(nodes []report.Node, moves bool) {
	rows := []row{
		{tint: faint, cells: []string{"NODE", "RESULT", "MIGRATE", "SHUT DOWN", "EVICT", "RELAX", "TIME", "WARNINGS"}},
	}
	for _, n := range nodes {
		migrating := only(n.VMs, func(vm report.VM) bool {
			return vm.Action == report.VMMigrate || vm.Action == report.VMHandover
		})
		r := row{cells: append([]string{n.Name, string(n.Result)}, collect([]int{
			len(migrating),
			len(only(n.VMs, func(vm report.VM) bool {
				return vm.Action == report.VMRestart || vm.Action == report.VMStop
			})),
			len(only(n.Pods, func(pod report.Pod) bool { return pod.Action == report.PodEvict })),
			len(only(n.Budgets, func(b report.Budget) bool { return b.Action == report.BudgetRelax })),
		}, strconv.Itoa)...)}
		r.cells = append(r.cells, timeOf(n), strconv.Itoa(len(n.Warnings)))
		if n.InMaintenance {
			r.note = "in maintenance"
		} else if n.NotReady {
			r.note = "down"
		}
		if n.Result == report.Blocked || n.Result == report.Incomplete {
			r.tint = red
		}
		if moves {
			r.cells = r.cells[:7]
			r.note = targets(only(migrating, func(report.VM) bool { return n.Result != report.Blocked }))
		}
		rows = append(rows, r)
	}
	if moves {
		rows[0].cells = rows[0].cells[:7]
		rows[0].note = "MOVES"
	}
	p.table("", rows)
}

// timeOf returns the time that a node should take, or that it took.
func timeOf(n report.Node) string {
	last := len(n.Timeline) - 1
	switch {
	case n.Result == report.Drainable && n.Estimate.Basis != "":
		return text.Duration(n.Estimate.Seconds)
	case !planned(n) && last >= 0:
		return text.Duration(n.Timeline[last].End - n.Timeline[0].Start)
	}
	return "-"
}

// costs names the VMs that go down on a node, and the budgets that are opened or waited for. When wide, it
// names every VM.
func (p *page) costs(n report.Node, warnings ...string) {
	rows := only(p.vmRows(n.VMs), func(r row) bool { return p.Wide || isCostly(r) })
	if planned(n) {
		rows = append(rows, only(budgetRows(n.Budgets), isCostly)...)
	}
	if len(rows)+len(warnings) > 0 {
		p.heading(bold, "On %s", n.Name)
		p.table("  ", rows)
	}
	for _, warning := range warnings {
		p.text(plain, "  - ", warning)
	}
}

// Restore returns the text for a restore, or for the plan of one.
func Restore(r *report.Report, style Style) string {
	p := &page{Style: style}
	title := "Put back on %s"
	verdict := "%s restored."
	if r.DryRun {
		title = "A restore of %s would leave"
		verdict = "%s can be restored. Nothing was changed."
	}
	changes := 0
	for _, n := range r.Nodes {
		changes += len(n.Undone)
		if len(n.Undone) > 0 {
			p.heading(bold, title, n.Name)
			p.undone(n.Undone)
		}
		p.warnings(n.Warnings)
		p.leftovers(n)
	}
	subject := text.Some(names(r.Nodes))
	switch {
	case r.Result != report.Restored:
		p.heading(red, "%s NOT restored: %s.",
			text.Some(names(only(r.Nodes, func(n report.Node) bool { return n.Result != report.Restored }))), r.Error)
		if slices.ContainsFunc(r.Nodes, func(n report.Node) bool { return len(n.Remaining) > 0 }) {
			p.remedy("", remedy.Say("to carry on, run the same command again"))
		}
	case changes == 0:
		p.heading(green, "%s: nothing to put back.", subject)
	default:
		p.heading(green, "%s", fmt.Sprintf(verdict, subject))
	}
	return p.String()
}
