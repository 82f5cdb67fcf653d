package cleanup

import (
	"context"

	"golang.org/x/sync/errgroup"

	"github.com/vmdrain/kubectl-vmdrain/internal/act/eviction"
	"github.com/vmdrain/kubectl-vmdrain/internal/act/migration"
	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/internal/kube"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// Leftovers has, by node, the temporary changes of a killed run that could not be undone.
type Leftovers map[string][]report.Finding

// AfterKilledRuns undoes the temporary changes that killed runs have left on some nodes. It comes first in a roll or
// a recovery, which may be refused without ever locking a node. A node that a live run has locked is left to that run.
func AfterKilledRuns(ctx context.Context, s *run.Session, names []string) (Leftovers, error) {
	snapshot := s.Snapshot()
	names = cluster.Filter(names, func(name string) bool { return undo.Outstanding(snapshot, name).AnyTemporary() })
	if len(names) == 0 {
		return nil, nil
	}
	if err := s.Watch(ctx, names[0]); err != nil {
		return nil, err
	}
	left := make([][]report.Finding, len(names))
	var group errgroup.Group
	for i, name := range names {
		forked := s.Fork(s.Log.Fork().For(name), i)
		group.Go(func() error {
			defer forked.Close(ctx)
			var err error
			left[i], err = lockAndUndo(ctx, forked, name)
			return err
		})
	}
	err := group.Wait()
	leftovers := Leftovers{}
	for i, name := range names {
		leftovers[name] = left[i]
	}
	return leftovers, err
}

// lockAndUndo undoes the temporary changes on one node, and returns those that remain.
func lockAndUndo(ctx context.Context, s *run.Session, name string) ([]report.Finding, error) {
	err := s.Lock(ctx, kube.LockRequest{Purpose: cluster.LockRestore, Note: "tidying up after a killed run"}, name)
	if run.IsLockHeld(err) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return UndoTemporary(ctx, s, name), nil
}

// UndoTemporary undoes the temporary changes on a node that the session has locked, and returns those that remain.
func UndoTemporary(ctx context.Context, s *run.Session, name string) []report.Finding {
	node := Node{Task: s.NewTask(name), Evictor: eviction.NewEvictor(name, s.Client, s.Options, s.Log)}
	budgets := CloseBudgets(ctx, s, node.Evictor)
	others := UndoSurgesAndPolicies(ctx, s, migration.NewMigrator(s.Client, s.Options, s.Log), node)
	return append(budgets, others[0]...)
}

// AddTo lists the leftovers as unrestored in a report, which may be nil. It skips a node on which the run has since
// undone them, or has named them itself.
func (l Leftovers) AddTo(s *cluster.Snapshot, r *report.Report) {
	if r == nil {
		return
	}
	for i := range r.Nodes {
		n := &r.Nodes[i]
		unreported := len(l[n.Name]) > 0 && len(n.Unrestored) == 0
		if unreported && undo.Outstanding(s, n.Name).AnyTemporary() {
			n.Unrestored = l[n.Name]
		}
	}
}
