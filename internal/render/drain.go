package render

import (
	"fmt"
	"slices"

	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// Drain returns the text for a drain, or for the plan of one. Its last paragraph is the verdict.
func Drain(r *report.Report, style Style) string {
	p := &printer{Style: style}
	p.plan(filter(r.Nodes, isNodePlan))
	begun := filter(r.Nodes, wasBegun)
	if p.Wide {
		p.disruptions(begun)
	}
	p.movesForRoom(begun)
	p.stoppedVMs(begun)
	p.warnings(r, r.Nodes)
	p.failover(r)
	p.unfinishedWork(r.Nodes)
	p.undone("Put back on %s", begun)
	p.avoidableDowntime(r.Nodes)
	if r.Result == report.Drainable {
		p.estimate("It should take", r.Estimate)
	}
	p.verdict(drainVerdict(r))
	p.stepsAfterDrain(r)
	return p.String()
}

func drainVerdict(r *report.Report) verdict {
	nodes := nodeList(r.Nodes)
	switch r.Result {
	case report.Drainable:
		return verdict{green, fmt.Sprintf("%s can be drained: %s.", nodes, plannedSummary(r.Nodes))}
	case report.Blocked:
		return blockedVerdict(r, nodes+" cannot be drained")
	case report.Drained:
		return verdict{green, fmt.Sprintf("%s drained, and safe to reboot: %s.", nodes, doneSummary(r.Nodes))}
	}
	return verdict{red, fmt.Sprintf("%s NOT drained: %s.", nodeList(withoutResult(r.Nodes, report.Drained)), r.Error)}
}

func blockedVerdict(r *report.Report, refusal string) verdict {
	count := text.Count(len(blockers(r.Nodes)), "blocker")
	return verdict{red, fmt.Sprintf("%s: %s. Nothing was changed.", refusal, count)}
}

// stepsAfterDrain prints what the reader can do next.
func (p *printer) stepsAfterDrain(r *report.Report) {
	if r.Result == report.Drainable {
		return
	}
	if r.Result == report.Blocked {
		p.commandToUnblock(r.Nodes)
		return
	}
	if r.Result == report.Drained {
		p.remedies("", remedy.Advise("afterwards").Restore(nodeNames(r.Nodes)...))
		return
	}
	p.paragraphf(plain, "", "So far: %s.", doneSummary(r.Nodes))
	if slices.ContainsFunc(r.Nodes, needsFlag) {
		p.remedies("", remedy.Advise("to carry on, use one of the remedies above"))
	} else {
		p.remedies("", remedy.Advise("to carry on, run the same command again"))
	}
	wasRestored := slices.ContainsFunc(r.Nodes, func(n report.Node) bool { return len(n.Undone) > 0 })
	if !wasRestored {
		p.remedies("", remedy.Advise("to call it off").Restore(nodeNames(r.Nodes)...))
	}
}

// needsFlag reports whether some of the work that remains on a node can go on with another flag.
func needsFlag(n report.Node) bool {
	return slices.ContainsFunc(n.Remaining, func(f report.Finding) bool { return f.Flag != "" })
}

// commandToUnblock prints the command line with the flags that lift every blocker, if there are such flags.
func (p *printer) commandToUnblock(nodes []report.Node) {
	if flags := flagsToUnblock(nodes); len(flags) > 0 {
		p.remedies("", remedy.Advise("if you accept what each flag costs").WithFlags(flags...))
	}
}

// stoppedVMs prints the VMs that a run has stopped on each node that it has not restored.
func (p *printer) stoppedVMs(nodes []report.Node) {
	for _, n := range nodes {
		stopped := filter(n.VMs, func(vm report.VM) bool { return vm.Done && vm.Action == report.VMStop })
		if len(stopped) == 0 || len(n.Undone) > 0 {
			continue
		}
		p.heading(yellow, "Stopped on %s", n.Name)
		p.table("  ", transform(stopped, func(vm report.VM) row {
			return row{cells: []string{"VM", vm.Ref().String()}, note: vm.Message}
		}))
	}
}
