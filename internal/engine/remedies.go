package engine

import (
	"cmp"

	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// wordFindings fills in the Remedy of each finding.
func wordFindings(in remedy.Invocation, findings []report.Finding) {
	for i := range findings {
		word(in, &findings[i].Why)
	}
}

// wordReport fills in every Remedy of a report.
func wordReport(in remedy.Invocation, r *report.Report) {
	eachWhy(r, func(why *report.Why) { word(in, why) })
}

// eachWhy visits every Why of a report: those of its findings, VMs, pods and budgets.
func eachWhy(r *report.Report, visit func(*report.Why)) {
	for _, n := range r.Nodes {
		for _, findings := range [][]report.Finding{n.Blockers, n.Remaining, n.Undone, n.Unrestored} {
			for i := range findings {
				visit(&findings[i].Why)
			}
		}
		for i := range n.VMs {
			visit(&n.VMs[i].Why)
		}
		for i := range n.Pods {
			visit(&n.Pods[i].Why)
		}
		for i := range n.Budgets {
			visit(&n.Budgets[i].Why)
		}
	}
}

// finishEvents returns a function that fills in the remedies of each event, and the time of its plan, and then
// delivers it. If deliver is nil, so is the result.
func (e Engine) finishEvents(deliver func(report.Event)) func(report.Event) {
	if deliver == nil {
		return nil
	}
	return func(event report.Event) {
		if event.Plan != nil {
			event.Plan.PlannedAt = cmp.Or(e.plannedAt, asReported(event.Time)) // Each of assist's plans has its own.
			wordReport(e.Invocation, event.Plan)
		}
		if event.Progress != nil {
			wordFindings(e.Invocation, event.Progress.Waiting)
		}
		deliver(event)
	}
}

// word fills in the text of a Why's remedies, with commands that are spelled as the user would type them.
func word(in remedy.Invocation, why *report.Why) {
	why.Remedies = in.SafeToPaste(why.Remedies)
	why.Remedy = in.Text(why.Remedies)
}
