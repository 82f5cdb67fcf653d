package render

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/text"
)

// pipeWidth is the longest line that is worth making by joining two.
const pipeWidth = 100

// page collects text. Everything passes through Clean on its way in.
type page struct {
	Style
	strings.Builder
}

// text adds a paragraph. Its later lines hang under the end of lead.
func (p *page) text(t tint, lead, paragraph string) {
	lead = text.Clean(lead)
	for i, line := range p.wrap(text.Clean(paragraph), width(lead)) {
		if i > 0 {
			lead = strings.Repeat(" ", width(lead))
		}
		p.WriteString(strings.TrimRight(lead+p.paint(t, line), " ") + "\n")
	}
}

func (p *page) textf(t tint, lead, format string, args ...any) {
	p.text(t, lead, fmt.Sprintf(format, args...))
}

func (p *page) heading(t tint, format string, args ...any) {
	if p.Len() > 0 {
		p.WriteString("\n")
	}
	p.textf(t, "", format, args...)
}

// command adds a line to copy, which is never wrapped.
func (p *page) command(lead, command string) { p.WriteString(lead + p.paint(cyan, command) + "\n") }

// remedy adds each way out. A long command gets a line of its own.
func (p *page) remedy(lead string, remedies ...remedy.Remedy) {
	for _, fix := range remedies {
		prose := text.Clean(fix.Prose)
		command := p.Invocation.Line(fix)
		switch {
		case prose == "" && command == "":
		case prose == "":
			p.command(lead+"> ", command)
		case command == "":
			p.text(plain, lead+"> ", prose)
		case width(lead+"> "+prose+": "+command) <= cmp.Or(p.Width, pipeWidth):
			p.command(lead+"> "+prose+": ", command)
		default:
			p.text(plain, lead+"> ", prose+":")
			p.command(lead+"    ", command)
		}
	}
}

// row is a line of a table. Its note wraps beside the cells, or under them if there is little room.
type row struct {
	tint  tint
	cells []string
	note  string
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

func (p *page) table(lead string, rows []row) {
	const roomForNotes = 44
	widths := columnWidths(rows)
	for _, r := range rows {
		var line strings.Builder
		margin := width(lead)
		for i, cell := range r.cells {
			if widths[i] == 0 {
				continue
			}
			cell = text.Clean(cell)
			padding := strings.Repeat(" ", widths[i]-width(cell)+2)
			if i == 0 || r.tint == faint {
				cell = p.paint(r.tint, cell)
			}
			line.WriteString(cell + padding)
			margin += widths[i] + 2
		}
		notes := p.wrap(text.Clean(r.note), margin)
		if p.Width > 0 && p.Width-margin < min(roomForNotes, width(r.note)) {
			margin = width(lead) + widths[0] + 2
			notes = append([]string{""}, p.wrap(text.Clean(r.note), margin)...)
		}
		p.WriteString(strings.TrimRight(lead+line.String()+notes[0], " ") + "\n")
		for _, note := range notes[1:] {
			p.WriteString(strings.Repeat(" ", margin) + note + "\n")
		}
	}
}

// Definition returns a term, which may be empty, with its meaning set in below it.
func (s Style) Definition(term, meaning string) string {
	const readable = 100
	p := &page{Style: s}
	p.Width = min(cmp.Or(s.Width, 80), readable)
	if term != "" {
		p.text(bold, "  ", term)
	}
	p.text(plain, "      ", meaning)
	return p.String()
}
