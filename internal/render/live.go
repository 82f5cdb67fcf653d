package render

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// NodeProgress is the latest Progress of a node.
type NodeProgress struct {
	Node string
	report.Progress
}

// Live returns the live part of the terminal, to follow the spinner. It fits
// the screen, because what has scrolled off could not be erased.
func Live(nodes []NodeProgress, began, now time.Time, columns, rows int) string {
	const spinnerBytes, mostRows = 5, 16
	active := activeNodes(nodes)
	columns = cmp.Or(columns, standardColumns)
	rows = min(cmp.Or(rows, standardRows)-2, mostRows+len(active)-1)

	p := &printer{Style: Style{Width: columns - 1}}
	p.headline("", headlineParts(active[0], clock(now.Sub(began)), now), columns-spinnerBytes)
	for _, n := range active[1:] {
		n.Nodes = report.Count{} // The first line has that count.
		p.headline("  ", headlineParts(n, "", now), p.Width)
	}
	var migrations []report.Migration
	var waiting []report.Finding
	for _, n := range active {
		migrations = append(migrations, n.Migrations...)
		waiting = append(waiting, n.Waiting...)
	}
	headlineRows := strings.Count(p.String(), "\n")
	roomForFigures := headlineRows+2*len(migrations)+len(waiting) < rows
	p.migrations(migrations, now, roomForFigures)
	p.waits(waiting)

	lines := strings.Split(strings.TrimSuffix(p.String(), "\n"), "\n")
	rows = max(rows, 2)
	if len(lines) > rows {
		lines = append(lines[:rows-1], fmt.Sprintf("  and %d more lines", len(lines)-rows+1))
	}
	return strings.Join(transform(lines, func(line string) string { return clip(line, p.Width) }), "\n")
}

// activeNodes returns what gets a headline: a roll and each node that it works on, or the nodes of a drain that are
// not just waiting for the others. It returns at least one.
func activeNodes(nodes []NodeProgress) []NodeProgress {
	if roll := nodes[0].Roll; roll != nil {
		active := []NodeProgress{nodes[0]}
		for _, name := range slices.Concat(roll.Out, roll.Ahead) {
			active = append(active, progressOf(nodes, name))
		}
		return active
	}
	busy := filter(nodes, func(n NodeProgress) bool { return len(n.Migrations)+len(n.Waiting) > 0 })
	if len(busy) > 0 {
		return busy
	}
	return nodes[:1]
}

func progressOf(nodes []NodeProgress, name string) NodeProgress {
	for _, n := range nodes {
		if n.Node == name {
			return n
		}
	}
	return NodeProgress{Node: name, Progress: report.Progress{Stage: "Starting"}}
}

// headlineParts returns a node's name, stage, counts and times. elapsed may be empty.
func headlineParts(progress NodeProgress, elapsed string, now time.Time) []string {
	parts := []string{progress.Stage}
	if progress.Node != "" {
		parts[0] = progress.Node + ": " + progress.Stage
	}
	addCount := func(name string, count report.Count) {
		if count.Total > 0 {
			parts = append(parts, fmt.Sprintf("%s %d/%d", name, count.Done, count.Total))
		}
	}
	addCount("nodes", progress.Nodes)
	addCount("VMs", progress.VMs)
	addCount("pods", progress.Pods)
	if elapsed != "" {
		parts = append(parts, elapsed)
	}
	if progress.Estimate >= time.Second {
		parts = append(parts, "about "+clock(progress.Estimate)+" to go")
	}
	roll := progress.Roll
	if roll != nil && len(roll.Failed) > 0 {
		parts = append(parts, fmt.Sprint(len(roll.Failed), " failed"))
	}
	if roll != nil && roll.End.After(now) {
		left := text.Duration(roll.End.Sub(now).Seconds())
		parts = append(parts, fmt.Sprintf("ends at about %s, in %s", timeOfDay(roll.End, now), left))
	}
	return transform(parts, text.Clean)
}

// headline prints parts on as few lines of so many bytes as it can, and never breaks one of them.
func (p *printer) headline(indent string, parts []string, limit int) {
	const gap = "  "
	line := indent + clipMiddle(parts[0], limit-len(indent))
	for _, part := range parts[1:] {
		if len(line+gap+part) > limit {
			p.line(line)
			line = indent
		}
		line += gap + part
	}
	p.line(line)
}

// waits prints each thing that is waited for once, with the object or the number of objects that wait.
func (p *printer) waits(waiting []report.Finding) {
	type wait struct{ kind, message string }
	for _, group := range groupBy(waiting, func(f report.Finding) wait { return wait{f.Kind, f.Message} }) {
		first := group[0]
		who := label(first.Object)
		if len(group) > 1 {
			who = text.Count(len(group), noun(first.Kind))
		}
		const hanging = "    "
		indent := "  "
		for _, line := range p.wrap(text.Clean(who+": "+first.Message), len(hanging)) {
			p.line(indent + line)
			indent = hanging
		}
	}
}

// migrations prints a table of migrations. A copy's figures get a line if there is room, or if it is in trouble.
func (p *printer) migrations(migrations []report.Migration, now time.Time, roomForFigures bool) {
	if len(migrations) == 0 {
		return
	}
	const indent = "  "
	table := &printer{}
	table.table(indent, migrationRows(migrations, now, p.Width-len(indent)))
	lines := slices.Collect(strings.Lines(table.String()))
	p.WriteString(lines[0])
	for i, m := range migrations {
		p.WriteString(lines[i+1])
		if m.Copy == nil {
			continue
		}
		inTrouble := m.Copy.Diverging || m.Copy.Stalled
		if roomForFigures || inTrouble {
			p.line("    " + copyFigures(m.Copy))
		}
	}
}

func copyFigures(c *report.Copy) string {
	figures := fmt.Sprintf("pass %d: %s left, copying %s/s",
		c.Pass, text.Size(c.RemainingBytes), text.Size(c.BytesPerSecond))
	if c.Pass > 1 || c.DirtyBytesPerSecond > 0 {
		figures += ", guest writes " + text.Size(c.DirtyBytesPerSecond) + "/s"
	}
	return figures
}

// phaseOf returns a migration's phase or, in place of the word Running, how its copy is going.
func phaseOf(m report.Migration) string {
	switch {
	case m.Copy == nil || m.Phase != "Running":
		return m.Phase
	case m.Copy.Diverging:
		return "NOT CONVERGING"
	case m.Copy.Stalled:
		return "STALLED"
	case m.Copy.Pass == 1:
		return "first pass"
	case m.Copy.Left > 0:
		return "done in ~" + clock(max(m.Copy.Left, time.Second))
	}
	return m.Phase
}

// The columns of the table of migrations that have names in them.
const vmColumn, targetColumn = 0, 2

// migrationRows returns a table of at most so many columns. It shortens the names, so that the rest is always whole.
func migrationRows(migrations []report.Migration, now time.Time, columns int) []row {
	rows := []row{{cells: []string{"VM", "SIZE", "TARGET", "PHASE", "ELAPSED"}}}
	for _, m := range migrations {
		elapsed := clock(now.Sub(m.Since))
		cells := []string{m.VM.String(), text.Size(m.MemoryBytes), cmp.Or(m.Target, "-"), phaseOf(m), elapsed}
		rows = append(rows, row{cells: cells})
	}
	if totalWidth(columnWidths(rows)) <= columns {
		return rows
	}
	for _, r := range rows {
		r.cells[targetColumn] = withoutDomain(r.cells[targetColumn])
	}
	widths := narrowNames(columnWidths(rows), columns)
	for _, r := range rows {
		r.cells[vmColumn] = clipMiddle(r.cells[vmColumn], widths[vmColumn])
		r.cells[targetColumn] = clipMiddle(r.cells[targetColumn], widths[targetColumn])
	}
	return rows
}

// narrowNames narrows the two columns of names until the table fits. The VM's stays twice as wide as the target's.
func narrowNames(widths []int, columns int) []int {
	const narrowestVM = 12
	for totalWidth(widths) > columns && max(widths[vmColumn], 2*widths[targetColumn]) > narrowestVM {
		if widths[vmColumn] > 2*widths[targetColumn] {
			widths[vmColumn]--
		} else {
			widths[targetColumn]--
		}
	}
	return widths
}

// withoutDomain returns the first label of a node's name, unless the name is an IP address.
func withoutDomain(node string) string {
	if _, err := netip.ParseAddr(node); err == nil {
		return node
	}
	host, _, _ := strings.Cut(node, ".")
	return host
}

// clock returns a duration in whole seconds, such as "1m35s".
func clock(d time.Duration) string { return max(d, 0).Truncate(time.Second).String() }

const ellipsis = "..."

// clip cuts the end off a line. It counts bytes, as the spinner does when it works out how many lines to erase.
func clip(line string, limit int) string {
	if len(line) <= limit {
		return line
	}
	return strings.ToValidUTF8(line[:max(limit-len(ellipsis), 0)], "") + ellipsis
}

// clipMiddle cuts the middle out of a name, since its end is often what tells it from the next.
func clipMiddle(name string, limit int) string {
	if len(name) <= limit {
		return name
	}
	kept := max(limit-len(ellipsis), 0)
	head := name[:kept-kept/2]
	tail := name[len(name)-kept/2:]
	return strings.ToValidUTF8(head+ellipsis+tail, "")
}
