package assist

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/cleanup"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/drain"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/restore"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/internal/kube"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/assistplan"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/platform"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// maxUnwatchedAge is how old the kinds that no watch follows may be for any job but the first.
const maxUnwatchedAge = 10 * time.Second

// runJob does what a node needs. A drain or a restore has a session of its own, and takes the node's lock only
// once there is something to do, so that a person can step in while a drain is blocked. The report is nil if
// there was nothing to do.
func (a *assistant) runJob(ctx context.Context, name string, j *job) (*report.Report, error) {
	if j.action == assistplan.RemoveLock {
		j.worked = true
		a.removeDeadLock(ctx, name)
		return nil, nil
	}
	s := a.Fork(a.Log.Fork().For(name), 1)
	s.StartNewRun()
	defer s.Close(ctx)
	if j.action == assistplan.TidyUp {
		j.worked = true
		return tidyUp(ctx, s, name)
	}
	maxAge := maxUnwatchedAge
	if j.isFirst {
		maxAge = 0
	}
	if j.action == assistplan.Restore {
		return a.restoreNode(ctx, s, name, j, maxAge)
	}
	planned, due, err := a.checkDrain(ctx, s, name, j, maxAge)
	if !due {
		return planned, err
	}
	return a.drainNode(ctx, s, name, j)
}

// tidyUp undoes the temporary changes that a killed run has left on a node, and reports those that remain.
func tidyUp(ctx context.Context, s *run.Session, name string) (*report.Report, error) {
	leftovers, err := cleanup.AfterKilledRuns(ctx, s, []string{name})
	r := plan.NewReport(report.Incomplete)
	r.Nodes = append(r.Nodes, plan.NewNodeReport(name, report.Incomplete))
	leftovers.AddTo(s.Snapshot(), r)
	return r, err
}

// checkDrain reports whether a node's drain should run now. If it is blocked instead, it returns the plan. A blocked
// drain still migrates what it can, but only after its blockers have been logged, since that may take long.
func (a *assistant) checkDrain(
	ctx context.Context, s *run.Session, name string, j *job, maxAge time.Duration,
) (planned *report.Report, due bool, err error) {
	snapshot := s.Snapshot()
	if undo.Outstanding(snapshot, name).AnyTemporary() {
		return nil, true, nil // A killed run has left those, and even a drain that is refused undoes them.
	}
	if err := run.RequireNodes(snapshot, []string{name}); err != nil {
		return nil, false, err
	}
	quick := plan.New(snapshot, s.Options, plan.Hints{}.WithUpdate(j.hints())).Verdicts(name)[0]
	if quick.StaysDrained() {
		return nil, false, nil
	}
	if err := a.readUnwatched(ctx, maxAge); err != nil {
		return nil, false, err
	}
	fresh, err := drain.PlanBesideUpdater(ctx, s, name, j.hints())
	if err != nil {
		return nil, false, err
	}
	node := fresh.Plan[0]
	migratesAnyway := j.blockersLogged && node.CanMigrateSome()
	return fresh.Report, !node.Blocked() || migratesAnyway, nil
}

// drainNode locks and drains a node. Unless the user gave a reason, the node's record names the updater.
func (a *assistant) drainNode(ctx context.Context, s *run.Session, name string, j *job) (*report.Report, error) {
	state, err := a.lockAndRead(ctx, s, name, cluster.LockDrain)
	if state.Action != j.action {
		return nil, err
	}
	j.worked = true
	if s.Options.Reason == "" {
		s.Options.Reason = "beside " + state.Update.Updater
	}
	return drain.New(s, []string{name}, drain.Options{Update: j.hints}).Run(ctx)
}

// restoreNode locks and restores a node.
func (a *assistant) restoreNode(
	ctx context.Context, s *run.Session, name string, j *job, maxAge time.Duration,
) (*report.Report, error) {
	if err := a.readUnwatched(ctx, maxAge); err != nil {
		return nil, err
	}
	state, err := a.lockAndRead(ctx, s, name, cluster.LockRestore)
	if state.Action != j.action {
		return nil, err
	}
	j.worked = true
	options := restore.Options{Assisting: true, StillDue: state.Update.Stage != platform.NotDue}
	return restore.Run(ctx, s, []string{name}, options)
}

// lockAndRead takes a node's lock, and says from a fresh read how the node stands. If another run has the lock, that
// is no error, and the action is Nothing.
func (a *assistant) lockAndRead(
	ctx context.Context, s *run.Session, name string, purpose cluster.LockPurpose,
) (assistplan.Node, error) {
	// Two copies of assist go for the lock at the same moment, and it does not matter which gets it.
	err := s.Lock(ctx, kube.LockRequest{Purpose: purpose, Note: assistplan.LockNote, Quiet: true}, name)
	if errors.Is(err, run.ErrIncomplete) {
		return assistplan.Node{}, nil
	}
	if err != nil {
		return assistplan.Node{}, err
	}
	// After an outage, the watch may be far behind.
	if err := s.Client.Refresh(ctx, cluster.KindNode, run.Where("metadata.name", name)); err != nil {
		return assistplan.Node{}, err
	}
	return assistplan.New(s.Snapshot(), a.options).Node(name), nil
}

// removeDeadLock removes the lock that a killed assist has left on a node. A failure is worth no warning, since
// such a lock only costs the next run a few seconds.
func (a *assistant) removeDeadLock(ctx context.Context, name string) {
	lease := a.Snapshot().Leases.Get(corev1.NamespaceNodeLease, cluster.LockName(name))
	if lease == nil {
		return
	}
	if err := a.Client.RemoveDeadLock(ctx, lease); err != nil {
		klog.FromContext(ctx).V(1).Info("Did not remove an expired lock", "node", name, "err", err)
	}
}
