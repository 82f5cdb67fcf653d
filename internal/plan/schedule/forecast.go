package schedule

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/estimate"
	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// dryRun runs a copy of a roll, in which everything goes to plan, and reports on it.
type dryRun struct {
	roll *Roll
	// planner is for the cluster as it will be once the nodes that have been taken so far are back.
	planner *plan.Planner
	// start is the roll's clock when the forecast began.
	start estimate.Range
	// backAt says when each node that is out will be back.
	backAt map[string]estimate.Range

	result   *plan.ReportBuilder
	schedule report.Schedule
	leftOut  []Refusal
	drains   []drainTime
	visit    func(*plan.Node)
}

// Forecast returns the schedule of the rest of the roll, with its times from now. The result is Incomplete if nodes
// are left out. It calls visit with each node's plan, since those are too large to keep.
func (r *Roll) Forecast(ctx context.Context, s *cluster.Snapshot, visit func(*plan.Node)) (*report.Report, error) {
	initial := plan.New(s, r.options, plan.Hints{})
	r.updateDemands(initial) // The copies of the roll then share them.
	d := &dryRun{
		roll:    r.Clone(),
		planner: initial.Clone(),
		start:   r.now,
		backAt:  map[string]estimate.Range{},
		result:  plan.NewReportBuilder(s),
		visit:   visit,
	}
	d.roll.headStarts = newHeadStarts(r, s)
	d.roll.lackingRoom = map[string]*Refusal{}
	d.addOutNodes()
	for len(d.roll.pending)+len(d.roll.out) > 0 {
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		d.takeNodes()
		d.advanceClock()
	}
	d.addLeftOut()
	d.schedule.MaxUnavailable = r.Width
	d.schedule.Widest = r.widestUseful(initial, d.drains)
	d.result.Schedule = &d.schedule
	d.result.Memory = plan.MemoryBetween(initial, d.planner)
	return d.result.Report, nil
}

// addOutNodes adds the nodes that are out already, with a fresh plan for each that is still being drained.
func (d *dryRun) addOutNodes() {
	var nodes []*plan.Node
	for _, o := range d.roll.Out() {
		n := &plan.Node{Name: o.Node}
		if !o.Drained && d.planner.Snapshot().Node(o.Node) != nil {
			hints := plan.Hints{RollHints: d.roll.Hints(o.Node), Begun: true}
			n = d.planner.WithHints(hints).Drain(o.Node)[0]
			d.roll.Update(n)
		}
		nodes = append(nodes, n)
	}
	d.addNodes(nodes)
}

// takeNodes takes out the nodes that can go now. If none is out even then, those that were refused never will be, and
// are left out.
func (d *dryRun) takeNodes() {
	choice := d.roll.takeOutNext(d.planner)
	d.addNodes(choice.TakenOut)
	if len(d.roll.out) == 0 {
		d.leaveOut(choice.Refused)
	} else {
		d.noteDelays(choice)
	}
}

// leaveOut gives up on some nodes. If one of them is late, it gives up on all that are still pending too.
func (d *dryRun) leaveOut(refusals []Refusal) {
	for _, refusal := range refusals {
		d.roll.removeFromPending(refusal.Name)
		d.leftOut = append(d.leftOut, refusal)
	}
	if !slices.ContainsFunc(refusals, Refusal.Late) {
		return
	}
	for _, name := range d.roll.Pending() {
		d.roll.removeFromPending(name)
		d.leftOut = append(d.leftOut, AfterLateNode(name))
	}
}

// noteDelays notes in the schedule why nodes have to wait for others, although the width would let them go.
func (d *dryRun) noteDelays(choice Choice) {
	for _, n := range choice.TakenOut {
		if n.WaitsBecause == "" {
			continue
		}
		// That is what holds it up in the end, whatever did before.
		earlier := outageNames(d.roll.out[:d.roll.indexOfOut(n.Name)])
		message := fmt.Sprintf("only its VMs move until %s is back: %s", text.ShortList(earlier), n.WaitsBecause)
		d.setDelay(nodeFinding(n.Name, report.ReasonOthersOut, message))
	}
	if len(d.roll.out) >= d.roll.Width {
		return
	}
	for _, refusal := range choice.Refused {
		waitsForOthers := !refusal.isBlocked() && !refusal.Late()
		if waitsForOthers && d.isNewDelay(refusal.Finding) {
			d.setDelay(refusal.Finding)
		}
	}
}

// isNewDelay reports whether a cause for a node's delay should be noted: if it is the first, or replaces a VM's
// arrival, which is soon over.
func (d *dryRun) isNewDelay(cause report.Finding) bool {
	for _, known := range d.schedule.Narrowed {
		if known.Object == cause.Object {
			return known.Reason == report.ReasonArriving && cause.Reason != report.ReasonArriving
		}
	}
	return true
}

// setDelay notes the cause of a node's delay, in place of any other.
func (d *dryRun) setDelay(cause report.Finding) {
	sameNode := func(known report.Finding) bool { return known.Object == cause.Object }
	others := slices.DeleteFunc(d.schedule.Narrowed, sameNode)
	d.schedule.Narrowed = slices.Concat(others, []report.Finding{cause})
}

// addNodes adds nodes that are out to the report, each with its reboot, and makes their moves in the snapshot.
func (d *dryRun) addNodes(nodes []*plan.Node) {
	r := d.roll
	for _, n := range nodes {
		d.visit(n)
		d.drains = append(d.drains, drainTimeOf(n.Timing))
		reboot := r.rebootTime()
		if o := r.out[r.indexOfOut(n.Name)]; o.Drained {
			reboot = r.asOfNow(o).Remaining
		}
		if reboot.Seconds() > 0 {
			drained := n.Timing.End
			n.Timing.Add(report.StageMaintain, drained, drained.Plus(reboot), r.rebootBasis())
		}
		d.result.Add(n, r.now.Minus(d.start))
		d.backAt[n.Name] = r.now.Plus(n.Timing.End).Plus(estimate.Overhead())
		r.down = r.down.Union(n.GoingDown())
		r.out[r.indexOfOut(n.Name)].emptied = true
	}
	d.planner = applyMaintenance(d.planner, nodes...)
	d.schedule.Peak = max(d.schedule.Peak, len(r.out))
}

// advanceClock moves to the next moment at which another node might be taken, and finishes the nodes that are back
// by then.
func (d *dryRun) advanceClock() {
	r := d.roll
	if len(r.out) == 0 {
		return
	}
	r.now = r.now.Max(d.nextMoment())
	finishedBefore := len(r.finished)
	for _, o := range r.Out() {
		if d.backAt[o.Node].Seconds() > r.now.Seconds() {
			continue
		}
		r.Finish(o.Node, 0)
		r.assumedBack = append(r.assumedBack, o.Node)
		if len(o.work.Restarts) > 0 {
			r.restartSucceeded = true
		}
	}
	r.headStarts.noteFinished(r.finished[finishedBefore:], r.now)
}

// nextMoment returns when the first of the nodes that are out is back, or has stopped sending VMs to a pending node.
func (d *dryRun) nextMoment() estimate.Range {
	r := d.roll
	var moments []estimate.Range
	for _, o := range r.out {
		moments = append(moments, d.backAt[o.Node])
		out := r.asOfNow(o)
		receivesVM := func(pending string) bool { return out.VMMovingTo(pending) != "" }
		if len(r.out) < r.Width && slices.ContainsFunc(r.pending, receivesVM) {
			moments = append(moments, o.since.Plus(o.work.Timing.VMsGone))
		}
	}
	return slices.MinFunc(moments, func(a, b estimate.Range) int { return cmp.Compare(a.Seconds(), b.Seconds()) })
}

// addLeftOut adds to the report the nodes that are blocked or late, which take no time, and sets its result.
func (d *dryRun) addLeftOut() {
	r := d.roll
	var blocked []*plan.Node
	for _, refusal := range d.leftOut {
		if refusal.isBlocked() {
			blocked = append(blocked, refusal.Plan)
		} else { // A wider roll might have time for it.
			d.drains = append(d.drains, drainTime{copying: d.planner.LoadOf(refusal.Name).Seconds})
		}
	}
	if !r.SkipBlocked {
		recountShutdowns(blocked, r.down, r.options.MaxShutdowns)
	}
	for _, refusal := range d.leftOut {
		d.result.Nodes = append(d.result.Nodes, refusal.Report(d.planner.Snapshot()))
	}
	switch {
	case len(blocked) > 0 && !r.SkipBlocked:
		d.result.Result = report.Blocked
	case len(d.leftOut) > 0:
		d.result.Result = report.Incomplete
	default:
		d.result.Result = report.Drainable
	}
}

// recountShutdowns replaces the blocked nodes' blockers for --max-shutdowns with one, on the first node that goes over
// the limit. Each has counted only itself and the VMs that are down, and only the count of the whole roll is worth
// offering. The limit may be nil.
func recountShutdowns(blocked []*plan.Node, down sets.Set[string], limit *int) {
	if limit == nil {
		return
	}
	var first *plan.Node
	for _, n := range blocked {
		n.Blockers = slices.DeleteFunc(n.Blockers, func(f report.Finding) bool {
			return f.Reason == report.ReasonTooManyShutdowns
		})
		down = down.Union(n.GoingDown())
		overLimit := len(down) > *limit && n.HasShutdowns()
		if overLimit && first == nil {
			first = n
		}
	}
	if first != nil {
		first.Block(plan.TooManyShutdowns(down, *limit))
	}
}
