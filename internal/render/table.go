package render

import (
	"slices"
	"strings"

	"github.com/vmdrain/kubectl-vmdrain/internal/text"
)

// columnGap is the number of spaces between two columns.
const columnGap = 2

// row is a line of a table. Its note wraps after the cells, or under them if there is little room.
type row struct {
	// color is for the first cell. A faint row is a header, and all its cells are faint.
	color color
	cells []string
	note  string
}

// table prints rows in aligned columns. If they are too wide for the terminal, each row takes two lines.
func (p *printer) table(indent string, rows []row) {
	widths := columnWidths(rows)
	split := len(widths)
	if p.Width > 0 && width(indent)+totalWidth(widths) > p.Width {
		split = splitColumn(widths)
	}
	for _, r := range rows {
		p.tableRow(indent, r, widths, split)
	}
}

// tableRow prints one row. The cells from the column split onwards go on a second line.
func (p *printer) tableRow(indent string, r row, widths []int, split int) {
	const roomForNotes, widestLabel = 44, 10
	// A later line starts under the second column, unless the first is one of long names.
	hanging := indent + "    "
	if widths[0] <= widestLabel {
		hanging = indent + strings.Repeat(" ", widths[0]+columnGap)
	}
	line := indent
	used := width(indent)
	for i, cell := range r.cells {
		if i == split && strings.Join(r.cells[i:], "") != "" {
			p.line(line)
			line = hanging
			used = width(hanging)
		}
		if widths[i] == 0 {
			continue
		}
		cell = text.Clean(cell)
		padding := strings.Repeat(" ", widths[i]-width(cell)+columnGap)
		if i == 0 || r.color == faint {
			cell = p.paint(r.color, cell)
		}
		line += cell + padding
		used += widths[i] + columnGap
	}

	note := text.Clean(r.note)
	noteIsCramped := p.Width > 0 && p.Width-used < min(roomForNotes, width(note))
	if note != "" && noteIsCramped {
		p.line(line)
		line = hanging
		used = width(hanging)
	}
	for _, part := range p.wrap(note, used) {
		p.line(line + part)
		line = strings.Repeat(" ", used)
	}
}

func columnWidths(rows []row) []int {
	var widths []int
	for _, r := range rows {
		for i, cell := range r.cells {
			if i == len(widths) {
				widths = append(widths, 0)
			}
			widths[i] = max(widths[i], width(text.Clean(cell)))
		}
	}
	return widths
}

// totalWidth returns the width of some columns with the gaps between them. An empty column is not printed.
func totalWidth(widths []int) int {
	total := 0
	for _, w := range widths {
		if w > 0 {
			total += w + columnGap
		}
	}
	return max(total-columnGap, 0)
}

// splitColumn returns the first column of a row's second line. That is the one after the widest, which has the names.
func splitColumn(widths []int) int {
	if len(widths) < 2 {
		return len(widths)
	}
	allButLast := widths[:len(widths)-1]
	return slices.Index(allButLast, slices.Max(allButLast)) + 1
}
