// Package cleanup undoes the changes that must not outlast a run: open budgets, surged pods, temporary
// MigrationPolicies and unwanted migrations. It works even after the run has been cancelled, for a limited time.
package cleanup

import (
	"context"
	"slices"

	"github.com/vmdrain/kubectl-vmdrain/internal/act/eviction"
	"github.com/vmdrain/kubectl-vmdrain/internal/act/migration"
	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// CloseBudgets closes the budgets that are open for an evictor's node, and returns those that it could not close.
func CloseBudgets(ctx context.Context, s *run.Session, evictor *eviction.Evictor) []report.Finding {
	ctx, cancel := run.CleanupContext(ctx)
	defer cancel()
	return evictor.CloseAll(ctx, s.Snapshot())
}

// Node is a node to clean up after, and the evictor that has worked on it.
type Node struct {
	Task    *run.NodeTask
	Evictor *eviction.Evictor
}

// UndoSurgesAndPolicies puts the nodes' surged pods back and removes their temporary policies. It returns, for
// each node in turn, what it could not undo.
func UndoSurgesAndPolicies(
	ctx context.Context, s *run.Session, migrator *migration.Migrator, nodes ...Node,
) [][]report.Finding {
	ctx, cancel := run.CleanupContext(ctx)
	defer cancel()
	tasks := make([]*run.NodeTask, len(nodes))
	for i, n := range nodes {
		tasks[i] = n.Task.NewCleanupTask(report.Progress{Stage: "Tidying up"})
	}
	step := func(ctx context.Context, snapshot *cluster.Snapshot) error {
		for i, n := range nodes {
			pods := n.Evictor.PutBack(ctx, snapshot)
			policies := migrator.RemovePolicies(ctx, snapshot, n.Task.Name)
			tasks[i].Waits = slices.Concat(pods, policies)
		}
		return nil
	}
	// The first step is made outside the loop, which another node's request may hold up for longer than we have.
	_ = step(ctx, s.Snapshot())
	if slices.ContainsFunc(tasks, func(task *run.NodeTask) bool { return len(task.Waits) > 0 }) {
		_ = s.Repeat(ctx, reconcile.NoLimit, step, tasks...) // The waits say what is left.
	}
	left := make([][]report.Finding, len(nodes))
	for i, task := range tasks {
		left[i] = leftForRestore(task)
	}
	return left
}

// leftForRestore returns what a task still waits for. A restore is the remedy for whatever has no other.
func leftForRestore(task *run.NodeTask) []report.Finding {
	findings := reconcile.Findings(task.Waits)
	for i, finding := range findings {
		if finding.Remedies == "" {
			findings[i].Remedies = remedy.List(remedy.Restore(task.Name))
		}
	}
	return findings
}
