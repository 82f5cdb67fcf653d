package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/kube"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/schedule"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// PlanRoll reports the schedule that Roll would follow, and changes nothing.
func (e Engine) PlanRoll(
	ctx context.Context, nodes Nodes, options plan.Options, choice RollOptions,
) (*report.Report, error) {
	return e.dryRun().run(ctx, report.CommandRoll, options, nodes.resolve,
		func(s *session, names []string) (*report.Report, error) {
			rules, err := choice.complete(len(names), s.origin)
			if err != nil {
				return nil, err
			}
			planned, err := s.planRoll(ctx, names, rules)
			if err == nil && planned.Result == report.Incomplete {
				err = incomplete(errors.New(leftOut(planned.Nodes)))
			}
			return planned.Report, err
		})
}

// Roll takes nodes through maintenance, as many at once as is allowed and safe. It checks the whole roll first.
func (e Engine) Roll(
	ctx context.Context, nodes Nodes, options plan.Options, choice RollOptions,
) (*report.Report, error) {
	if choice.Maintain == nil {
		return Conclude(nil, errors.New("a roll needs a function that maintains a node"))
	}
	return e.run(ctx, report.CommandRoll, options, nodes.resolve,
		func(s *session, names []string) (*report.Report, error) {
			rules, err := choice.complete(len(names), s.origin)
			if err == nil {
				err = s.watch(ctx, names[0])
			}
			if err != nil {
				return nil, err
			}
			s.user = s.live.User(ctx)
			unrestored, err := s.undoLeftovers(ctx, names)
			if err != nil {
				return nil, err
			}
			dead, err := s.refuseOtherRolls(ctx, names, nil)
			if err != nil {
				return nil, err
			}
			r, err := s.planAndRoll(ctx, names, rules, choice, dead)
			addUnrestored(s.client.Snapshot(), r, unrestored)
			return r, err
		})
}

func (s *session) planAndRoll(
	ctx context.Context, names []string, rules schedule.Rules, choice RollOptions, dead []kube.OtherRoll,
) (*report.Report, error) {
	planned, err := s.planRoll(ctx, names, rules)
	if err != nil {
		return nil, err
	}
	if planned.Result == report.Blocked {
		s.live.ForgetRolls(ctx, dead)
		s.tidyTaints(ctx, nil, planned.Report)
		return planned.Report, nil
	}
	if err := s.require(ctx, planned.needs); err != nil {
		return nil, err
	}
	s.live.ForgetRolls(ctx, dead)
	return s.newRoll(names, choice, planned).run(ctx)
}

// rollPlan is the forecast of a roll, and the schedule that it was made from.
type rollPlan struct {
	*report.Report
	schedule *schedule.Roll
	needs    permissions
}

func (s *session) planRoll(ctx context.Context, names []string, rules schedule.Rules) (rollPlan, error) {
	// A plan that has been abandoned may still be at work, so it shares nothing.
	plans := make(chan rollPlan, 1)
	var planned rollPlan
	_, err := s.plan(ctx, func(snapshot *cluster.Snapshot) (_ *report.Report, err error) {
		if err := requireNodes(snapshot, names); err != nil {
			return nil, err
		}
		p := rollPlan{schedule: schedule.NewRoll(snapshot, names, rules, s.options)}
		p.Report, err = p.schedule.Forecast(ctx, snapshot, func(n *plan.Node) {
			p.needs = append(p.needs, drainPermissions(snapshot, []*plan.Node{n}, s.options)...)
		})
		select {
		case <-plans:
		default:
		}
		plans <- p
		return p.Report, err
	})
	if err != nil {
		return planned, err
	}
	planned = <-plans
	planned.schedule.Expect(planned.Report)
	if finished := planned.schedule.Finished(); len(finished) > 0 {
		planned.Warnings = append(planned.Warnings,
			fmt.Sprintf("skipping %s that roll %q has finished", text.Count(len(finished), "node"), rules.ID))
	}
	return planned, nil
}

// refuseOtherRolls fails if a live roll has one of the nodes. Otherwise it returns the dead ones that have.
func (s *session) refuseOtherRolls(
	ctx context.Context, names []string, own *kube.Lock,
) (rolls []kube.OtherRoll, err error) {
	shared := func(roll kube.OtherRoll) []string {
		return cluster.Filter(roll.Nodes, func(node string) bool { return slices.Contains(names, node) })
	}
	err = s.prepare(ctx, func(ctx context.Context) (err error) {
		rolls, err = s.live.OtherRolls(ctx, names, own, func(roll kube.OtherRoll) {
			node := shared(roll)[0]
			s.log.For(node).Say(report.EventWaiting, report.Object{Kind: report.KindNode, Name: node},
				"in a roll by %s; waiting to see whether that run is alive", roll.Holder)
		})
		return err
	})
	if apierrors.IsForbidden(err) {
		s.log.For(names[0]).WarnOnce(reconcile.NodeRef(names[0]), "another roll would go unnoticed: %v", err)
		return nil, nil
	}
	if i := slices.IndexFunc(rolls, func(roll kube.OtherRoll) bool { return roll.Live }); i >= 0 {
		return nil,
			incomplete(fmt.Errorf("another roll is at work on %s: %s", text.Some(shared(rolls[i])), rolls[i].Holder))
	}
	return rolls, err
}

// elapsed is the roll's clock.
func (w *worker) elapsed() time.Duration { return time.Since(w.origin) }
