package render

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// Status returns a row for each node that is out, and then what is going on there.
func Status(s *report.Status, style Style) string {
	p := &printer{Style: style}
	if len(s.Nodes) == 0 {
		p.paragraph(green, "", "No node is out of service.")
	} else {
		rows := []row{{color: faint, cells: []string{"NODE", "STATE", "FOR", "USER"}}}
		for _, n := range s.Nodes {
			rows = append(rows, statusRow(n, s.Time))
		}
		p.table("", rows)
	}
	for _, n := range s.Nodes {
		p.nodeStatus(n, s.Time)
	}
	p.shutdownStatus(filter(s.Nodes, func(n report.NodeStatus) bool { return n.Shutdown && !n.Restoring }))
	for _, roll := range s.Rolls {
		p.rollStatus(roll)
	}
	p.warningList(s.Warnings)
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
	switch n.State {
	case report.StateInterrupted, report.StateForgotten, report.StateDown:
		r.color = red
	}
	return r
}

// nodeStatus prints how a node stands, what is going on there, and what the reader can do.
func (p *printer) nodeStatus(n report.NodeStatus, now time.Time) {
	p.verdict(statusVerdict(n))
	if n.Reason != "" {
		p.paragraph(plain, "  reason: ", n.Reason)
	}
	if n.Holder != "" {
		p.paragraph(plain, "  run by: ", n.Holder)
	}
	p.table("  ", slices.Concat(
		transform(n.Migrations, func(m report.MigrationStatus) row { return migrationStatusRow(m, now) }),
		p.findingRows("down", n.VMs),
		p.findingRows("off", n.Off),
		p.findingRows("held", n.Held),
		p.findingRows("open", n.OpenBudgets),
		p.findingRows("surged", n.SurgedPods),
		p.findingRows("policy", n.Policies),
	))
	p.remedies("  ", statusRemedies(n)...)
}

func statusVerdict(n report.NodeStatus) verdict {
	left := fmt.Sprintf("%s and %s left", text.Count(n.VMsLeft, "VM"), text.Count(n.PodsLeft, "pod"))
	switch {
	case n.Restoring:
		return verdict{bold, n.Name + " is being restored."}
	case n.State == report.StateDown:
		return verdict{red, n.Name + " is not Ready, and had " + text.Count(len(n.VMs), "VM") + "."}
	case n.State == report.StateStopped:
		return verdict{bold, n.Name + " has had its VMs stopped for a power cut."}
	case n.State == report.StateDraining && n.Shutdown:
		return verdict{bold, n.Name + " is being shut down, and has " + text.Count(n.VMsLeft, "VM") + " left."}
	case n.State == report.StateInterrupted && n.Shutdown:
		return verdict{red, n.Name + " is NOT ready for the power to go, and its shutdown is no longer running: " +
			text.Count(n.VMsLeft, "VM") + " left."}
	case n.State == report.StateDraining:
		return verdict{bold, n.Name + " has " + left + "."}
	case n.State == report.StateInterrupted && n.FailedGate:
		return verdict{red, n.Name + " is cordoned, and NOT drained: it has " + left + "."}
	case n.State == report.StateInterrupted:
		return verdict{red, n.Name + " is NOT drained, and its drain is no longer running: " + left + "."}
	case n.State == report.StateForgotten && !n.Ready:
		return verdict{red, n.Name + " is not Ready or has been deleted, and its maintenance has not been undone."}
	case n.State == report.StateForgotten:
		return verdict{red, n.Name + " is in service, but its maintenance has not been undone."}
	case n.State == report.StateHeld:
		return verdict{bold, n.Name + " is in service, and an updater is about to drain it."}
	case n.State == report.StateDrained && n.Holder == "":
		return verdict{bold, n.Name + " is drained."}
	case n.State == report.StateDrained:
		return verdict{bold, n.Name + " is drained, and a run is still working on it."}
	}
	return verdict{bold, n.Name + " was cordoned by someone else, and has " + left + "."}
}

func statusRemedies(n report.NodeStatus) []remedy.Remedy {
	if n.Restoring {
		return nil
	}
	if n.Shutdown {
		return nil // Those are for all its nodes together.
	}
	var remedies []remedy.Remedy
	switch {
	case n.State == report.StateDown && len(n.VMs) > 0:
		advice := remedy.Advise("if it is dead, see how its VMs can be started elsewhere")
		remedies = append(remedies, advice.WithCommand(remedy.ProgramVMDrain, "recover", n.Name))
	case n.State == report.StateInterrupted && n.FailedGate:
		remedies = append(remedies, remedy.Advise("once it is mended").Restore(n.Name))
	case n.State == report.StateInterrupted:
		remedies = append(remedies, remedy.Advise("to carry on, run its drain again"))
		remedies = append(remedies, remedy.Advise("to call it off").Restore(n.Name))
	case n.State == report.StateForgotten:
		remedies = append(remedies, remedy.Advise("to undo it").Restore(n.Name))
	case n.State == report.StateDrained && n.Holder == "":
		remedies = append(remedies, remedy.Advise("afterwards").Restore(n.Name))
	case len(n.Held) > 0 && n.Holder == "":
		remedies = append(remedies, remedy.Advise("the updater waits for the held VMs, so see that assist is running"))
		remedies = append(remedies, remedy.Advise("to let it power them off, stop assist first").Restore(n.Name))
	}
	if n.Holder != "" {
		remedies = append(remedies, remedy.Advise("to call it off").Restore(n.Name, "--take-over"))
	}
	return remedies
}

// shutdownStatus prints what the reader can do about the nodes that a shutdown has taken out. To restore them one by
// one would lose the order of their VMs.
func (p *printer) shutdownStatus(nodes []report.NodeStatus) {
	if len(nodes) == 0 {
		return
	}
	p.heading(bold, "A shutdown has taken out %s.", text.Count(len(nodes), "node"))
	if slices.ContainsFunc(nodes, func(n report.NodeStatus) bool { return n.Holder != "" }) {
		p.remedies("  ", remedy.Advise("to call it off").Restore("--all", "--take-over"))
		return
	}
	if slices.ContainsFunc(nodes, func(n report.NodeStatus) bool { return n.State == report.StateInterrupted }) {
		p.remedies("  ", remedy.Advise("to carry on, run it again"))
	}
	p.remedies("  ", remedy.Advise("to start the VMs again").Restore("--all"))
}

func migrationStatusRow(m report.MigrationStatus, now time.Time) row {
	age := text.Duration(now.Sub(m.Since).Seconds())
	return row{
		color: green,
		cells: []string{"migrating", "VM " + m.Namespace + "/" + m.Name},
		note:  fmt.Sprintf("%s to %s, %s, %s", text.Size(m.MemoryBytes), cmp.Or(m.Target, "?"), m.Phase, age),
	}
}

// findingRows returns a row for each finding. It cuts a long list short, unless the style is wide.
func (p *printer) findingRows(state string, findings []report.Finding) []row {
	rows := transform(findings, func(f report.Finding) row {
		return row{color: yellow, cells: []string{state, label(f.Object)}, note: f.Message}
	})
	if len(rows) > maxListed && !p.Wide {
		rows = append(rows[:maxListed-1], row{
			color: yellow,
			cells: []string{state, fmt.Sprint(len(rows)-maxListed+1, " more")},
			note:  "-o wide names them",
		})
	}
	return rows
}

func (p *printer) rollStatus(roll report.RollStatus) {
	progress := text.Count(roll.Finished, "node")
	if roll.Total > 0 {
		progress = fmt.Sprintf("%d of %s", roll.Finished, text.Count(roll.Total, "node"))
	}
	current := strings.Join(roll.Current, ", ")
	switch {
	case roll.PausedBy != "":
		p.heading(yellow, "Roll %s has finished %s, and ends after %s: it was paused by %s.",
			roll.ID, progress, current, roll.PausedBy)
	case roll.Live:
		p.heading(bold, "Roll %s has finished %s, and is at %s.", roll.ID, progress, current)
	case current != "":
		p.heading(red, "Roll %s has finished %s, and stopped at %s.", roll.ID, progress, current)
	default:
		p.heading(yellow, "Roll %s has finished %s, and has no node out now.", roll.ID, progress)
	}
	if len(roll.ClearedBy) > 0 {
		p.remedies("  ",
			remedy.Advise("to carry on, run it again with the same --id"),
			remedy.Advise("to give it up, and clear it from here").Restore(roll.ClearedBy...))
	}
}

// Screen returns a frame that takes the place of the last one on a terminal, and does not scroll it.
// With a size of zero, nothing is cut.
func Screen(frame string, columns, rows int) string {
	const home, clearLine, clearBelow = "\x1b[H", "\x1b[K", "\x1b[J"
	lines := strings.Split(strings.TrimSuffix(frame, "\n"), "\n")
	room := rows - 1 // The cursor rests on the last row.
	if room > 1 && linesThatFit(lines, columns, room) < len(lines) {
		kept := linesThatFit(lines, columns, room-1)
		lines = append(lines[:kept], fmt.Sprintf("and %d more lines", len(lines)-kept))
	}
	// Each line is cleared first: clearing after one that fills the screen's width would take its last character.
	screen := home
	for _, line := range lines {
		if rowsTaken(line, columns) > 1 {
			screen += clearBelow + line + "\n"
		} else {
			screen += clearLine + line + "\n"
		}
	}
	return screen + clearBelow
}

// linesThatFit returns how many of the first lines fit a screen.
func linesThatFit(lines []string, columns, rows int) int {
	for i, line := range lines {
		rows -= rowsTaken(line, columns)
		if rows < 0 {
			return i
		}
	}
	return len(lines)
}

var colorCode = regexp.MustCompile("\x1b\\[[0-9;]*m")

// rowsTaken returns how many rows a line takes. A command to copy is left for the terminal to wrap.
func rowsTaken(line string, columns int) int {
	if columns == 0 {
		return 1
	}
	visible := width(colorCode.ReplaceAllString(line, ""))
	return max((visible+columns-1)/columns, 1)
}
