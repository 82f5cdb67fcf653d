package render

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/text"
)

// pipeWidth is the longest line that is worth making by joining two, where there is no terminal.
const pipeWidth = 100

// printer builds text in a Style. Its methods remove control characters from all that they are given.
type printer struct {
	Style
	strings.Builder
}

// paragraph prints a prefix and then wrapped text. Later lines are indented by the prefix's width.
func (p *printer) paragraph(c color, prefix, body string) {
	prefix = text.Clean(prefix)
	indent := strings.Repeat(" ", width(prefix))
	for _, line := range p.wrap(text.Clean(body), width(prefix)) {
		p.line(prefix + p.paint(c, line))
		prefix = indent
	}
}

func (p *printer) paragraphf(c color, prefix, format string, args ...any) {
	p.paragraph(c, prefix, fmt.Sprintf(format, args...))
}

// heading prints a paragraph, after an empty line unless it is the first.
func (p *printer) heading(c color, format string, args ...any) {
	if p.Len() > 0 {
		p.WriteString("\n")
	}
	p.paragraphf(c, "", format, args...)
}

// line prints text that is already clean and wrapped.
func (p *printer) line(line string) { p.WriteString(strings.TrimRight(line, " ") + "\n") }

// command prints a line to copy, which is never wrapped.
func (p *printer) command(prefix, command string) { p.line(prefix + p.paint(cyan, command)) }

// remedies prints each remedy after a ">". A long command gets a line of its own.
func (p *printer) remedies(indent string, remedies ...remedy.Remedy) {
	prefix := indent + "> "
	for _, fix := range remedies {
		prose := text.Clean(fix.Prose)
		command := p.Invocation.CommandLine(fix)
		if prose == "" && command == "" {
			continue
		}
		switch {
		case prose == "":
			p.command(prefix, command)
		case command == "":
			p.paragraph(plain, prefix, prose)
		case width(prefix+prose+": "+command) <= cmp.Or(p.Width, pipeWidth):
			p.command(prefix+prose+": ", command)
		default:
			p.paragraph(plain, prefix, prose+":")
			p.command(indent+"    ", command)
		}
	}
}

// Definition returns a term, which may be empty, with its meaning indented below it. It is at most 80 columns wide.
func (s Style) Definition(term, meaning string) string {
	p := &printer{Style: s}
	p.Width = min(cmp.Or(s.Width, standardColumns), standardColumns)
	if term != "" {
		p.paragraph(bold, "  ", term)
	}
	p.paragraph(plain, "      ", meaning)
	return p.String()
}
