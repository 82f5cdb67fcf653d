package render

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// Shutdown returns the text for a shutdown, or for the plan of one. Its last paragraph is the verdict.
func Shutdown(r *report.Report, style Style) string {
	p := &printer{Style: style}
	if isPlan(r) {
		p.shutdownPlan(r)
	} else {
		p.ranks("Stopped", filter(placedVMs(r.Nodes), func(vm placedVM) bool { return vm.Off }))
	}
	p.attachedVolumes(r)
	p.warnings(r, r.Nodes)
	p.unfinishedWork(r.Nodes)
	if isPlan(r) && r.Estimate.Seconds > 0 {
		p.heading(plain, "The guests are off after %s at most.", exactDuration(r.Estimate.Seconds))
		p.paragraph(faint, "", "Basis: "+r.Estimate.Basis+".")
	}
	p.verdict(shutdownVerdict(r))
	p.stepsAfterShutdown(r)
	return p.String()
}

// shutdownPlan prints the blockers, and then the VMs in the order in which they would stop.
func (p *printer) shutdownPlan(r *report.Report) {
	p.problemSection(red, "Blockers", bold, shutdownBlockers(r))
	p.heading(bold, "Plan for %s", scopeOf(r))
	p.table("  ", []row{{cells: []string{"cordon", text.Count(len(r.Nodes), "node")}, note: nodeList(r.Nodes)}})
	p.ranks("In this order", filter(placedVMs(r.Nodes), wouldStop))
}

// shutdownSummary returns the plan of a shutdown in one line, for a log.
func shutdownSummary(r *report.Report) string {
	return fmt.Sprintf("shutting down %s: %s to stop, in %s at most",
		scopeOf(r), text.Count(len(filter(placedVMs(r.Nodes), wouldStop)), "VM"), exactDuration(r.Estimate.Seconds))
}

// shutdownBlockers leaves out the lack of consent if there is no flag at all. The verdict then says that once.
func shutdownBlockers(r *report.Report) []problem {
	return filter(blockers(r.Nodes), func(f problem) bool { return !lacksAnyFlag(f) })
}

func lacksAnyFlag(f problem) bool {
	return f.Reason == report.ReasonPowerCut && f.Flag == "--unmovable=stop"
}

// scopeOf says which cluster a report is of. To shut the wrong one down is the mistake to guard against.
func scopeOf(r *report.Report) string {
	if r.Context == "" {
		return text.Count(len(r.Nodes), "node")
	}
	return fmt.Sprintf("%s of the context %s", text.Count(len(r.Nodes), "node"), r.Context)
}

// placedVM is a VM and its node.
type placedVM struct {
	report.VM
	node string
}

func placedVMs(nodes []report.Node) []placedVM {
	var vms []placedVM
	for _, n := range nodes {
		vms = append(vms, transform(n.VMs, func(vm report.VM) placedVM { return placedVM{VM: vm, node: n.Name} })...)
	}
	return vms
}

// wouldStop reports whether a plan stops a VM that is not off yet, or would with consent.
func wouldStop(vm placedVM) bool {
	return !vm.Done && (vm.Action == report.VMStop || vm.Reason == report.ReasonPowerCut)
}

// ranks prints VMs by falling order. Many of one order share a row, unless the style is wide.
func (p *printer) ranks(title string, vms []placedVM) {
	if len(vms) == 0 {
		return
	}
	slices.SortStableFunc(vms, func(a, b placedVM) int { return cmp.Compare(b.Order, a.Order) })
	var rows []row
	for _, rank := range groupBy(vms, func(vm placedVM) int { return vm.Order }) {
		ordinary := filter(rank, isOrdinaryStop)
		if len(ordinary) > maxListed && !p.Wide {
			rows = append(rows, rankRow(ordinary))
			rank = slices.DeleteFunc(rank, isOrdinaryStop)
		}
		rows = append(rows, transform(rank, func(vm placedVM) row { return rankRow([]placedVM{vm}) })...)
	}
	p.heading(bold, "%s", title)
	p.table("  ", rows)
}

func isOrdinaryStop(vm placedVM) bool {
	return vm.Reason == report.ReasonPowerCut || vm.Reason == report.ReasonResumed
}

// rankRow returns the row for one VM, or for several ordinary ones of the same order.
func rankRow(vms []placedVM) row {
	first := vms[0]
	var limit, took float64
	for _, vm := range vms {
		limit = max(limit, vm.EstimatedSeconds)
		took = max(took, vm.Seconds)
	}
	var length string
	switch {
	case took > 0:
		length = "took " + exactDuration(took)
	case !first.Done:
		length = "up to " + exactDuration(limit)
	}
	order := fmt.Sprint("order ", first.Order)
	r := row{color: yellow, cells: []string{order, label(first.Ref()), "on " + first.node, length}}
	if len(vms) > 1 {
		nodes := unique(transform(vms, func(vm placedVM) string { return vm.node }))
		r.cells[1] = text.Count(len(vms), "VM")
		r.cells[2] = "on " + text.Count(len(nodes), "node")
		r.note = "-o wide names them"
	} else if !isOrdinaryStop(first) {
		r.note = first.Message
	}
	return r
}

// exactDuration returns seconds as "2m30s". A time that is set against a battery must not be rounded down.
func exactDuration(seconds float64) string {
	return (time.Duration(math.Ceil(seconds)) * time.Second).String()
}

// attachedVolumes prints the volumes that are left to the site. It cuts a long list short, unless the style is wide.
func (p *printer) attachedVolumes(r *report.Report) {
	var findings []report.Finding
	for _, n := range r.Nodes {
		for _, f := range n.Attached {
			f.Message = "on " + n.Name + ", " + f.Message
			findings = append(findings, f)
		}
	}
	switch {
	case len(findings) == 0:
		return
	case isPlan(r):
		p.heading(yellow, "Other volumes, which would stay attached")
	default:
		p.heading(yellow, "Other volumes, which are still attached")
	}
	p.table("  ", p.findingRows("attached", findings))
}

func shutdownVerdict(r *report.Report) verdict {
	scope := scopeOf(r)
	vms := placedVMs(r.Nodes)
	toStop := text.Count(len(filter(vms, wouldStop)), "VM")
	others := shutdownBlockers(r)
	switch {
	case r.Result == report.Drainable:
		return verdict{green, fmt.Sprintf("%s on %s can be stopped. Nothing was changed.", toStop, scope)}
	case r.Result == report.Blocked && len(others) == 0:
		return verdict{red, fmt.Sprintf("To stop %s on %s takes a flag. Nothing was changed.", toStop, scope)}
	case r.Result == report.Blocked:
		count := text.Count(len(others), "blocker")
		return verdict{red, fmt.Sprintf("%s cannot be shut down: %s. Nothing was changed.", scope, count)}
	case r.DryRun:
		const format = "%s on %s can be stopped, but %s. Nothing was changed."
		return verdict{red, fmt.Sprintf(format, toStop, scope, r.Error)}
	case r.Result == report.Stopped:
		stopped := text.Count(len(filter(vms, func(vm placedVM) bool { return vm.Off })), "VM")
		return verdict{green, stopped + " stopped, and their volumes detached. No guest runs on " + scope + "."}
	}
	unfinished := nodeList(withoutResult(r.Nodes, report.Stopped))
	return verdict{red, fmt.Sprintf("%s NOT ready for the power to go: %s.", unfinished, r.Error)}
}

// stepsAfterShutdown prints what the reader can do next.
func (p *printer) stepsAfterShutdown(r *report.Report) {
	switch {
	case r.Result == report.Blocked:
		p.stepsAfterRefusedShutdown(r)
	case r.DryRun:
	case r.Result == report.Stopped:
		p.remedies("", remedy.Advise("the nodes still run, and are yours to shut down, with their storage"),
			remedy.Advise("once the power is back").Restore("--all"))
	default:
		vms := placedVMs(r.Nodes)
		off := filter(vms, func(vm placedVM) bool { return vm.Off })
		p.paragraphf(plain, "", "So far: %d of %s off.", len(off), text.Count(len(vms), "VM"))
		if len(blockers(r.Nodes)) > 0 {
			p.remedies("", remedy.Advise("to carry on, deal with what is blocked, and run it again"))
		} else {
			p.remedies("", remedy.Advise("to carry on, run the same command again"))
		}
		p.remedies("", remedy.Advise("to call it off, or once the power is back").Restore("--all"))
	}
}

// stepsAfterRefusedShutdown offers the flags for consent, and --skip-blocked if something else is in the way too.
func (p *printer) stepsAfterRefusedShutdown(r *report.Report) {
	var flags []string
	var othersBlock bool
	for _, f := range blockers(r.Nodes) {
		if f.Reason == report.ReasonPowerCut {
			flags = []string{"--unmovable=stop"}
		} else {
			othersBlock = true
		}
	}
	if len(p.Invocation.Args) == 0 || p.Invocation.Args[0] != string(report.CommandShutdown) {
		return // The report is a saved one, and the command line is not its own.
	}
	if !othersBlock {
		p.remedies("", remedy.Advise("to stop every VM").WithFlags(flags...))
		return
	}
	if !slices.Contains(p.Invocation.Args, "--skip-blocked") {
		flags = append(flags, "--skip-blocked")
	}
	p.remedies("", remedy.Advise("to stop the other VMs, and leave what is blocked running").WithFlags(flags...))
}

// shutdownBanner is the outcome of a shutdown, for the ticket.
func shutdownBanner(r *report.Report) banner {
	servers := text.Count(len(r.Nodes), "server") + ": " + nodeList(r.Nodes) + "."
	switch {
	case r.Result == report.Drainable:
		return banner{"good", "The VMs can be shut down for the power cut", "All will be switched off on " + servers}
	case r.Result == report.Stopped:
		return banner{"good", "The VMs are off, and the servers can be shut down", "No VM runs on " + servers}
	case r.Result == report.Blocked:
		return banner{"bad", "The VMs cannot be shut down yet", "Nothing has been changed on " + servers}
	case r.DryRun:
		return banner{"bad", "Only some of the VMs can be shut down", "The others would still run when the power goes."}
	}
	unfinished := nodeList(withoutResult(r.Nodes, report.Stopped))
	detail := fmt.Sprintf("Not finished: %s. The cause: %s.", unfinished, r.Error)
	return banner{"bad", "The shutdown was not finished", detail}
}

// attachedNotes returns the volumes that a shutdown leaves attached, for the ticket.
func attachedNotes(r *report.Report) []note {
	var notes []note
	for _, n := range r.Nodes {
		for _, f := range n.Attached {
			notes = append(notes, note{n.Name, "the volume " + f.Name + " stays attached: " + f.Message})
		}
	}
	return notes
}
