package render

import (
	"fmt"

	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// Recover returns the text for the recovery of a dead node, or for the plan of one.
func Recover(r *report.Report, style Style) string {
	p := &printer{Style: style}
	for _, n := range r.Nodes {
		if isNodePlan(n) {
			p.recoveryPlan(n)
		} else {
			p.recoveredVMs(n)
		}
	}
	p.warnings(r, r.Nodes)
	p.unfinishedWork(r.Nodes)
	p.blockers(r.Nodes)
	for _, n := range r.Nodes {
		p.verdict(recoverVerdict(r, n))
		p.stepsAfterRecovery(r, n)
	}
	return p.String()
}

func recoverVerdict(r *report.Report, n report.Node) verdict {
	share := shareRunningAgain(n)
	switch r.Result {
	case report.Drainable:
		return verdict{green, n.Name + " can be recovered: " + share + " would run again. Nothing was changed."}
	case report.Blocked:
		return verdict{red, n.Name + " NOT recovered. Nothing was changed in the cluster."}
	case report.Recovered:
		return verdict{green, fmt.Sprintf("%s recovered: %s running again.", n.Name, share)}
	}
	return verdict{red, fmt.Sprintf("%s NOT fully recovered: %s.", n.Name, r.Error)}
}

// stepsAfterRecovery prints what the reader can do next.
func (p *printer) stepsAfterRecovery(r *report.Report, n report.Node) {
	if r.Result == report.Drainable || r.Result == report.Blocked {
		return
	}
	if r.Result != report.Recovered {
		p.paragraphf(plain, "", "So far: %s running again.", shareRunningAgain(n))
		p.remedies("", remedy.Advise("to carry on, run the same command again"))
	}
	p.remedies("", remedy.Advise("once it has booted again").Restore(n.Name))
}

// runsAgain reports whether a dead node's VM runs elsewhere or, in a plan, would.
func runsAgain(vm report.VM) bool { return vm.Action == report.VMRestart && !vm.Off }

// shareRunningAgain returns "2 of 3 VMs".
func shareRunningAgain(n report.Node) string {
	return fmt.Sprintf("%d of %s", len(filter(n.VMs, runsAgain)), text.Count(len(n.VMs), "VM"))
}

// recoveryPlan prints what would become of a dead node's VMs.
func (p *printer) recoveryPlan(n report.Node) {
	if running := filter(n.VMs, runsAgain); len(running) > 0 {
		p.heading(bold, "Would run again")
		p.table("  ", p.vmRows(running))
	}
	var off []problem
	for _, vm := range n.VMs {
		if vm.Action != report.VMRestart {
			off = append(off, problem{Finding: report.Finding{Object: vm.Ref(), Why: vm.Why}, rejected: vm.Rejected})
		}
	}
	if len(off) > 0 {
		p.heading(yellow, "Would stay off")
		p.problems(bold, off)
	}
}

func (p *printer) recoveredVMs(n report.Node) {
	var rows []row
	for _, vm := range filter(n.VMs, runsAgain) {
		where := "on " + vm.Target
		if vm.Target == "" {
			where = "replaced"
		}
		rows = append(rows, row{cells: []string{label(vm.Ref()), where}})
	}
	if len(rows) > 0 {
		p.heading(bold, "Running again")
		p.table("  ", rows)
	}
}
