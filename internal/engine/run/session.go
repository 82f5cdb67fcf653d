// Package run has what every use case works with: a Session, which is one reading of a cluster with its locks, log
// and timeout, and a NodeTask, which is the work on one node.
package run

import (
	"context"
	"io"
	"time"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/kube"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/source/files"
	"github.com/vmdrain/kubectl-vmdrain/internal/source/live"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// Session is one reading of a cluster, and the locks that have been taken in it.
type Session struct {
	// Client and Loop are nil if the session reads saved objects.
	Client Client
	Loop   *reconcile.Loop
	// Locks is nil until nodes have been locked.
	Locks   Locks
	Options *plan.Options
	Log     reconcile.Log
	// User is who the API server takes us for. It is empty until IdentifyUser has been called.
	User string
	// StartedAt is when the whole run began.
	StartedAt time.Time

	// saved is the snapshot of the saved objects, if there are any.
	saved *cluster.Snapshot
	// timeoutStart is when Options.Timeout began to run.
	timeoutStart time.Time
	// rank orders the steps of the sessions that share a Loop. The lowest goes first.
	rank    int
	answers *kube.PermissionCache
	// watching is set once the cluster is watched. Only the session that began that has stopWatch.
	watching  bool
	stopWatch func()
}

// Source is where a session reads from: the saved objects in Files if there are any, or else the cluster.
type Source struct {
	Client *kube.Client
	// Files are paths, of which "-" stands for Stdin.
	Files []string
	Stdin io.Reader
}

// Open reads the source within the timeout. The options must be complete. Close the session when done with it.
func Open(ctx context.Context, source Source, options plan.Options, log reconcile.Log) (*Session, error) {
	s := newSession(options, log)
	err := s.WithinTimeout(ctx, func(ctx context.Context) error {
		if len(source.Files) > 0 {
			return s.readFiles(ctx, source)
		}
		return s.readCluster(ctx, source)
	})
	if err != nil {
		return nil, err
	}
	return s, nil
}

// NewSession returns a session on a cluster that has been read already.
func NewSession(client Client, options plan.Options, log reconcile.Log) *Session {
	s := newSession(options, log)
	s.connect(client)
	return s
}

func newSession(options plan.Options, log reconcile.Log) *Session {
	now := time.Now()
	return &Session{Options: &options, Log: log, StartedAt: now, timeoutStart: now, answers: kube.NewPermissionCache()}
}

func (s *Session) readFiles(ctx context.Context, source Source) error {
	saved, err := untilCancelled(ctx, func() (*cluster.Snapshot, error) {
		return files.Load(ctx, source.Files, source.Stdin)
	})
	s.saved = saved
	return err
}

func (s *Session) readCluster(ctx context.Context, source Source) error {
	read, err := live.Read(ctx, source.Client, s.Options.ChunkSize)
	if err != nil {
		return err
	}
	s.connect(liveClient{read})
	return nil
}

func (s *Session) connect(client Client) {
	s.Client = client
	s.Loop = reconcile.NewLoop(client)
}

// Snapshot returns the cluster as it is known now, or the saved objects.
func (s *Session) Snapshot() *cluster.Snapshot {
	if s.saved != nil {
		return s.saved
	}
	return s.Client.Snapshot()
}

// Watch keeps the snapshots current from now on. Warnings about the connection are logged under a node's name.
func (s *Session) Watch(ctx context.Context, node string) error {
	if s.watching {
		return nil
	}
	log := s.Log.For(node)
	warn := func(warning string) { log.Say(report.EventWarning, reconcile.NodeRef(node), "%s", warning) }
	return s.WithinTimeout(ctx, func(ctx context.Context) error {
		stop, err := s.Client.Watch(ctx, warn)
		s.stopWatch = stop
		s.watching = stop != nil
		return err
	})
}

// IdentifyUser asks the API server who we are, unless that is known.
func (s *Session) IdentifyUser(ctx context.Context) {
	if s.User == "" {
		s.User = s.Client.User(ctx)
	}
}

// Fork returns a session for the work on one node among several. It shares the reading of the cluster and its
// watches, and takes locks of its own.
func (s *Session) Fork(log reconcile.Log, rank int) *Session {
	forked := *s
	forked.Log = log
	forked.rank = rank
	forked.Locks = nil
	forked.stopWatch = nil
	return &forked
}

// StartNewRun makes a forked session count as a run of its own, with its own clock and its own copy of the
// options. It also forgets which permissions it had, since those may have changed.
func (s *Session) StartNewRun() {
	s.StartedAt = time.Now()
	s.timeoutStart = s.StartedAt
	s.Options = new(*s.Options)
	s.answers = kube.NewPermissionCache()
}

// Close releases the locks and ends the watches.
func (s *Session) Close(ctx context.Context) {
	if s.Locks != nil {
		s.Locks.Release(ctx)
	}
	if s.stopWatch != nil {
		s.stopWatch()
	}
}
