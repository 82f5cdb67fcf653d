package engine

import (
	"context"
	"errors"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/assist"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/drain"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/migrate"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/recovery"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/restore"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/roll"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/internal/kube"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/assistplan"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// Plan reports what Drain would do, and changes nothing.
func (e Engine) Plan(ctx context.Context, nodes Nodes, options plan.Options) (*report.Report, error) {
	c := useCase{command: report.CommandDrain, dryRun: true, resolve: existing(nodes), work: drain.DryRun}
	return e.run(ctx, options, c)
}

// Check is Plan for each of the nodes on its own.
func (e Engine) Check(ctx context.Context, nodes Nodes, options plan.Options) (*report.Report, error) {
	c := useCase{command: report.CommandCheck, dryRun: true, resolve: existing(nodes), work: drain.Check}
	return e.run(ctx, options, c)
}

// ServerDryRun is Plan, with the permissions checked and the requests sent as dry runs.
func (e Engine) ServerDryRun(ctx context.Context, nodes Nodes, options plan.Options) (*report.Report, error) {
	work := func(ctx context.Context, s *run.Session, names []string) (*report.Report, error) {
		return drain.ServerDryRun(ctx, s, e.Client, names)
	}
	c := useCase{command: report.CommandDrain, dryRun: true, resolve: existing(nodes), work: work}
	return e.run(ctx, options, c)
}

// Drain empties nodes. A nil error means that they are safe to reboot.
func (e Engine) Drain(ctx context.Context, nodes Nodes, options plan.Options) (*report.Report, error) {
	work := func(ctx context.Context, s *run.Session, names []string) (*report.Report, error) {
		if err := s.Lock(ctx, kube.LockRequest{Purpose: cluster.LockDrain}, names...); err != nil {
			return nil, err
		}
		return drain.New(s, names, drain.Options{}).Run(ctx)
	}
	return e.run(ctx, options, useCase{command: report.CommandDrain, resolve: existing(nodes), work: work})
}

// PlanRestore reports what Restore would do, and changes nothing.
func (e Engine) PlanRestore(
	ctx context.Context, nodes Nodes, options plan.Options, restoreOptions plan.RestoreOptions,
) (*report.Report, error) {
	work := planRestore(restore.Options{RestoreOptions: restoreOptions})
	c := useCase{command: report.CommandRestore, dryRun: true, resolve: restorable(nodes), work: work}
	return e.run(ctx, options, c)
}

func planRestore(options restore.Options) worker {
	return func(ctx context.Context, s *run.Session, names []string) (*report.Report, error) {
		r := restore.DryRun(s, names, options)
		r.Nodes[0].Undone = append(r.Nodes[0].Undone, roll.StaleTaints(ctx, s)...)
		roll.PlanGiveUp(s.Snapshot(), r)
		return r, nil
	}
}

// Restore ends the maintenance of nodes. It also removes the taints that a killed roll has left on any node, and
// lists those under the first. A roll that had stopped at the nodes leaves the status.
func (e Engine) Restore(
	ctx context.Context, nodes Nodes, options plan.Options, restoreOptions plan.RestoreOptions,
) (*report.Report, error) {
	work := lockAndRestore(restore.Options{RestoreOptions: restoreOptions})
	return e.run(ctx, options, useCase{command: report.CommandRestore, resolve: restorable(nodes), work: work})
}

func lockAndRestore(options restore.Options) worker {
	return func(ctx context.Context, s *run.Session, names []string) (*report.Report, error) {
		request := kube.LockRequest{Purpose: cluster.LockRestore, TakeOver: options.TakeOver}
		if err := s.Lock(ctx, request, names...); err != nil {
			return nil, err
		}
		r, err := restore.Run(ctx, s, names, options)
		if r != nil {
			removed, left := roll.RemoveStaleTaints(ctx, s, nil)
			r.Nodes[0].Undone = append(r.Nodes[0].Undone, removed...)
			r.Nodes[0].Unrestored = append(r.Nodes[0].Unrestored, left...)
			roll.GiveUp(ctx, s, r)
		}
		return r, err
	}
}

// PlanRoll reports the schedule that Roll would follow, and changes nothing.
func (e Engine) PlanRoll(
	ctx context.Context, nodes Nodes, options plan.Options, rollOptions RollOptions,
) (*report.Report, error) {
	work := func(ctx context.Context, s *run.Session, names []string) (*report.Report, error) {
		return roll.DryRun(ctx, s, names, rollOptions)
	}
	c := useCase{command: report.CommandRoll, dryRun: true, resolve: existing(nodes), work: work}
	return e.run(ctx, options, c)
}

// Roll takes nodes through maintenance, as many at once as is allowed and safe. It checks the whole roll first.
func (e Engine) Roll(
	ctx context.Context, nodes Nodes, options plan.Options, rollOptions RollOptions,
) (*report.Report, error) {
	if rollOptions.Maintain == nil {
		return run.Conclude(nil, errors.New("a roll needs a function that maintains a node"))
	}
	work := func(ctx context.Context, s *run.Session, names []string) (*report.Report, error) {
		return roll.Run(ctx, s, names, rollOptions)
	}
	return e.run(ctx, options, useCase{command: report.CommandRoll, resolve: existing(nodes), work: work})
}

// PlanRecover reports what Recover would do, and changes nothing.
func (e Engine) PlanRecover(
	ctx context.Context, node string, options plan.Options, recoverOptions RecoverOptions,
) (*report.Report, error) {
	work := func(ctx context.Context, s *run.Session, _ []string) (*report.Report, error) {
		return recovery.DryRun(ctx, s, node, recoverOptions)
	}
	c := useCase{command: report.CommandRecover, dryRun: true, resolve: recoverable(node), work: work}
	return e.run(ctx, options, c)
}

// Recover starts a dead node's VMs elsewhere. A nil error means that they all run.
func (e Engine) Recover(
	ctx context.Context, node string, options plan.Options, recoverOptions RecoverOptions,
) (*report.Report, error) {
	work := func(ctx context.Context, s *run.Session, _ []string) (*report.Report, error) {
		return recovery.Run(ctx, s, node, recoverOptions)
	}
	return e.run(ctx, options, useCase{command: report.CommandRecover, resolve: recoverable(node), work: work})
}

// Assist drains the nodes that updaters take, and restores them afterwards, until the context ends.
func (e Engine) Assist(ctx context.Context, options plan.Options, assistOptions assistplan.Options) error {
	if err := assist.CheckOptions(options); err != nil {
		return err
	}
	s, err := e.open(ctx, options)
	if err != nil && ctx.Err() != nil {
		return nil // To be stopped is its normal end.
	}
	if err != nil {
		return err
	}
	defer s.Close(ctx)
	return assist.Run(ctx, s, assistOptions, e.Invocation)
}

// Migrate carries out moves, with no plan and no lock. With ErrIncomplete, it returns what holds up each VM that has
// not moved.
func (e Engine) Migrate(ctx context.Context, moves []Move, options plan.Options) ([]report.Finding, error) {
	s, err := e.open(ctx, options)
	if err != nil {
		return nil, err
	}
	defer s.Close(ctx)
	findings, err := migrate.Run(ctx, s, moves)
	wordFindings(e.Invocation, findings)
	return findings, err
}
