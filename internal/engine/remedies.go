package engine

import (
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

// wordEvents fills in every Remedy of the events on their way to deliver, which may be nil.
func wordEvents(in remedy.Invocation, deliver func(report.Event)) func(report.Event) {
	if deliver == nil {
		return nil
	}
	return func(event report.Event) {
		if event.Plan != nil {
			wordReport(in, event.Plan)
		}
		if event.Progress != nil {
			wordFindings(in, event.Progress.Waiting)
		}
		deliver(event)
	}
}

func word(in remedy.Invocation, why *report.Why) {
	why.Remedies = in.ForInput(why.Remedies)
	why.Remedy = in.Text(why.Remedies)
}
