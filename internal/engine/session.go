package engine

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/kube"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/source/files"
	"github.com/vmdrain/kubectl-vmdrain/internal/source/live"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// session is one reading of a cluster, and the locks that have been taken in it.
type session struct {
	worker
	// source is the cluster, or saved objects. With those, live and the worker's client are nil.
	source interface {
		Snapshot() *cluster.Snapshot
		LookUp(context.Context, cluster.Query, time.Time) (bool, error)
	}
	live *live.Cluster

	// began is when the timeout began to run.
	began     time.Time
	answers   *kube.Answers
	stopWatch func()
	// pinged is when the server was last known to answer.
	pinged time.Time
}

// saved is a source that has nothing more to look up.
type saved struct{ snapshot *cluster.Snapshot }

func (s saved) Snapshot() *cluster.Snapshot { return s.snapshot }

func (saved) LookUp(context.Context, cluster.Query, time.Time) (bool, error) { return false, nil }

// open reads the cluster. Close the session when done with it.
func (e Engine) open(ctx context.Context, options plan.Options) (*session, error) {
	options, err := options.Complete()
	if err != nil {
		return nil, err
	}
	s := &session{began: time.Now(), answers: kube.NewAnswers()}
	s.origin = s.began
	s.options = &options
	s.log = reconcile.NewLog(wordEvents(e.Invocation, options.OnEvent))
	return s, s.prepare(ctx, func(ctx context.Context) (err error) {
		if len(e.Files) > 0 {
			snapshot, err := abandonable(ctx, func() (*cluster.Snapshot, error) {
				return files.Load(ctx, e.Files, e.Stdin)
			})
			s.source = saved{snapshot}
			return err
		}
		s.live, err = live.Read(ctx, e.Client, options.ChunkSize)
		if err == nil {
			s.source = s.live
			s.client = s.live
			s.steps = reconcile.NewLoop(s.live)
		}
		return err
	})
}

// watch keeps the session's view current. Warnings about the connection go under the name of a node.
func (s *session) watch(ctx context.Context, node string) error {
	if s.stopWatch != nil {
		return nil
	}
	s.live.OnWarning = func(text string) {
		s.log.For(node).Say(report.EventWarning, reconcile.NodeRef(node), "%s", text)
	}
	return s.prepare(ctx, func(ctx context.Context) (err error) {
		s.stopWatch, err = s.live.Watch(ctx)
		return err
	})
}

// lock begins to watch the cluster, and takes the locks of the nodes.
func (s *session) lock(ctx context.Context, claim kube.LockRequest, nodes ...string) error {
	if err := s.watch(ctx, nodes[0]); err != nil {
		return err
	}
	return s.acquire(ctx, claim, nodes...)
}

// acquire takes the locks of nodes in a cluster that is being watched.
func (s *session) acquire(ctx context.Context, claim kube.LockRequest, nodes ...string) error {
	if err := s.require(ctx, lockPermissions()); err != nil {
		return err
	}
	return s.prepare(ctx, func(ctx context.Context) error {
		if s.user == "" {
			s.user = s.live.User(ctx)
		}
		locks := s.live.NewLocks(s.user, claim)
		s.locks = locks
		waiting := "locked by %s; waiting to see whether that run is alive"
		if claim.TakeOver {
			waiting = "taking it over from %s; waiting for that run to stop"
		}
		var waited atomic.Bool
		err := locks.Acquire(ctx, nodes, func(node, holder string) {
			waited.Store(true)
			s.log.For(node).Say(report.EventWaiting, reconcile.NodeRef(node), waiting, holder)
		})
		if _, contended := errors.AsType[*kube.LockHeldError](err); contended || errors.Is(err, kube.ErrLockLost) {
			return incomplete(err)
		}
		if err != nil || !waited.Load() {
			return err
		}
		// The last writes of the run that had the lock may be later than our lists, and the watches may be behind.
		for _, kind := range []cluster.Kind{
			cluster.KindNode, cluster.KindBudget, cluster.KindVM, cluster.KindMigration, cluster.KindPolicy,
		} {
			if err := s.live.Refresh(ctx, kind, metav1.ListOptions{}); err != nil {
				return err
			}
		}
		for _, node := range nodes {
			if err := s.live.Refresh(ctx, cluster.KindPod, where("spec.nodeName", node)); err != nil {
				return err
			}
		}
		return nil
	})
}

// fork returns a session for one node of a roll, or of assist. It shares the reading of the cluster, and has
// locks and a timeout of its own.
func (s *session) fork(log reconcile.Log, rank int) *session {
	forked := *s
	forked.log = log
	forked.rank = rank
	forked.locks = nil
	forked.stopWatch = nil
	return &forked
}

// close releases the locks and ends the watches.
func (s *session) close(ctx context.Context) {
	if s.locks != nil {
		s.locks.Release(ctx)
	}
	if s.stopWatch != nil {
		s.stopWatch()
	}
}

// prepare runs, within the timeout, something that comes before any change.
func (s *session) prepare(ctx context.Context, task func(context.Context) error) error {
	limited := ctx
	if timeout := s.options.Timeout; timeout > 0 {
		var cancel context.CancelFunc
		limited, cancel = context.WithDeadlineCause(ctx, s.began.Add(timeout), reconcile.TimeoutError(timeout))
		defer cancel()
	}
	err := task(limited)
	switch {
	case err == nil, limited.Err() == nil, errors.Is(err, ErrIncomplete):
		return err
	case ctx.Err() == nil && s.source == nil:
		return fmt.Errorf("cannot read the cluster: %w", context.Cause(limited))
	}
	return incomplete(context.Cause(limited))
}

// plan makes a plan, and makes it again if its VMs turn out to lack something that they need to boot.
func (s *session) plan(
	ctx context.Context, makePlan func(*cluster.Snapshot) (*report.Report, error),
) (r *report.Report, err error) {
	began := time.Now()
	err = s.prepare(ctx, func(ctx context.Context) (err error) {
		for news := true; news && err == nil; {
			snapshot := s.source.Snapshot()
			r, err = abandonable(ctx, func() (*report.Report, error) { return makePlan(snapshot) })
			if err == nil {
				news, err = s.source.LookUp(ctx, plan.Needs(snapshot, r, s.options), began)
			}
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return r, nil
}

// planDrain is plan for a drain. It also returns the snapshot that the plan is made from.
func (s *session) planDrain(
	ctx context.Context, names []string, hints func() plan.Hints,
) (*cluster.Snapshot, []*plan.Node, error) {
	var snapshot *cluster.Snapshot
	var nodes []*plan.Node
	if _, err := s.plan(ctx, func(latest *cluster.Snapshot) (*report.Report, error) {
		if err := requireNodes(latest, names); err != nil {
			return nil, err
		}
		snapshot = latest
		nodes = plan.New(latest, s.options, hints()).Drain(names...)
		return plan.Report(snapshot, nodes), nil
	}); err != nil {
		return nil, nil, err
	}
	return snapshot, nodes, nil
}
