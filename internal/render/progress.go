package render

import (
	"cmp"
	"fmt"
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
	busy := shown(nodes)
	columns = cmp.Or(columns, 80)
	rows = min(cmp.Or(rows, 24)-2, mostRows+len(busy)-1)
	p := &page{Style: Style{Width: columns - 1}}
	var progress report.Progress
	for i, n := range busy {
		progress.Migrations = append(progress.Migrations, n.Migrations...)
		progress.Waiting = append(progress.Waiting, n.Waiting...)
		n.Nodes = (report.Count{})
		if i > 0 {
			p.WriteString("  " + text.Clean(headline(n, "", now)) + "\n")
		}
	}
	if len(progress.Migrations) > 0 {
		// The figures of every copy get a line if there is room, and those of a diverging one always.
		p.migrations(progress.Migrations, now, 2*len(progress.Migrations)+len(busy)+len(progress.Waiting) < rows)
	}
	type sameness struct{ kind, message string }
	for _, group := range groupBy(progress.Waiting, func(f report.Finding) sameness {
		return sameness{f.Kind, f.Message}
	}) {
		subject := label(group[0].Object)
		if len(group) > 1 {
			subject = text.Count(len(group), noun(group[0].Kind))
		}
		for i, line := range p.wrap(text.Clean(subject+": "+group[0].Message), 4) {
			p.WriteString(strings.Repeat("  ", min(i+1, 2)) + line + "\n")
		}
	}
	lines := []string{clip(text.Clean(headline(busy[0], clock(now.Sub(began)), now)), columns-spinnerBytes)}
	for line := range strings.Lines(p.String()) {
		lines = append(lines, clip(strings.TrimSuffix(line, "\n"), columns-1))
	}
	rows = max(rows, 2)
	if len(lines) > rows {
		lines = append(lines[:rows-1], clip(fmt.Sprintf("  and %d more lines", len(lines)-rows+1), columns-1))
	}
	return strings.Join(lines, "\n")
}

// shown returns a roll and each node that it has out. Of a drain's nodes, one that only waits for the others
// gets no line.
func shown(nodes []NodeProgress) []NodeProgress {
	if roll := nodes[0].Roll; roll != nil {
		return append(nodes[:1:1], collect(roll.Out, func(name string) NodeProgress {
			if i := slices.IndexFunc(nodes, func(n NodeProgress) bool { return n.Node == name }); i >= 0 {
				return nodes[i]
			}
			return NodeProgress{Node: name, Progress: report.Progress{Stage: "Starting"}}
		})...)
	}
	if busy := only(nodes, func(n NodeProgress) bool { return len(n.Migrations)+len(n.Waiting) > 0 }); len(busy) > 0 {
		return busy
	}
	return nodes[:1]
}

func headline(progress NodeProgress, elapsed string, now time.Time) string {
	parts := []string{progress.Stage}
	if progress.Node != "" {
		parts[0] = progress.Node + ": " + progress.Stage
	}
	for _, c := range []struct {
		name  string
		count report.Count
	}{{"nodes", progress.Nodes}, {"VMs", progress.VMs}, {"pods", progress.Pods}} {
		if c.count.Total > 0 {
			parts = append(parts, fmt.Sprintf("%s %d/%d", c.name, c.count.Done, c.count.Total))
		}
	}
	if elapsed != "" {
		parts = append(parts, elapsed)
	}
	if progress.Estimate >= time.Second {
		parts = append(parts, "about "+clock(progress.Estimate)+" to go")
	}
	if roll := progress.Roll; roll != nil && len(roll.Failed) > 0 {
		parts = append(parts, fmt.Sprint(len(roll.Failed), " failed"))
	}
	if roll := progress.Roll; roll != nil && roll.End.After(now) {
		parts = append(parts,
			fmt.Sprintf("ends at about %s, in %s",
				timeOfDay(roll.End, now), text.Duration(roll.End.Sub(now).Seconds())))
	}
	return strings.Join(parts, "  ")
}

func (p *page) migrations(migrations []report.Migration, now time.Time, roomy bool) {
	table := &page{}
	table.table("  ", migrationRows(migrations, now, p.Width))
	for i, line := range slices.Collect(strings.Lines(table.String())) {
		p.WriteString(line)
		if i == 0 {
			continue
		}
		if c := migrations[i-1].Copy; c != nil && (roomy || c.Diverging || c.Stalled) {
			figures := fmt.Sprintf("pass %d: %s left, copying %s/s",
				c.Pass, text.Size(c.RemainingBytes), text.Size(c.BytesPerSecond))
			if c.Pass > 1 || c.DirtyBytesPerSecond > 0 {
				figures += ", guest writes " + text.Size(c.DirtyBytesPerSecond) + "/s"
			}
			p.WriteString("    " + figures + "\n")
		}
	}
}

// phase puts a copy's outlook in place of the word Running, which says nothing.
func phase(m report.Migration) string {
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

// migrationRows shortens the names, so that the other columns are always whole.
func migrationRows(migrations []report.Migration, now time.Time, columns int) []row {
	const (
		vm, target = 0, 2
		gap, least = 2, 12
	)
	rows := []row{{cells: []string{"VM", "SIZE", "TARGET", "PHASE", "ELAPSED"}}}
	for _, m := range migrations {
		rows = append(rows, row{
			cells: []string{
				m.VM.String(), text.Size(m.MemoryBytes), cmp.Or(m.Target, "-"), phase(m), clock(now.Sub(m.Since)),
			},
		})
	}
	widths := columnWidths(rows)
	excess := -columns
	for _, w := range widths {
		excess += gap + w
	}
	// A node's name tends to end in a domain, and a VM's in what tells it from the next.
	for ; excess > 0 && max(widths[vm], 2*widths[target]) > least; excess-- {
		if widths[vm] > 2*widths[target] {
			widths[vm]--
		} else {
			widths[target]--
		}
	}
	for _, r := range rows {
		r.cells[vm], r.cells[target] = clip(r.cells[vm], widths[vm]), clip(r.cells[target], widths[target])
	}
	return rows
}

func clock(d time.Duration) string { return max(d, 0).Truncate(time.Second).String() }

// clip counts bytes, as the spinner does when it works out how many lines to erase.
func clip(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:max(limit-3, 0)], "") + "..."
}
