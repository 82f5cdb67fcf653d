package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/vmdrain/kubectl-vmdrain/internal/act/eviction"
	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/kube"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// RollOptions are those of a roll, beyond those of its drains.
type RollOptions struct {
	// Command does the maintenance of a drained node.
	Command Command
	// Gate has to succeed before the next node is taken. It may be empty.
	Gate Command
	// ID, if set, lets a second run carry on from where the first stopped.
	ID            string
	NoReboot      bool
	SettleTimeout time.Duration
	DryRun        bool
}

// Check fails now for what would otherwise fail with a node drained.
func (o RollOptions) Check() error {
	switch {
	case o.SettleTimeout < 0:
		return errors.New("--settle-timeout must not be negative")
	case o.DryRun:
		return nil
	case len(o.Command) == 0:
		return errors.New("give the command to run on each node after --")
	}
	for _, command := range []Command{o.Command, o.Gate} {
		if len(command) == 0 {
			continue
		}
		if err := command.Find(); err != nil {
			return fmt.Errorf("cannot run %s: %w", command, err)
		}
	}
	return nil
}

// Roll takes nodes through maintenance one after another. It checks the whole roll first, and stops at the first failure.
func (e Engine) Roll(ctx context.Context, nodes Nodes, options plan.Options, roll RollOptions) (*report.Report, error) {
	if err := roll.Check(); err != nil {
		return Conclude(nil, err)
	}
	e.Invocation.Plan = roll.DryRun
	return e.run(ctx, report.CommandRoll, options, nodes.resolve, func(s *session, names []string) (*report.Report, error) {
		planned, err := s.planRoll(ctx, names, roll)
		if !roll.DryRun {
			s.user = s.live.User(ctx)
		}
		if err != nil || planned.Result == report.Blocked || roll.DryRun {
			return planned, err
		}
		todo, result := make([]string, len(planned.Nodes)), plan.NewReport(report.Restored)
		result.Warnings, result.Nodes, result.Estimate, result.Memory = planned.Warnings, slices.Clone(planned.Nodes), planned.Estimate, planned.Memory
		for i, n := range planned.Nodes {
			todo[i], result.Nodes[i].Timeline = n.Name, nil
		}
		down := plan.DownInRoll(s.client.Snapshot(), roll.ID)
		s.log.Planned(report.EventRollPlanned, planned, "rolling "+text.Count(len(todo), "node")+": "+text.Some(todo))
		for i, name := range todo {
			log := s.log.For(name).Counting(report.Count{Done: i, Total: len(todo)})
			log.Say(report.EventStep, reconcile.NodeRef(name), "node %d of %d", i+1, len(todo))
			n := &nodeRoll{later: todo[i:], roll: roll, total: len(names), down: down, result: &result.Nodes[i], whole: result}
			if err := n.run(ctx, e, s, log); err != nil {
				n.result.Result = report.Incomplete
				return result, incomplete(fmt.Errorf("node %s: %w", name, err))
			}
			n.result.Result = report.Restored
			log.Say(report.EventDone, reconcile.NodeRef(name), "finished")
		}
		return result, nil
	})
}

func (s *session) planRoll(ctx context.Context, names []string, roll RollOptions) (*report.Report, error) {
	todo := plan.RollOrder(s.client.Snapshot(), names, roll.ID)
	var planned []*plan.Node
	r, err := s.plan(ctx, func(snapshot *cluster.Snapshot) (*report.Report, error) {
		planned = plan.Roll(snapshot, todo, roll.ID, s.options)
		return blockOnUnreadable(snapshot, plan.RollReport(snapshot, planned, !roll.NoReboot)), nil
	})
	if err != nil {
		return nil, err
	}
	if len(todo) < len(names) {
		r.Warnings = append(r.Warnings, fmt.Sprintf("skipping %s that roll %q has finished", text.Count(len(names)-len(todo), "node"), roll.ID))
	}
	switch {
	case roll.DryRun:
		return r, nil
	case r.Result == report.Blocked:
		return r, s.closeLeftOpen(ctx, r.Nodes)
	}
	return r, s.require(ctx, drainPermissions(s.client.Snapshot(), planned, s.options))
}

// closeLeftOpen is for a roll that was refused before it took any lock. It closes the budgets
// that an earlier run left open for the nodes, and notes in them what it could not.
func (s *session) closeLeftOpen(ctx context.Context, nodes []report.Node) error {
	snapshot := s.client.Snapshot()
	var names []string
	for _, n := range nodes {
		if len(undo.OpenBudgets(snapshot, n.Name)) > 0 {
			names = append(names, n.Name)
		}
	}
	if len(names) == 0 {
		return nil
	}
	if err := s.lock(ctx, kube.Claim{Purpose: cluster.LockRestore}, names...); err != nil {
		return err
	}
	for i, n := range nodes {
		if slices.Contains(names, n.Name) {
			nodes[i].Unrestored = s.closeAll(ctx, eviction.NewEvictor(n.Name, s.client, s.options, s.log))
		}
	}
	return nil
}
