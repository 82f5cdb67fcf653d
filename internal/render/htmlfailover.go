package render

import (
	"strings"

	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// marginSection says on the ticket whether the cluster could bear a failure during the work.
type marginSection struct {
	// Failure is what may die.
	Failure string
	Answers []marginAnswer
	// Tied names the VMs that do not count.
	Tied string
}

// marginAnswer is what is true of some servers.
type marginAnswer struct{ Tone, Answer, Servers, Why string }

// newMarginSection returns nil if no margin was asked for.
func newMarginSection(r *report.Report) *marginSection {
	m := marginsOf(r)
	if m == nil {
		return nil
	}
	answers := []marginAnswer{
		{"bad", "No", nodeList(m.lost), "The worst failure is named above."},
		{"bad", "No", nodeList(m.shortAlready), "The cluster is short even without this maintenance."},
		{"warn", "Not certain", nodeList(m.uncertain), "No shortfall was found, but not every failure was judged."},
		{"good", "Yes", nodeList(m.holding), ""},
	}
	return &marginSection{
		Failure: m.failure("server"),
		Answers: filter(answers, func(a marginAnswer) bool { return a.Servers != "" }),
		Tied:    strings.Join(m.tied, ", "),
	}
}
