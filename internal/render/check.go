package render

import (
	"fmt"
	"strconv"

	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// Check returns a row for each node, and then the downtime, the waits and the blockers.
func Check(r *report.Report, style Style) string {
	p := &printer{Style: style}
	p.checkTable(r.Nodes)
	p.disruptions(r.Nodes)
	p.movesForRoom(r.Nodes)
	blocked := withResult(r.Nodes, report.Blocked)
	p.blockers(blocked)
	down := filter(r.Nodes, func(n report.Node) bool { return n.NotReady && !n.InMaintenance })
	if len(down) > 0 {
		p.heading(red, "Not Ready, and so dead or cut off: %s.", nodeList(down))
	}
	p.warningList(r.Warnings)
	p.failover(r)
	p.avoidableDowntime(r.Nodes)
	if len(blocked) == 0 {
		p.estimate("One after another, and without their reboots, they should take", r.Estimate)
	}
	p.verdict(checkVerdict(r))
	warned := filter(r.Nodes, func(n report.Node) bool { return len(n.Warnings) > 0 })
	if len(warned) > 0 {
		p.Invocation.DryRun = true
		args := append([]string{warned[0].Name}, style.Invocation.Planning...)
		p.remedies("", remedy.Advise("for a node's plan and warnings").WithCommand(remedy.ProgramVMDrain, args...))
	}
	return p.String()
}

func checkVerdict(r *report.Report) verdict {
	blocked := withResult(r.Nodes, report.Blocked)
	if len(blocked) == 0 {
		return verdict{green, "Every node can be drained on its own."}
	}
	all := text.Count(len(r.Nodes), "node")
	return verdict{red, fmt.Sprintf("%d of %s cannot be drained: %s.", len(blocked), all, nodeList(blocked))}
}

// checkTable prints each node's row, with the number of its warnings.
func (p *printer) checkTable(nodes []report.Node) {
	header := nodeHeader()
	header.cells = append(header.cells, "WARNINGS")
	rows := []row{header}
	for _, n := range nodes {
		r := nodeRow(n)
		r.cells = append(r.cells, strconv.Itoa(len(n.Warnings)))
		if n.InMaintenance {
			r.note = "in maintenance"
		} else if n.NotReady {
			r.note = "down"
		}
		rows = append(rows, r)
	}
	p.table("", rows)
}

func nodeHeader() row {
	return row{color: faint, cells: []string{"NODE", "RESULT", "MIGRATE", "SHUT DOWN", "EVICT", "RELAX", "TIME"}}
}

// nodeRow returns the cells that nodeHeader names.
func nodeRow(n report.Node) row {
	evicted := filter(n.Pods, func(pod report.Pod) bool { return pod.Action == report.PodEvict })
	relaxed := filter(n.Budgets, func(b report.Budget) bool { return b.Action == report.BudgetRelax })
	r := row{cells: []string{
		n.Name,
		string(n.Result),
		strconv.Itoa(len(filter(allVMs(n), migrates))),
		strconv.Itoa(len(filter(n.VMs, shutsDown))),
		strconv.Itoa(len(evicted)),
		strconv.Itoa(len(relaxed)),
		durationOf(n),
	}}
	if n.Result == report.Blocked || n.Result == report.Incomplete {
		r.color = red
	}
	return r
}

func migrates(vm report.VM) bool {
	return vm.Action == report.VMMigrate || vm.Action == report.VMHandover
}

func shutsDown(vm report.VM) bool { return vm.Action == report.VMRestart || vm.Action == report.VMStop }

// durationOf returns the time that a node should take, or that it took.
func durationOf(n report.Node) string {
	switch {
	case n.Result == report.Drainable && n.Estimate.Basis != "":
		return text.Duration(n.Estimate.Seconds)
	case wasBegun(n) && len(n.Timeline) > 0:
		return text.Duration(timelineEnd(n) - n.Timeline[0].Start)
	}
	return "-"
}

// timelineEnd returns when the last stage of a node ends. The node must have a timeline.
func timelineEnd(n report.Node) float64 { return n.Timeline[len(n.Timeline)-1].End }
