package drain

import (
	"context"
	"slices"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// Planned is the plan of a drain, with one entry for each node.
type Planned = run.Planned[[]*plan.Node]

// Plan plans the drain of some nodes together, and changes nothing.
func Plan(ctx context.Context, s *run.Session, names []string) (Planned, error) {
	return makePlan(ctx, s, names, func() plan.Hints { return plan.Hints{} })
}

// PlanBesideUpdater is Plan for a node that an updater is taking.
func PlanBesideUpdater(ctx context.Context, s *run.Session, name string, update plan.UpdateHints) (Planned, error) {
	return makePlan(ctx, s, []string{name}, func() plan.Hints { return plan.Hints{}.WithUpdate(update) })
}

func makePlan(ctx context.Context, s *run.Session, names []string, hints func() plan.Hints) (Planned, error) {
	return run.MakePlan(ctx, s, func(snapshot *cluster.Snapshot) ([]*plan.Node, *report.Report, error) {
		if err := run.RequireNodes(snapshot, names); err != nil {
			return nil, nil, err
		}
		if err := s.Options.CheckFailover(snapshot, len(names)); err != nil {
			return nil, nil, err
		}
		nodes := plan.New(snapshot, s.Options, hints()).Drain(names...)
		return nodes, plan.Report(snapshot, nodes), nil
	})
}

// DryRun reports what the drain of some nodes together would do.
func DryRun(ctx context.Context, s *run.Session, names []string) (*report.Report, error) {
	if err := s.Options.CheckFailover(s.Snapshot(), len(names)); err != nil {
		return nil, err
	}
	return preview(ctx, s, func(planner *plan.Planner) *report.Report { return planner.Plan(names...) })
}

// Check reports what the drain of each node on its own would do.
func Check(ctx context.Context, s *run.Session, names []string) (*report.Report, error) {
	return preview(ctx, s, func(planner *plan.Planner) *report.Report { return planner.Check(names...) })
}

// preview returns a planner's report, with what a real drain would say of the undo records that it finds.
func preview(
	ctx context.Context, s *run.Session, makeReport func(*plan.Planner) *report.Report,
) (*report.Report, error) {
	planned, err := run.MakePlan(ctx, s, func(snapshot *cluster.Snapshot) (struct{}, *report.Report, error) {
		r := makeReport(plan.New(snapshot, s.Options, plan.Hints{}))
		addRecordProblems(snapshot, r)
		return struct{}{}, r, nil
	})
	return planned.Report, err
}

// addRecordProblems blocks each node that has an unreadable undo record of its own, as a real drain would refuse
// it, and warns of the doubtful ones.
func addRecordProblems(s *cluster.Snapshot, r *report.Report) {
	for i := range r.Nodes {
		n := &r.Nodes[i]
		problems := undo.FindProblems(s, n.Name)
		if len(problems.Certain) > 0 && n.Result != report.Blocked {
			n.Blockers = problems.Certain
			n.Result = report.Blocked
			r.Result = report.Blocked
		}
		n.Warnings = append(n.Warnings, recordWarnings(problems)...)
	}
}

// recordWarnings words the problems with undo records that hold no drain up.
func recordWarnings(problems undo.Problems) []string {
	var warnings []string
	for _, finding := range slices.Concat(problems.Likely, problems.Stray) {
		warnings = append(warnings, undo.AsWarning(finding))
	}
	return warnings
}

// replan plans the rest of the drain from a snapshot, in the light of what the run has done so far.
func (d *Drain) replan(s *cluster.Snapshot) []*plan.Node {
	return plan.New(s, d.Options, d.currentHints()).Drain(d.names...)
}

// currentHints returns the run's own hints, with those of its roll or its update if it has one.
func (d *Drain) currentHints() plan.Hints {
	hints := d.hints
	if d.roll != nil {
		hints.RollHints = d.roll.Hints()
	}
	if d.update != nil {
		hints = hints.WithUpdate(d.update())
	}
	return hints
}

// adoptPlan makes a plan the current one, and adds it to each node's history and to the hints for later plans.
func (d *Drain) adoptPlan(s *cluster.Snapshot, nodes []*plan.Node) {
	d.hints.Begun = true
	d.hints.Room.Remember(nodes)
	d.hints.Targets = plan.TargetsToKeep(nodes...)
	for i, n := range d.nodes {
		n.plan = nodes[i]
		if d.roll != nil {
			d.roll.Planned(n.plan)
		}
		n.history.update(s, n.plan, n.evictor.Evicted)
		d.updateHints(n.plan)
	}
}

// updateHints remembers what a later plan could not see. Above all, a VM that has been planned to migrate is
// bound to that, so that no later plan shuts it down.
func (d *Drain) updateHints(planned *plan.Node) {
	d.hints.InterruptedWebhooks.Insert(planned.InterruptedWebhooks...)
	if planned.HasCompletedRestart() {
		d.hints.RestartSucceeded = true
	}
	for _, vm := range planned.VMs {
		migratedByUs := vm.Action == report.VMMigrate && !vm.Underway && !vm.AdoptedOnly
		if migratedByUs {
			d.hints.Migrating.Insert(vm.UID)
		}
		if vm.StrayRecord {
			d.hints.StrayRecords.Insert(vm.UID)
		}
	}
}

// plans returns the current plan of each node.
func (d *Drain) plans() []*plan.Node {
	plans := make([]*plan.Node, len(d.nodes))
	for i, n := range d.nodes {
		plans[i] = n.plan
	}
	return plans
}

// anyUnfinished reports whether one of the VMs is not yet where its plan wants it.
func anyUnfinished(vms []*plan.VM) bool {
	return slices.ContainsFunc(vms, func(vm *plan.VM) bool { return !vm.Done })
}

// hasMovesLeft reports whether a VM has yet to leave a node, or to make room for its VMs, before any is shut down.
func hasMovesLeft(n *plan.Node) bool { return anyToMove(n.VMs) || len(n.MakeRoom) > 0 }

// anyToMove reports whether one of the VMs has to leave its node before any VM is shut down.
func anyToMove(vms []*plan.VM) bool { return slices.ContainsFunc(vms, (*plan.VM).StaysUp) }
