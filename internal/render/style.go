// Package render turns reports and events into text for people.
package render

import (
	"strings"
	"time"
	"unicode/utf8"

	"github.com/mitchellh/go-wordwrap"

	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// Style suits output to where it goes. The zero value is right for a pipe.
type Style struct {
	// Width is that of the terminal. Zero means that no line is wrapped.
	Width int
	Color bool
	// Wide names every VM, where many would be summed up.
	Wide bool
	// Now, if set, lets the plan of a roll say when it would end.
	Now time.Time
	// Invocation spells the commands to copy.
	Invocation remedy.Invocation
}

// The size of a terminal that does not tell its own.
const standardColumns, standardRows = 80, 24

// color is the parameter of an ANSI colour code.
type color string

const (
	plain  color = ""
	bold   color = "1"
	faint  color = "2"
	red    color = "1;31"
	green  color = "32"
	yellow color = "33"
	cyan   color = "36"
)

func (s Style) paint(c color, text string) string {
	needsNoCode := c == plain || text == ""
	if !s.Color || needsNoCode {
		return text
	}
	return "\x1b[" + string(c) + "m" + text + "\x1b[0m"
}

func width(text string) int { return utf8.RuneCountInString(text) }

// wrap breaks text at spaces, into lines that fit after a left margin.
func (s Style) wrap(text string, margin int) []string {
	const narrowest = 24
	room := max(s.Width-margin, narrowest)
	if s.Width == 0 || width(text) <= room {
		return []string{text}
	}
	return strings.Split(wordwrap.WrapString(text, uint(room)), "\n")
}

// noun is what people call a kind.
func noun(kind string) string {
	switch kind {
	case report.KindVM:
		return "VM"
	case report.KindBudget:
		return "PDB"
	case report.KindVolume:
		return "volume"
	}
	return strings.ToLower(kind)
}

// label returns "VM shop/db".
func label(o report.Object) string { return noun(o.Kind) + " " + o.String() }
