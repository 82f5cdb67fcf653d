package plan

import (
	"slices"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/estimate"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// Report returns the plan as it is shown to users.
func (n *Node) Report() report.Node {
	r := NewNodeReport(n.Name, report.Drainable)
	r.Warnings = append(r.Warnings, n.Warnings...)
	r.Blockers = n.Blockers
	r.InMaintenance = n.InMaintenance
	r.NotReady = n.object != nil && !cluster.NodeReady(n.object)
	r.Estimate = n.Timing.report()
	r.Timeline = n.Timing.Spans
	r.MakeRoom = n.reportRoomMoves()
	r.Failover = n.Failover
	r.VMs = slices.Grow(r.VMs, len(n.VMs))
	r.Pods = slices.Grow(r.Pods, len(n.Pods))
	r.Budgets = slices.Grow(r.Budgets, len(n.Budgets))
	for _, vm := range n.VMs {
		r.VMs = append(r.VMs, vm.VM)
	}
	for _, pod := range n.Pods {
		r.Pods = append(r.Pods, pod.Pod)
	}
	for _, verdict := range n.Budgets {
		r.Budgets = append(r.Budgets, verdict.Budget)
	}
	if len(r.AllBlockers()) > 0 {
		r.Result = report.Blocked
	}
	return r
}

// ReportBuilder adds the plans of nodes up to a report.
type ReportBuilder struct {
	*report.Report
	total Timing
}

// NewReportBuilder begins a report with the warnings of a snapshot.
func NewReportBuilder(s *cluster.Snapshot) *ReportBuilder {
	b := &ReportBuilder{Report: NewReport(report.Drainable)}
	b.Warnings = append(b.Warnings, s.Warnings...)
	return b
}

// Add adds the plan of a node whose work begins at some time, and extends the estimate to its end.
func (b *ReportBuilder) Add(n *Node, start estimate.Range) {
	node := n.Report()
	node.Timeline = n.Timing.shifted(start)
	b.Nodes = append(b.Nodes, node)
	if node.Result == report.Blocked {
		b.Result = report.Blocked
	}
	b.total.End = b.total.End.Max(start.Plus(n.Timing.End))
	for _, basis := range n.Timing.bases {
		if !slices.Contains(b.total.bases, basis) {
			b.total.bases = append(b.total.bases, basis)
		}
	}
	b.Estimate = b.total.report()
}

// addNext adds the plan of a node whose work begins when that of the others has ended.
func (b *ReportBuilder) addNext(n *Node) {
	var start estimate.Range
	if len(b.Nodes) > 0 {
		start = b.total.End.Plus(estimate.Overhead())
	}
	b.Add(n, start)
}

// Report returns the report of the plans for some nodes that are drained together.
func Report(s *cluster.Snapshot, nodes []*Node) *report.Report {
	b := NewReportBuilder(s)
	for _, n := range nodes {
		b.Add(n, estimate.Range{})
		b.Memory = n.memory
	}
	return b.Report
}

// Plan reports on the drain of nodes.
func (p *Planner) Plan(names ...string) *report.Report { return Report(p.snapshot, p.Drain(names...)) }

// Check reports on each node as if it were the only one to be drained. The estimate is for one after another,
// and the memory of each node is the most that any of those drains would leave on it.
func (p *Planner) Check(names ...string) *report.Report {
	b := NewReportBuilder(p.snapshot)
	for _, name := range names {
		// One by one, since a plan is far larger than its report.
		n := p.Drain(name)[0]
		b.addNext(n)
		if b.Memory == nil {
			b.Memory = n.memory
		}
		for i, m := range n.memory {
			b.Memory[i].AfterBytes = max(b.Memory[i].AfterBytes, m.AfterBytes, m.BeforeBytes)
		}
	}
	return b.Report
}

// NewReport returns a report with no nodes, whose lists are [] in JSON and not null.
func NewReport(result report.Result) *report.Report {
	return &report.Report{
		APIVersion: report.APIVersion,
		Kind:       report.Kind,
		Result:     result,
		Warnings:   []string{},
		Nodes:      []report.Node{},
	}
}

// NewNodeReport is NewReport for a node with nothing on it.
func NewNodeReport(name string, result report.Result) report.Node {
	return report.Node{
		Name:     name,
		Result:   result,
		Warnings: []string{},
		VMs:      []report.VM{},
		Pods:     []report.Pod{},
		Budgets:  []report.Budget{},
	}
}
