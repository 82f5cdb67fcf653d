package render

import (
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// Recover returns the text for the recovery of a dead node, or for the plan of one.
func Recover(r *report.Report, style Style) string {
	p := &page{Style: style}
	for _, n := range r.Nodes {
		p.recovery(r, n)
	}
	return p.String()
}

func (p *page) recovery(r *report.Report, n report.Node) {
	back := only(n.VMs, func(vm report.VM) bool { return vm.Action == report.VMRestart && !vm.Off })
	if planned(n) {
		p.casualties(n, back)
	} else if len(back) > 0 {
		p.heading(bold, "Running again")
		p.table("  ", collect(back, func(vm report.VM) row {
			if vm.Target == "" {
				return row{cells: []string{"VM " + vm.Ref().String(), "replaced"}}
			}
			return row{cells: []string{"VM " + vm.Ref().String(), "on " + vm.Target}}
		}))
	}
	p.warnings(append(n.Warnings, r.Warnings...))
	p.leftovers(n)
	p.blockersOf(n)
	count := text.Count(len(n.VMs), "VM")
	switch r.Result {
	case report.Drainable:
		p.heading(green, "%s can be recovered: %d of %s would run again. Nothing was changed.",
			n.Name, len(back), count)
	case report.Blocked:
		p.heading(red, "%s NOT recovered. Nothing was changed in the cluster.", n.Name)
	case report.Recovered:
		p.heading(green, "%s recovered: %d of %s running again.", n.Name, len(back), count)
		p.remedy("", remedy.Say("once it has booted again").Restore(n.Name))
	default:
		p.heading(red, "%s NOT fully recovered: %s.", n.Name, r.Error)
		p.textf(plain, "", "So far: %d of %s running again.", len(back), count)
		p.remedy("", remedy.Say("to carry on, run the same command again"),
			remedy.Say("once it has booted again").Restore(n.Name))
	}
}

// casualties adds what would become of a dead node's VMs.
func (p *page) casualties(n report.Node, back []report.VM) {
	if len(back) > 0 {
		p.heading(bold, "Would run again")
		p.table("  ", p.vmRows(back))
	}
	if off := only(n.VMs, func(vm report.VM) bool { return vm.Action != report.VMRestart }); len(off) > 0 {
		p.heading(yellow, "Would stay off")
		p.problems(bold, collect(off, func(vm report.VM) problem {
			return problem{Finding: report.Finding{Object: vm.Ref(), Why: vm.Why}, rejected: vm.Rejected}
		}))
	}
}
