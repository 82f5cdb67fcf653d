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

// tint is the parameter of an ANSI colour code.
type tint string

const (
	plain  tint = ""
	bold   tint = "1"
	faint  tint = "2"
	red    tint = "1;31"
	green  tint = "32"
	yellow tint = "33"
	cyan   tint = "36"
)

func (s Style) paint(t tint, text string) string {
	if !s.Color || t == plain || text == "" {
		return text
	}
	return "\x1b[" + string(t) + "m" + text + "\x1b[0m"
}

func width(text string) int { return utf8.RuneCountInString(text) }

// wrap breaks text at spaces, into lines that fit beside a margin.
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

func label(o report.Object) string { return noun(o.Kind) + " " + o.String() }
