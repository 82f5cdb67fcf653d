package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/blank"
	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/loop"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/policy"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// Drain empties nodes, which must be locked. It stops at the first that it
// cannot finish. VMs go to the preferred nodes where they can.
func (s *Session) Drain(ctx context.Context, names, prefer []string) (*report.Report, error) {
	hints := &plan.Hints{Prefer: prefer, Migrating: sets.New[types.UID](), Returned: sets.New[types.UID]()}
	runs := make([]*nodeDrain, len(names))
	for i, name := range names {
		runs[i] = newNodeDrain(s, name, names, hints)
	}
	if r, err := s.look(ctx, runs); r != nil || err != nil {
		return r, err
	}
	err := s.drainAll(ctx, runs)
	r := blank.Report(report.Drained)
	r.Warnings = append(r.Warnings, s.Cache.Snapshot().Warnings...)
	for _, run := range runs {
		r.Nodes = append(r.Nodes, run.report())
	}
	if err != nil && s.Options.RestoreOnFailure && s.mayRestore(ctx, names, err) {
		s.restoreAfterFailure(ctx, names, r)
	}
	return r, Incomplete(err)
}

// look closes what an earlier run left open, plans, and checks the permissions.
// It returns a report only if the drain ends here.
func (s *Session) look(ctx context.Context, runs []*nodeDrain) (*report.Report, error) {
	names := runs[0].names
	unrestored := make([][]report.Finding, len(runs))
	for i, run := range runs {
		unrestored[i] = run.closeBudgets(ctx)
	}
	snapshot := s.Cache.Snapshot()
	if err := requireNodes(snapshot, names); err != nil {
		return nil, err
	}
	nodes := plan.New(snapshot, s.Options, *runs[0].hints).Drain(names...)
	planned := plan.Report(snapshot, nodes)
	for i, name := range names {
		if planned.Result != report.Blocked {
			// Such a record may stand for an open budget or an unfinished restart.
			unrestored[i] = append(unrestored[i], unreadableRecords(snapshot, name, (*undo.UnreadableError).Names)...)
		}
		planned.Nodes[i].Unrestored = unrestored[i]
	}
	if planned.Result == report.Blocked || len(slices.Concat(unrestored...)) > 0 {
		return planned, nil
	}
	if err := s.Permitted(ctx, nodes); err != nil {
		return nil, err
	}
	for i, run := range runs {
		run.ledger.update(snapshot, nodes[i])
		run.commit(nodes[i])
		for _, finding := range unreadableRecords(snapshot, names[i], (*undo.UnreadableError).Concerns) {
			run.ledger.warn(finding.Kind + " " + finding.Object.String() + ": " + finding.Message)
		}
	}
	s.Log.Planned(report.EventPlanned, planned, "draining "+strings.Join(names, ", "))
	return nil, nil
}

func requireNodes(s *cluster.Snapshot, names []string) error {
	for _, name := range names {
		if s.Node(name) == nil {
			return fmt.Errorf("node %s has been deleted", name)
		}
	}
	return nil
}

func (s *Session) drainAll(ctx context.Context, runs []*nodeDrain) error {
	runs[0].spent = time.Since(s.clock)
	for _, run := range runs {
		if err := run.within(ctx, run.begin); err != nil {
			return err
		}
	}
	phases := []phase{phaseEvict}
	if len(runs) > 1 {
		// As on one node: no VM goes down before all have migrated, and no pod goes
		// while a VM is left. The last round catches what has since landed on an earlier node.
		phases = []phase{phaseMigrate, phaseShutDown, phaseEvict, phaseEvict}
	}
	for round, upTo := range phases {
		for i, run := range runs {
			if len(runs) > 1 {
				run.site.Log = run.site.Log.Counting(report.Count{Done: i, Total: len(runs)})
			}
			if err := run.advance(ctx, upTo, round == 0, round == len(phases)-1); err != nil {
				return err
			}
		}
	}
	return nil
}

// mayRestore leaves the node as it is after a timeout or SIGTERM, for the next
// attempt, and after another run has taken it over.
func (s *Session) mayRestore(ctx context.Context, names []string, err error) bool {
	stopped := ctx.Err() != nil && !errors.Is(err, ErrInterrupted)
	return !stopped && !errors.Is(err, context.DeadlineExceeded) &&
		!slices.ContainsFunc(names, func(name string) bool { return s.locks[name].Check() != nil })
}

func (s *Session) restoreAfterFailure(ctx context.Context, names []string, r *report.Report) {
	if ctx.Err() != nil {
		ctx = context.WithoutCancel(ctx) // The interrupt is the failure that we are here for.
	}
	for i, name := range names {
		s.RestartClock()
		s.Log.For(name).Say(report.EventStep, loop.NodeRef(name), "restoring it, because of --restore-on-failure")
		restored, _ := s.restore(ctx, name, policy.Restore{}) // What it could not do is in its report.
		n := &r.Nodes[i]
		n.Result, n.Undone, n.Unrestored = report.Incomplete, restored.Undone, slices.Concat(restored.Unrestored, restored.Remaining)
		n.Warnings = append(n.Warnings, restored.Warnings...)
	}
}
