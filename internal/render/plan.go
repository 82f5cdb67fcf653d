package render

import (
	"fmt"
	"slices"
	"strings"

	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// routineRows is the most routine migrations that get a row each.
const routineRows = 12

// plan adds what would be done on a node, the blockers first.
func (p *page) plan(n report.Node) {
	p.blockersOf(n)
	// What has a cost comes first, since it is what the reader has to agree to.
	rows := slices.Concat(p.vmRows(n.VMs), podRows(n.Pods), budgetRows(n.Budgets))
	rows = append(only(rows, isCostly), only(rows, func(r row) bool { return !isCostly(r) })...)
	switch {
	case len(rows) == 0:
	case n.Result == report.Blocked:
		p.heading(bold, "The rest of the plan for %s", n.Name)
		p.table("  ", rows)
	default:
		p.heading(bold, "Plan for %s", n.Name)
		p.table("  ", rows)
	}
	p.warnings(n.Warnings)
}

// alternatives says how the VMs that are to be restarted, and the services whose budget is to be opened, could
// be spared that.
func (p *page) alternatives(nodes []report.Node) {
	var spared []report.VM
	var surgeable []report.Budget
	for _, n := range only(nodes, planned) {
		spared = append(spared,
			only(n.VMs, func(vm report.VM) bool { return vm.Action == report.VMRestart && vm.Remedies != "" })...)
		surgeable = append(surgeable,
			only(n.Budgets, func(b report.Budget) bool {
				return b.Action == report.BudgetRelax && b.Remedies != ""
			})...)
	}
	if len(spared) > 0 {
		names := collect(spared, func(vm report.VM) string { return vm.Ref().String() })
		p.heading(plain, "%s need not be restarted.", text.Some(slices.Compact(slices.Sorted(slices.Values(names)))))
		p.remedy("", remedy.All(spared[0].Remedies)...)
	}
	if len(surgeable) > 0 {
		names := collect(surgeable, func(b report.Budget) string { return b.Ref().String() })
		p.heading(plain, "PDB %s need not be opened.", text.Some(slices.Compact(slices.Sorted(slices.Values(names)))))
		p.remedy("", remedy.All(surgeable[0].Remedies)...)
	}
}

// estimate adds how long a plan should take. A report of an earlier release has none.
func (p *page) estimate(subject string, e report.Estimate) {
	if e.Basis != "" {
		p.heading(plain, "%s about %s (%s to %s).",
			subject, text.Duration(e.Seconds), text.Duration(e.Low), text.Duration(e.High))
		p.text(faint, "", "Basis: "+e.Basis+".")
	}
}

func isCostly(r row) bool { return r.tint == yellow }

func isRoutine(vm report.VM) bool { return vm.Reason == report.ReasonLiveMigratable }

func (p *page) vmRows(vms []report.VM) []row {
	var rows []row
	routine := only(vms, isRoutine)
	summed := len(routine) > routineRows && !p.Wide
	for _, vm := range vms {
		if vm.Action == report.VMBlocked || summed && isRoutine(vm) {
			continue
		}
		r := row{
			tint:  green,
			cells: []string{string(vm.Action), "VM " + vm.Namespace + "/" + vm.Name, "", ""},
			note:  vm.Message,
		}
		if vm.MemoryBytes > 0 {
			r.cells[2] = text.Size(vm.MemoryBytes)
		}
		if vm.Target != "" {
			r.cells[3] = "to " + vm.Target
		}
		if vm.Seconds > 0 {
			r.cells = append(r.cells, "took "+text.Duration(vm.Seconds))
		} else if p.Wide && vm.EstimatedSeconds > 0 {
			r.cells = append(r.cells, "~"+text.Duration(vm.EstimatedSeconds))
		}
		if vm.Order != 0 && (vm.Action == report.VMRestart || vm.Action == report.VMStop) {
			r.note = fmt.Sprintf("order %d; %s", vm.Order, r.note)
		}
		if vm.Action != report.VMMigrate {
			r.tint = yellow
		}
		rows = append(rows, r)
	}
	if summed {
		rows = append(rows, row{
			tint:  green,
			cells: []string{"migrate", text.Count(len(routine), "VM"), text.Size(memory(routine)), ""},
			note:  targets(routine),
		})
	}
	return rows
}

func memory(vms []report.VM) (bytes int64) {
	for _, vm := range vms {
		bytes += vm.MemoryBytes
	}
	return bytes
}

// targets returns "3 to n2, 1 to n3".
func targets(vms []report.VM) string {
	groups := groupBy(only(vms, func(vm report.VM) bool { return vm.Target != "" }), func(vm report.VM) string {
		return vm.Target
	})
	slices.SortFunc(groups, func(a, b []report.VM) int { return strings.Compare(a[0].Target, b[0].Target) })
	return text.Some(collect(groups, func(group []report.VM) string {
		return fmt.Sprintf("%d to %s", len(group), group[0].Target)
	}))
}

func budgetRows(budgets []report.Budget) []row {
	var rows []row
	var respected []string
	for _, b := range budgets {
		name := b.Namespace + "/" + b.Name
		switch b.Action {
		case report.BudgetRespect:
			respected = append(respected, name)
		case report.BudgetWait:
			rows = append(rows, row{
				tint:  yellow,
				cells: []string{"wait", "PDB " + name},
				note:  b.Message + " (--relax-pdb=" + name + " overrides it)",
			})
		case report.BudgetRelax:
			rows = append(rows, row{tint: yellow, cells: []string{"relax", "PDB " + name}, note: b.Message})
		case report.BudgetSurge:
			rows = append(rows, row{tint: green, cells: []string{"surge", "PDB " + name}, note: b.Message})
		case report.BudgetBlocked:
		}
	}
	if len(respected) > 0 {
		rows = append(rows, row{
			cells: []string{"respect", text.Count(len(respected), "PDB")},
			note:  text.Some(respected),
		})
	}
	return rows
}

// podRows sums pods up by their reason.
func podRows(pods []report.Pod) []row {
	type kind struct {
		action report.PodAction
		reason report.Reason
	}
	var rows []row
	for _, group := range groupBy(pods, func(pod report.Pod) kind { return kind{pod.Action, pod.Reason} }) {
		first := group[0]
		r := row{cells: []string{string(first.Action), text.Count(len(group), "pod")}}
		names := text.Some(collect(group, func(pod report.Pod) string { return pod.Namespace + "/" + pod.Name }))
		switch {
		case first.Action == report.PodBlocked:
			continue
		case first.Reason == report.ReasonManaged:
			r.note = "in " +
				text.Some(slices.Compact(slices.Sorted(slices.Values(collect(group, func(pod report.Pod) string {
					return pod.Namespace
				})))))
		case slices.Contains([]report.Reason{
			report.ReasonDaemonSet, report.ReasonMirror, report.ReasonFinished, report.ReasonNotSelected,
		}, first.Reason):
			r.note = routineNote(first.Reason)
		default:
			r.tint = yellow
			r.note = names + ": " + first.Message
		}
		if early := len(only(group, func(pod report.Pod) bool { return pod.Overlaps })); early > 0 {
			r.note += fmt.Sprintf("; %d while the VMs migrate", early)
		}
		rows = append(rows, r)
	}
	slices.SortStableFunc(rows, func(a, b row) int { return strings.Compare(a.cells[0], b.cells[0]) })
	return rows
}

func routineNote(reason report.Reason) string {
	switch reason {
	case report.ReasonDaemonSet:
		return "of DaemonSets"
	case report.ReasonMirror:
		return "static"
	case report.ReasonFinished:
		return "already ended"
	default:
		return "outside --pod-selector"
	}
}

// tally returns "3 VMs migrated, 12 pods evicted", or with done false, what is planned.
func tally(nodes []report.Node, done bool) string {
	counts := map[string]int{}
	for _, n := range nodes {
		for _, vm := range n.VMs {
			switch {
			case vm.Reason == report.ReasonGuestLost:
				counts["lost"]++
			case vm.Off && (vm.Action != report.VMStop || !vm.Done):
				counts["off"]++
			case vm.Done || !done:
				counts[string(vm.Action)]++
			}
		}
		for _, pod := range n.Pods {
			if pod.Action == report.PodEvict && (pod.Done || !done) ||
				pod.Action == report.PodSkip && n.Result == report.Drained && pod.Reason != report.ReasonFinished {
				counts[string(pod.Action)]++
			}
		}
		for _, b := range n.Budgets {
			counts["surge"] += len(only(n.Pods, func(pod report.Pod) bool {
				return b.Action == report.BudgetSurge && pod.Namespace == b.Namespace &&
					slices.Contains(b.Pods, pod.Name) && (pod.Done || !done)
			}))
			if !done && b.Action == report.BudgetRelax ||
				b.Opened && !slices.ContainsFunc(n.Unrestored, func(f report.Finding) bool {
					return f.Object == report.Object{Kind: report.KindBudget, Namespace: b.Namespace, Name: b.Name}
				}) {
				counts["relax"]++
			}
		}
	}
	var parts []string
	for _, c := range []struct{ action, noun, planned, done string }{
		{"migrate", "VM", "to migrate", "migrated"},
		{"restart", "VM", "to restart", "restarted"},
		{"stop", "VM", "to stop", "stopped"},
		{"off", "VM", "", "shut down and still off"},
		{"lost", "VM", "lost", "lost"},
		{"handover", "VM", "to hand over", "handed over"},
		{"evict", "pod", "to evict", "evicted"},
		{"surge", "pod", "to surge", "surged"},
		{"skip", "pod", "", "left running"},
		{"relax", "PDB", "to relax", "relaxed and put back"},
	} {
		if verb := c.planned; counts[c.action] > 0 {
			if done {
				verb = c.done
			}
			parts = append(parts, text.Count(counts[c.action], c.noun)+" "+verb)
		}
	}
	switch {
	case len(parts) > 0:
		return strings.Join(parts, ", ")
	case done:
		return "nothing moved"
	}
	return "nothing to move"
}
