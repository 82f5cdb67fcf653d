package render

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// Status returns a row for each node that is out, and then what is going on there.
func Status(s *report.Status, style Style) string {
	p := &page{Style: style}
	if len(s.Nodes) == 0 {
		p.text(green, "", "No node is out of service.")
	} else {
		p.table("", append([]row{{tint: faint, cells: []string{"NODE", "STATE", "FOR", "USER"}}},
			collect(s.Nodes, func(n report.NodeStatus) row { return statusRow(n, s.Time) })...))
	}
	for _, n := range s.Nodes {
		p.nodeStatus(n, s.Time)
	}
	for _, roll := range s.Rolls {
		p.rollStatus(roll)
	}
	p.warnings(s.Warnings)
	return p.String()
}

func statusRow(n report.NodeStatus, now time.Time) row {
	state := string(n.State)
	age := "-"
	if n.Restoring {
		state = "restoring"
	}
	if !n.Ready && n.State != report.StateDown {
		state += ",NotReady"
	}
	if n.Since != nil {
		age = text.Duration(now.Sub(*n.Since).Seconds())
	}
	r := row{cells: []string{n.Name, state, age, cmp.Or(n.User, "-")}}
	if n.State == report.StateInterrupted || n.State == report.StateForgotten || n.State == report.StateDown {
		r.tint = red
	}
	return r
}

func (p *page) nodeStatus(n report.NodeStatus, now time.Time) {
	left := fmt.Sprintf("%s and %s left", text.Count(n.VMsLeft, "VM"), text.Count(n.PodsLeft, "pod"))
	var remedies []remedy.Remedy
	switch {
	case n.Restoring:
		p.heading(bold, "%s is being restored.", n.Name)
	case n.State == report.StateDown:
		p.heading(red, "%s is not Ready, and had %s.", n.Name, text.Count(len(n.VMs), "VM"))
		if len(n.VMs) > 0 {
			remedies = append(remedies,
				remedy.Say("if it is dead, see how its VMs can be started elsewhere").
					Run(remedy.ProgramVMDrain, "recover", n.Name))
		}
	case n.State == report.StateDraining:
		p.heading(bold, "%s has %s.", n.Name, left)
	case n.State == report.StateInterrupted:
		p.heading(red, "%s is NOT drained, and no run is at work on it: %s.", n.Name, left)
		remedies = append(remedies, remedy.Say("to carry on, run its drain again"),
			remedy.Say("to call it off").Restore(n.Name))
	case n.State == report.StateForgotten:
		p.heading(red, "%s is in service, but its maintenance has not been undone.", n.Name)
		remedies = append(remedies, remedy.Restore(n.Name))
	case n.State == report.StateDrained && n.Holder == "":
		p.heading(bold, "%s is drained.", n.Name)
		remedies = append(remedies, remedy.Say("afterwards").Restore(n.Name))
	case n.State == report.StateDrained:
		p.heading(bold, "%s is drained, and a run is still at work on it.", n.Name)
	default:
		p.heading(bold, "%s was cordoned by someone else, and has %s.", n.Name, left)
	}
	if n.Reason != "" {
		p.text(plain, "  reason: ", n.Reason)
	}
	if n.Holder != "" {
		p.text(plain, "  run by: ", n.Holder)
	}
	if n.Holder != "" && !n.Restoring {
		remedies = append(remedies, remedy.Say("to call it off").Restore(n.Name, "--take-over"))
	}
	p.table("  ", slices.Concat(
		collect(n.Migrations, func(m report.MigrationStatus) row {
			return row{
				tint: green, cells: []string{"migrating", "VM " + m.Namespace + "/" + m.Name},
				note: fmt.Sprintf("%s to %s, %s, %s", text.Size(m.MemoryBytes), cmp.Or(m.Target, "?"), m.Phase,
					text.Duration(now.Sub(m.Since).Seconds())),
			}
		}),
		p.findingRows("down", n.VMs), p.findingRows("off", n.Off), p.findingRows("open", n.OpenBudgets),
		p.findingRows("surged", n.SurgedPods), p.findingRows("policy", n.Policies),
	))
	p.remedy("  ", remedies...)
}

func (p *page) findingRows(state string, findings []report.Finding) []row {
	rows := collect(findings, func(f report.Finding) row {
		return row{tint: yellow, cells: []string{state, label(f.Object)}, note: f.Message}
	})
	if len(rows) > routineRows && !p.Wide {
		rows = append(rows[:routineRows-1], row{
			tint:  yellow,
			cells: []string{state, fmt.Sprint(len(rows)-routineRows+1, " more")},
			note:  "-o wide names them",
		})
	}
	return rows
}

func (p *page) rollStatus(roll report.RollStatus) {
	progress := text.Count(roll.Finished, "node")
	if roll.Total > 0 {
		progress = fmt.Sprintf("%d of %s", roll.Finished, text.Count(roll.Total, "node"))
	}
	current := strings.Join(roll.Current, ", ")
	switch {
	case roll.Live:
		p.heading(bold, "Roll %s has finished %s, and is at %s.", roll.ID, progress, current)
	case current != "":
		p.heading(red, "Roll %s has finished %s, and stopped at %s.", roll.ID, progress, current)
	default:
		p.heading(yellow, "Roll %s has finished %s, and is at no node now.", roll.ID, progress)
	}
}

// Screen returns a frame that takes the place of the last one on a terminal, and does not scroll it.
func Screen(frame string, rows int) string {
	const home, clearLine, clearBelow = "\x1b[H", "\x1b[K", "\x1b[J"
	lines := strings.Split(strings.TrimSuffix(frame, "\n"), "\n")
	if most := rows - 1; most > 1 && len(lines) > most {
		lines = append(lines[:most-1], fmt.Sprintf("and %d more lines", len(lines)-most+1))
	}
	// Each line is cleared first: clearing after one that fills the screen's width would take its last character.
	return home + clearLine + strings.Join(lines, "\n"+clearLine) + "\n" + clearBelow
}
