package roll

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/schedule"
	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// conclude brings VMs back if asked to, and closes the records of a roll that is over. It returns the roll's report,
// and an error unless all is done. stillTainted are the nodes from which the soft taint could not be removed. Call it
// once the nodes' goroutines have ended.
func (r *roll) conclude(ctx context.Context, stillTainted []report.Finding) (*report.Report, error) {
	result := r.report()
	r.line.mover.AddTo(result)
	r.earlier.addTo(r.Snapshot(), result, r.StartedAt)
	err := r.whyUnfinished(ctx, result)
	returnErr := r.bringBack(ctx, result)
	if err == nil && returnErr != nil {
		err = fmt.Errorf("bringing VMs back: %w", returnErr)
	}
	if returnErr == nil && len(r.schedule.Finished()) == len(r.names) {
		r.closeRecords(ctx, result)
	}
	if len(r.planned.Nodes)+len(result.BringBack) == 0 {
		result.FinishedAt = r.earlier.lastActivity() // It had finished before this run.
	}
	for _, finding := range stillTainted {
		i := slices.Index(namesOf(result.Nodes), finding.Name)
		result.Nodes[i].Unrestored = append(result.Nodes[i].Unrestored, finding)
	}
	return result, run.Incomplete(err)
}

// report has the nodes in the order in which they were taken, and then the rest in the order of the plan.
func (r *roll) report() *report.Report {
	s := r.Snapshot()
	result := plan.NewReport(report.Restored)
	result.Warnings = append(result.Warnings, r.planned.Warnings...)
	result.Estimate = r.planned.Estimate
	result.Schedule = r.planned.Schedule
	result.Memory = plan.MemoryAfter(r.planned.Memory, s)
	taken := sets.New[string]()
	for _, n := range r.nodes {
		taken.Insert(n.Name)
		result.Nodes = append(result.Nodes, n.result)
		result.Warnings = cluster.AppendNew(result.Warnings, n.clusterWarnings...)
	}
	for _, planned := range r.planned.Nodes {
		if !taken.Has(planned.Name) {
			result.Nodes = append(result.Nodes, r.reportUntaken(s, planned))
		}
	}
	return result
}

// reportUntaken says why the schedule did not take a node. If the roll was stopped, or never came to consider the
// node, it returns the node's plan.
func (r *roll) reportUntaken(s *cluster.Snapshot, planned report.Node) report.Node {
	planned.Timeline = nil
	if r.stopped {
		return planned
	}
	for _, refusal := range r.refused {
		if refusal.Name == planned.Name {
			return refusal.Report(s)
		}
	}
	outOfTime := len(r.schedule.Out()) == 0 && slices.ContainsFunc(r.refused, schedule.Refusal.Late)
	if outOfTime {
		return schedule.AfterLateNode(planned.Name).Report(s)
	}
	return planned
}

// whyUnfinished returns one error with every cause of the roll's falling short, or nil if it has not.
func (r *roll) whyUnfinished(ctx context.Context, result *report.Report) error {
	var causes []error
	if r.stopCause != nil {
		causes = append(causes, r.stopCause)
	}
	for _, n := range r.failed {
		causes = append(causes, fmt.Errorf("node %s: %w", n.Name, n.failure))
	}
	if r.line.err != nil {
		causes = append(causes, fmt.Errorf("moving VMs ahead: %w", r.line.err))
	}
	if r.leaseErr != nil {
		causes = append(causes, fmt.Errorf("the roll's own lock: %w", r.leaseErr))
	}
	if leftOut := describeLeftOut(result.Nodes); leftOut != "" && !r.stopped {
		causes = append(causes, errors.New(leftOut))
	}
	switch {
	case len(causes) > 0:
		return joinOnOneLine(causes)
	case len(r.schedule.Finished()) == len(r.names):
		return nil
	case ctx.Err() != nil:
		return context.Cause(ctx)
	default:
		return errors.New("not every node was taken")
	}
}

// joinOnOneLine is errors.Join with semicolons in place of line breaks. There must be at least one error.
func joinOnOneLine(errs []error) error {
	joined := errs[0]
	for _, err := range errs[1:] {
		joined = fmt.Errorf("%w; %w", joined, err)
	}
	return joined
}

// describeLeftOut names the nodes that a roll does not take, by cause. It returns "" if there is none.
func describeLeftOut(nodes []report.Node) string {
	var blocked, late, causes []string
	for _, n := range nodes {
		switch {
		case n.Result == report.Blocked:
			blocked = append(blocked, n.Name)
		case run.HasReason(n.Remaining, report.ReasonDeadline):
			late = append(late, n.Name)
		}
	}
	if len(blocked) > 0 {
		causes = append(causes, text.ShortList(blocked)+" cannot be drained")
	}
	if len(late) > 0 {
		causes = append(causes, "no time in the window for "+text.ShortList(late))
	}
	return strings.Join(causes, "; ")
}

func namesOf(nodes []report.Node) []string {
	var names []string
	for _, n := range nodes {
		names = append(names, n.Name)
	}
	return names
}
