package schedule

import (
	"cmp"
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/estimate"
	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// forecast runs a roll in which everything goes to plan.
type forecast struct {
	*Roll
	*plan.ReportBuilder
	snapshot *cluster.Snapshot
	start    estimate.Range
	// ends say when each node that is out will be back.
	ends     map[string]estimate.Range
	schedule report.Schedule
	refused  []Refusal
	drains   []drainTime
	visit    func(*plan.Node)
}

// Forecast returns the schedule of the rest of the roll, with its times from now. The result is
// Incomplete if nodes are left out. It shows visit each plan, since those are too large to keep.
func (r *Roll) Forecast(ctx context.Context, s *cluster.Snapshot, visit func(*plan.Node)) (*report.Report, error) {
	f := &forecast{
		Roll:          r.Clone(),
		ReportBuilder: plan.NewReportBuilder(s),
		snapshot:      s,
		start:         r.now,
		ends:          map[string]estimate.Range{},
		visit:         visit,
	}
	for f.resume(); len(f.pending)+len(f.out) > 0; {
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		f.choose()
		f.advance()
	}
	f.addLeftOut()
	f.schedule.MaxUnavailable = r.Width
	f.schedule.Widest = r.widest(s, f.drains)
	f.Schedule = &f.schedule
	f.Memory = plan.MemoryBetween(s, f.snapshot)
	return f.Report, nil
}

// resume schedules the nodes that are out already.
func (f *forecast) resume() {
	var nodes []*plan.Node
	for _, o := range f.Out() {
		n := &plan.Node{Name: o.Node}
		if !o.Drained && f.snapshot.Node(o.Node) != nil {
			n = plan.New(f.snapshot, f.options, plan.Hints{RollHints: f.Hints(o.Node), Begun: true}).Drain(o.Node)[0]
			f.Update(n)
		}
		nodes = append(nodes, n)
	}
	f.begin(nodes)
}

func (f *forecast) choose() {
	choice := f.Take(f.snapshot)
	f.begin(choice.Taken)
	for _, n := range choice.Taken {
		if n.Awaits != "" {
			// That is what holds it up in the end, whatever did before.
			f.narrow(refuse(n.Name, report.ReasonOthersOut, "only its VMs move until %s is back: %s",
				text.Some(nodesOf(f.out[:f.position(n.Name)])), n.Awaits).Finding)
		}
	}
	for _, refusal := range choice.Refused {
		// A VM's arrival is soon over, so it gives way to any other cause.
		known := slices.ContainsFunc(f.schedule.Narrowed, func(other report.Finding) bool {
			return other.Object == refusal.Object &&
				(other.Reason != report.ReasonArriving || refusal.Reason == report.ReasonArriving)
		})
		switch {
		case len(f.out) == 0:
			f.drop(refusal.Name)
			f.refused = append(f.refused, refusal)
		case refusal.Plan == nil && !refusal.Late() && !known && len(f.out) < f.Width:
			f.narrow(refusal.Finding)
		}
	}
	if len(f.out) == 0 && slices.ContainsFunc(choice.Refused, Refusal.Late) {
		for _, name := range f.Pending() {
			f.drop(name)
			f.refused = append(f.refused, AfterLateNode(name))
		}
	}
}

// narrow keeps one cause for each node.
func (f *forecast) narrow(cause report.Finding) {
	f.schedule.Narrowed = append(slices.DeleteFunc(f.schedule.Narrowed, func(other report.Finding) bool {
		return other.Object == cause.Object
	}), cause)
}

// begin adds nodes that have just been taken to the report, and their moves to the cluster.
func (f *forecast) begin(nodes []*plan.Node) {
	for _, n := range nodes {
		f.visit(n)
		o := f.out[f.position(n.Name)]
		reboot, basis := f.reboot()
		f.drains = append(f.drains, drainTimeOf(n.Timing))
		if o.Drained {
			reboot = f.aged(o).Remaining
		}
		if t := &n.Timing; reboot.Seconds() > 0 {
			t.Add(report.StageMaintain, t.End, t.End.Plus(reboot), basis)
		}
		f.Add(n, f.now.Minus(f.start))
		f.ends[n.Name] = f.now.Plus(n.Timing.End).Plus(estimate.Overhead())
		f.down = f.down.Union(n.GoingDown())
	}
	f.snapshot = after(f.snapshot, nodes...)
	f.schedule.Peak = max(f.schedule.Peak, len(f.out))
}

// advance moves the clock to the next moment at which another node might be taken.
func (f *forecast) advance() {
	var moments []estimate.Range
	for _, o := range f.out {
		moments = append(moments, f.ends[o.Node])
		aged := f.aged(o)
		if len(f.out) < f.Width &&
			slices.ContainsFunc(f.pending, func(name string) bool { return aged.VMMovingTo(name) != "" }) {
			moments = append(moments, o.since.Plus(o.work.Timing.VMsGone))
		}
	}
	if len(moments) == 0 {
		return
	}
	f.now = f.now.Beside(slices.MinFunc(moments, func(a, b estimate.Range) int {
		return cmp.Compare(a.Seconds(), b.Seconds())
	}))
	for _, o := range f.Out() {
		if f.ends[o.Node].Seconds() <= f.now.Seconds() {
			f.Finish(o.Node, 0)
			f.assumed = append(f.assumed, o.Node)
			f.trialPassed = f.trialPassed || len(o.work.Restarts) > 0
		}
	}
}

// addLeftOut adds the nodes that are blocked or late. They take no time.
func (f *forecast) addLeftOut() {
	var blocked []*plan.Node
	planner := plan.New(f.snapshot, f.options, plan.Hints{})
	for _, refusal := range f.refused {
		if refusal.Plan != nil {
			blocked = append(blocked, refusal.Plan)
		} else { // A wider roll might have time for it.
			f.drains = append(f.drains, drainTime{copying: loadOf(planner, refusal.Name).seconds})
		}
	}
	if !f.SkipBlocked {
		limitOnce(blocked, f.down, f.options.MaxShutdowns)
	}
	f.Result = report.Drainable
	for _, refusal := range f.refused {
		f.Nodes = append(f.Nodes, refusal.Report(f.snapshot))
		f.Result = report.Incomplete
	}
	if len(blocked) > 0 && !f.SkipBlocked {
		f.Result = report.Blocked
	}
}

// Report returns the part of a report about a node that is left out.
func (r Refusal) Report(s *cluster.Snapshot) report.Node {
	if r.Plan == nil {
		n := plan.NewNodeReport(r.Name, report.Incomplete)
		n.Remaining = []report.Finding{r.Finding}
		n.InMaintenance = inMaintenance(s, r.Name)
		return n
	}
	n := r.Plan.Report()
	n.Timeline = nil
	return n
}

// limitOnce is for the blocked nodes of a roll, each of which has counted only itself and the
// nodes before. The first gets the whole count, which is the only one worth offering.
func limitOnce(blocked []*plan.Node, down sets.Set[string], limit *int) {
	var first *plan.Node
	for _, n := range blocked {
		n.Blockers = slices.DeleteFunc(n.Blockers, func(f report.Finding) bool {
			return f.Reason == report.ReasonTooManyShutdowns
		})
		down = down.Union(n.GoingDown())
		if limit != nil && len(down) > *limit && slices.ContainsFunc(n.VMs, (*plan.VM).ShutsDown) {
			first = cmp.Or(first, n)
		}
	}
	if first != nil {
		first.Block(plan.TooManyShutdowns(down, *limit))
	}
}
