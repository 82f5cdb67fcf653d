// Package roll takes nodes through maintenance, several at once if allowed. Each node is drained, has the user's
// command run for it, is waited for and restored, and then the cluster has to settle. The schedule chooses the
// nodes; each then has a goroutine of its own, and all their steps share one loop.
package roll

import (
	"context"
	"errors"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/cleanup"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/drain"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/internal/kube"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/schedule"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// DryRun reports the schedule that Run would follow, and changes nothing.
func DryRun(ctx context.Context, s *run.Session, names []string, options Options) (*report.Report, error) {
	rules, err := options.withDefaults().rules(len(names), s.StartedAt)
	if err != nil {
		return nil, err
	}
	planned, err := makePlan(ctx, s, names, rules)
	if err != nil {
		return nil, err
	}
	if options.BringBack {
		planBringBack(s, &planned)
	}
	if planned.Report.Result == report.Incomplete {
		return planned.Report, run.Incomplete(errors.New(describeLeftOut(planned.Report.Nodes)))
	}
	return planned.Report, nil
}

// Run checks the whole roll, and carries it out unless that refuses it.
func Run(ctx context.Context, s *run.Session, names []string, options Options) (*report.Report, error) {
	options = options.withDefaults()
	rules, err := options.rules(len(names), s.StartedAt)
	if err != nil {
		return nil, err
	}
	if err := s.Watch(ctx, names[0]); err != nil {
		return nil, err
	}
	s.IdentifyUser(ctx)
	leftovers, err := cleanup.AfterKilledRuns(ctx, s, names)
	if err != nil {
		return nil, err
	}
	r, err := planAndRun(ctx, s, names, rules, options)
	leftovers.AddTo(s.Snapshot(), r)
	return r, err
}

// planAndRun refuses the roll if another is at work on its nodes, if its plan is blocked, or if the user lacks a
// permission. Otherwise it runs it.
func planAndRun(
	ctx context.Context, s *run.Session, names []string, rules schedule.Rules, options Options,
) (*report.Report, error) {
	deadRolls, err := refuseOtherRolls(ctx, s, names, nil)
	if err != nil {
		return nil, err
	}
	planned, err := makePlan(ctx, s, names, rules)
	if err != nil {
		return nil, err
	}
	if planned.Report.Result == report.Blocked {
		s.Client.ForgetRolls(ctx, deadRolls)
		removeStaleTaintsOrWarn(ctx, s, nil, planned.Report)
		return planned.Report, nil
	}
	if options.BringBack {
		planBringBack(s, &planned)
	}
	if err := s.Require(ctx, planned.Plan.needs); err != nil {
		return nil, err
	}
	s.Client.ForgetRolls(ctx, deadRolls)
	return newRoll(s, names, options, planned).run(ctx)
}

// rollPlan is the schedule of a roll before any node is taken, and the permissions that its forecast needs.
type rollPlan struct {
	schedule *schedule.Roll
	needs    run.Permissions
}

// makePlan forecasts the whole roll. It picks up where the nodes' records say that a roll with the same ID stands.
func makePlan(
	ctx context.Context, s *run.Session, names []string, rules schedule.Rules,
) (run.Planned[rollPlan], error) {
	planned, err := run.MakePlan(ctx, s, func(snapshot *cluster.Snapshot) (rollPlan, *report.Report, error) {
		if err := run.RequireNodes(snapshot, names); err != nil {
			return rollPlan{}, nil, err
		}
		p := rollPlan{schedule: schedule.NewRoll(snapshot, names, rules, s.Options)}
		forecast, err := p.schedule.FindOrder(ctx, snapshot, func(n *plan.Node) {
			p.needs = append(p.needs, drain.Permissions(snapshot, []*plan.Node{n}, s.Options)...)
		})
		return p, forecast, err
	})
	if err != nil {
		return planned, err
	}
	planned.Plan.schedule.ExpectRestarts(planned.Report)
	warnOfUntaintedNodes(planned.Snapshot, planned.Report)
	if finished := len(planned.Plan.schedule.Finished()); finished > 0 {
		warning := fmt.Sprintf("skipping %s that roll %q has finished", text.Count(finished, "node"), rules.ID)
		planned.Report.Warnings = append(planned.Report.Warnings, warning)
	}
	return planned, nil
}

// refuseOtherRolls fails if a live roll has one of the nodes, and otherwise returns the dead rolls that have. own is
// this roll's lease, or nil. A user who may not look only gets a warning.
func refuseOtherRolls(
	ctx context.Context, s *run.Session, names []string, own run.RollLease,
) ([]kube.OtherRoll, error) {
	sharedWith := func(other kube.OtherRoll) []string {
		return cluster.Filter(other.Nodes, func(node string) bool { return slices.Contains(names, node) })
	}
	logWait := func(other kube.OtherRoll) {
		node := sharedWith(other)[0]
		s.Log.For(node).Say(report.EventWaiting, reconcile.NodeRef(node),
			"in a roll by %s; waiting to see whether that run is alive", other.Holder)
	}
	var others []kube.OtherRoll
	err := s.WithinTimeout(ctx, func(ctx context.Context) error {
		var err error
		others, err = s.Client.OtherRolls(ctx, names, own, logWait)
		return err
	})
	if apierrors.IsForbidden(err) {
		s.Log.For(names[0]).WarnOnce(reconcile.NodeRef(names[0]), "another roll would go unnoticed: %v", err)
		return nil, nil
	}
	for _, other := range others {
		if other.Live {
			nodes := text.ShortList(sharedWith(other))
			return nil, run.Incomplete(fmt.Errorf("another roll is at work on %s: %s", nodes, other.Holder))
		}
	}
	return others, err
}
