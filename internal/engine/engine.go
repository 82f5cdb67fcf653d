// Package engine has the use cases, which the command line and the public packages
// both call. Each returns a finished Report, even with an error.
package engine

import (
	"context"
	"io"
	"time"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/kube"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// Engine works on one cluster.
type Engine struct {
	Client *kube.Client
	// Files are saved objects, from which Plan and Check work instead. "-" stands for Stdin.
	Files []string
	Stdin io.Reader
	// Invocation spells the commands that are suggested.
	Invocation remedy.Invocation
}

// Plan reports what Drain would do, and changes nothing.
func (e Engine) Plan(ctx context.Context, nodes Nodes, options plan.Options) (*report.Report, error) {
	return e.planWith(ctx, report.CommandDrain, nodes, options, (*plan.Planner).Plan)
}

// Check is Plan for each of the nodes on its own.
func (e Engine) Check(ctx context.Context, nodes Nodes, options plan.Options) (*report.Report, error) {
	return e.planWith(ctx, report.CommandCheck, nodes, options, (*plan.Planner).Check)
}

func (e Engine) planWith(
	ctx context.Context, command report.Command, nodes Nodes, options plan.Options,
	method func(*plan.Planner, ...string) *report.Report,
) (*report.Report, error) {
	return e.dryRun().run(ctx, command, options, nodes.resolve,
		func(s *session, names []string) (*report.Report, error) {
			return s.plan(ctx, func(snapshot *cluster.Snapshot) (*report.Report, error) {
				return addRecordProblems(snapshot, method(plan.New(snapshot, s.options, plan.Hints{}), names...)), nil
			})
		})
}

// Rehearse is Plan, with the permissions checked and the requests sent as dry runs.
func (e Engine) Rehearse(ctx context.Context, nodes Nodes, options plan.Options) (*report.Report, error) {
	return e.dryRun().run(ctx, report.CommandDrain, options, nodes.resolve,
		func(s *session, names []string) (*report.Report, error) {
			return s.rehearse(ctx, names)
		})
}

// Drain empties nodes. A nil error means that they are safe to reboot.
func (e Engine) Drain(ctx context.Context, nodes Nodes, options plan.Options) (*report.Report, error) {
	return e.run(ctx, report.CommandDrain, options, nodes.resolve,
		func(s *session, names []string) (*report.Report, error) {
			if err := s.lock(ctx, kube.LockRequest{Purpose: cluster.LockDrain}, names...); err != nil {
				return nil, err
			}
			return s.drain(ctx, s.newDrain(names))
		})
}

// PlanRestore reports what Restore would do, using reads only.
func (e Engine) PlanRestore(
	ctx context.Context, nodes Nodes, options plan.Options, choice plan.RestoreOptions,
) (*report.Report, error) {
	return e.dryRun().run(ctx, report.CommandRestore, options, nodes.resolveForRestore,
		func(s *session, names []string) (*report.Report, error) {
			r := s.newRestore(names, choice).outstanding(s.client.Snapshot())
			stale, _ := s.findStaleTaints(ctx)
			for _, name := range stale {
				r.Nodes[0].Undone = append(r.Nodes[0].Undone, untainted(name))
			}
			return r, nil
		})
}

// Restore ends the maintenance of nodes. One that fails does not keep the others out of service.
func (e Engine) Restore(
	ctx context.Context, nodes Nodes, options plan.Options, choice plan.RestoreOptions,
) (*report.Report, error) {
	return e.run(ctx, report.CommandRestore, options, nodes.resolveForRestore,
		func(s *session, names []string) (*report.Report, error) {
			if err := s.lock(ctx, kube.LockRequest{Purpose: cluster.LockRestore, TakeOver: choice.TakeOver}, names...); err != nil {
				return nil, err
			}
			r, err := s.restore(ctx, names, choice)
			if r != nil {
				s.dropStaleTaints(ctx, nil, &r.Nodes[0])
			}
			return r, err
		})
}

func (e Engine) dryRun() Engine {
	e.Invocation.Plan = true
	return e
}

// run is the frame of every use case: read the cluster, find the nodes, work, and finish the report.
func (e Engine) run(
	ctx context.Context, command report.Command, options plan.Options,
	resolve func(*cluster.Snapshot) ([]string, error), work func(*session, []string) (*report.Report, error),
) (r *report.Report, err error) {
	defer func() {
		r, err = Conclude(r, err)
		r.Command = command
		r.DryRun = e.Invocation.Plan
		wordReport(e.Invocation, r)
	}()
	s, err := e.open(ctx, options)
	if err != nil {
		return nil, err
	}
	defer s.close(ctx)
	before := s.source.Snapshot()
	names, err := resolve(before)
	if err == nil {
		err = s.options.CheckAgainst(before, names)
	}
	if err != nil {
		return nil, err
	}
	r, err = work(s, names)
	if r != nil && !e.Invocation.Plan {
		r.User = s.user
		r.Period = period(s.origin, time.Now())
	}
	return r, err
}
