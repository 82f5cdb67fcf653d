package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/schedule"
	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// report has the nodes in the order in which they were taken, and then the rest as they were planned.
func (r *roll) report() *report.Report {
	result := plan.NewReport(report.Restored)
	snapshot := r.client.Snapshot()
	result.Warnings = r.planned.Warnings
	result.Estimate = r.planned.Estimate
	result.Schedule = r.planned.Schedule
	result.Memory = plan.MemoryAfter(r.planned.Memory, snapshot)
	for _, n := range r.turns {
		result.Nodes = append(result.Nodes, n.result)
		result.Warnings = appendNew(result.Warnings, n.warnings...)
	}
	late := len(r.schedule.Out()) == 0 && slices.ContainsFunc(r.refused, schedule.Refusal.Late)
	for _, n := range r.planned.Nodes {
		if slices.Contains(collectNames(result.Nodes), n.Name) {
			continue
		}
		n.Timeline = nil
		if i := slices.IndexFunc(r.refused, func(refusal schedule.Refusal) bool {
			return refusal.Name == n.Name
		}); i >= 0 && !r.stopped {
			n = r.refused[i].Report(snapshot)
		} else if late && !r.stopped {
			n = schedule.AfterLateNode(n.Name).Report(snapshot)
		}
		result.Nodes = append(result.Nodes, n)
	}
	return result
}

// outcome says why not every node is finished, if so.
func (r *roll) outcome(ctx context.Context, result *report.Report) (err error) {
	var causes []error
	for _, n := range r.failed {
		causes = append(causes, fmt.Errorf("node %s: %w", n.name, n.failure))
	}
	if r.lockLost != nil {
		causes = append(causes, fmt.Errorf("the roll's own lock: %w", r.lockLost))
	}
	if words := leftOut(result.Nodes); words != "" && !r.stopped {
		causes = append(causes, errors.New(words))
	}
	for _, cause := range causes {
		if err == nil {
			err = cause
		} else {
			err = fmt.Errorf("%w; %w", err, cause)
		}
	}
	if len(r.schedule.Finished()) < len(r.names) {
		return cmp.Or(err, context.Cause(ctx), errors.New("not every node was taken"))
	}
	return err
}

// leftOut names the nodes that a roll does not take, by cause. It returns "" if there is none.
func leftOut(nodes []report.Node) string {
	var blocked, late, causes []string
	for _, n := range nodes {
		if n.Result == report.Blocked {
			blocked = append(blocked, n.Name)
		} else if slices.ContainsFunc(n.Remaining, func(f report.Finding) bool {
			return f.Reason == report.ReasonDeadline
		}) {
			late = append(late, n.Name)
		}
	}
	if len(blocked) > 0 {
		causes = append(causes, text.Some(blocked)+" cannot be drained")
	}
	if len(late) > 0 {
		causes = append(causes, "no time in the window for "+text.Some(late))
	}
	return strings.Join(causes, "; ")
}
