package render

import (
	"fmt"
	"slices"
	"strings"

	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// maxListed is the most like items, such as routine migrations, that are listed one by one.
const maxListed = 12

// plan prints the blockers of some nodes, and then what would be done on each.
func (p *printer) plan(nodes []report.Node) {
	p.blockers(nodes)
	for _, n := range nodes {
		rows := slices.Concat(p.vmRows(n.VMs), podRows(n.Pods), budgetRows(n.Budgets))
		if len(rows) == 0 {
			continue
		}
		if n.Result == report.Blocked {
			p.heading(bold, "The rest of the plan for %s", n.Name)
		} else {
			p.heading(bold, "Plan for %s", n.Name)
		}
		// What disrupts comes first, since it is what the reader has to agree to.
		routine := filter(rows, func(r row) bool { return !isDisruptive(r) })
		p.table("  ", append(filter(rows, isDisruptive), routine...))
	}
	p.movesForRoom(nodes)
}

// disruptions prints, for each node, the VMs that go down and the budgets that are opened or waited for.
// When wide, it names every VM. Nodes that have the same rows share a table.
func (p *printer) disruptions(nodes []report.Node) {
	rowsOf := func(n report.Node) []row {
		rows := filter(p.vmRows(n.VMs), func(r row) bool { return p.Wide || isDisruptive(r) })
		if isNodePlan(n) {
			rows = append(rows, filter(budgetRows(n.Budgets), isDisruptive)...)
		}
		return rows
	}
	for _, same := range groupBy(nodes, func(n report.Node) string { return fmt.Sprintf("%q", rowsOf(n)) }) {
		if rows := rowsOf(same[0]); len(rows) > 0 {
			p.heading(bold, "On %s", strings.Join(nodeNames(same), ", "))
			p.table("  ", rows)
		}
	}
}

// avoidableDowntime prints how a plan could do without restarting a VM or opening a budget.
func (p *printer) avoidableDowntime(nodes []report.Node) {
	var restarts, openings []report.Finding
	for _, n := range filter(nodes, isNodePlan) {
		for _, vm := range n.VMs {
			if vm.Action == report.VMRestart && vm.Remedies != "" {
				restarts = append(restarts, report.Finding{Object: vm.Ref(), Why: vm.Why})
			}
		}
		for _, b := range n.Budgets {
			if b.Action == report.BudgetRelax && b.Remedies != "" {
				openings = append(openings, report.Finding{Object: b.Ref(), Why: b.Why})
			}
		}
	}
	p.alternative("Restarting %s can be avoided.", restarts)
	p.alternative("Opening PDB %s can be avoided.", openings)
}

// alternative prints the remedies that some objects have in common. The title has a %s for their names.
func (p *printer) alternative(title string, findings []report.Finding) {
	if len(findings) == 0 {
		return
	}
	names := transform(findings, func(f report.Finding) string { return f.Object.String() })
	p.heading(plain, title, text.ShortList(sortedUnique(names)))
	p.remedies("", remedy.Decode(findings[0].Remedies)...)
}

// estimate prints how long a plan should take. A report of an earlier release has none.
func (p *printer) estimate(opening string, e report.Estimate) {
	if e.Basis == "" {
		return
	}
	p.heading(plain, "%s about %s (%s to %s).",
		opening, text.Duration(e.Seconds), text.Duration(e.Low), text.Duration(e.High))
	p.paragraph(faint, "", "Basis: "+e.Basis+".")
}

// isDisruptive reports whether a row of a plan means downtime, lost data or a wait.
func isDisruptive(r row) bool { return r.color == yellow }

func isRoutine(vm report.VM) bool { return vm.Reason == report.ReasonLiveMigratable }

// vmRows returns a row for each VM that is not blocked. Many routine migrations share one, unless the style is wide.
func (p *printer) vmRows(vms []report.VM) []row {
	routine := filter(vms, isRoutine)
	listed := filter(vms, func(vm report.VM) bool { return vm.Action != report.VMBlocked })
	if len(routine) <= maxListed || p.Wide {
		return transform(listed, p.vmRow)
	}
	listed = slices.DeleteFunc(listed, isRoutine)
	return append(transform(listed, p.vmRow), row{
		color: green,
		cells: []string{"migrate", text.Count(len(routine), "VM"), text.Size(totalMemory(routine)), ""},
		note:  countByTarget(routine),
	})
}

func (p *printer) vmRow(vm report.VM) row {
	var size, target string
	if vm.MemoryBytes > 0 {
		size = text.Size(vm.MemoryBytes)
	}
	if vm.Target != "" {
		target = "to " + vm.Target
	}
	r := row{color: yellow, cells: []string{string(vm.Action), label(vm.Ref()), size, target}, note: vm.Message}
	if vm.Action == report.VMMigrate {
		r.color = green
	}
	if vm.Seconds > 0 {
		r.cells = append(r.cells, "took "+text.Duration(vm.Seconds))
	} else if p.Wide && vm.EstimatedSeconds > 0 {
		r.cells = append(r.cells, "~"+text.Duration(vm.EstimatedSeconds))
	}
	if vm.Ahead && r.note == "" {
		r.note = "ahead of the cordon"
	}
	if vm.Order != 0 && shutsDown(vm) {
		r.note = fmt.Sprintf("order %d; %s", vm.Order, r.note)
	}
	return r
}

func totalMemory(vms []report.VM) int64 {
	var bytes int64
	for _, vm := range vms {
		bytes += vm.MemoryBytes
	}
	return bytes
}

// countByTarget returns "3 to n2, 1 to n3".
func countByTarget(vms []report.VM) string {
	placed := filter(vms, func(vm report.VM) bool { return vm.Target != "" })
	groups := groupBy(placed, func(vm report.VM) string { return vm.Target })
	slices.SortFunc(groups, func(a, b []report.VM) int { return strings.Compare(a[0].Target, b[0].Target) })
	return text.ShortList(transform(groups, func(group []report.VM) string {
		return fmt.Sprintf("%d to %s", len(group), group[0].Target)
	}))
}

// budgetRows returns a row for each budget that is not blocked. Those that are simply respected share one.
func budgetRows(budgets []report.Budget) []row {
	var rows []row
	var respected []string
	for _, b := range budgets {
		name := b.Ref().String()
		cells := []string{string(b.Action), label(b.Ref())}
		switch b.Action {
		case report.BudgetRespect:
			respected = append(respected, name)
		case report.BudgetWait:
			note := b.Message + " (--relax-pdb=" + name + " overrides it)"
			rows = append(rows, row{color: yellow, cells: cells, note: note})
		case report.BudgetRelax:
			rows = append(rows, row{color: yellow, cells: cells, note: b.Message})
		case report.BudgetSurge:
			rows = append(rows, row{color: green, cells: cells, note: b.Message})
		}
	}
	if len(respected) > 0 {
		cells := []string{"respect", text.Count(len(respected), "PDB")}
		rows = append(rows, row{cells: cells, note: text.ShortList(respected)})
	}
	return rows
}

// podRows returns one row for each action and reason among the pods that are not blocked.
func podRows(pods []report.Pod) []row {
	type decision struct {
		action report.PodAction
		reason report.Reason
	}
	pods = filter(pods, func(pod report.Pod) bool { return pod.Action != report.PodBlocked })
	groups := groupBy(pods, func(pod report.Pod) decision { return decision{pod.Action, pod.Reason} })
	rows := transform(groups, podRow)
	slices.SortStableFunc(rows, func(a, b row) int { return strings.Compare(a.cells[0], b.cells[0]) })
	return rows
}

// podRow sums up pods that have the same action and reason.
func podRow(pods []report.Pod) row {
	first := pods[0]
	r := row{cells: []string{string(first.Action), text.Count(len(pods), "pod")}}
	switch first.Reason {
	case report.ReasonManaged:
		namespaces := transform(pods, func(pod report.Pod) string { return pod.Namespace })
		r.note = "in " + text.ShortList(sortedUnique(namespaces))
	case report.ReasonDaemonSet:
		r.note = "of DaemonSets"
	case report.ReasonMirror:
		r.note = "static"
	case report.ReasonFinished:
		r.note = "already ended"
	case report.ReasonNotSelected:
		r.note = "outside --pod-selector"
	default:
		names := transform(pods, func(pod report.Pod) string { return pod.Namespace + "/" + pod.Name })
		r.color = yellow
		r.note = text.ShortList(names) + ": " + first.Message
	}
	if early := filter(pods, func(pod report.Pod) bool { return pod.Overlaps }); len(early) > 0 {
		r.note += fmt.Sprintf("; %d while the VMs migrate", len(early))
	}
	return r
}
