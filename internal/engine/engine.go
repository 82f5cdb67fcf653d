// Package engine is the front door to the use cases, which the command line and the public packages both call. It
// reads the cluster, finds the chosen nodes, hands over to the use case's own package, and finishes the report. A
// method that returns a report always returns one, even with an error.
package engine

import (
	"cmp"
	"context"
	"io"
	"time"

	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/migrate"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/recovery"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/restore"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/roll"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/internal/kube"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

type (
	// Nodes selects the nodes of a command.
	Nodes = run.Nodes
	// UnknownNodeError is the error for a name that no node has.
	UnknownNodeError = run.UnknownNodeError
	// RollOptions are those of a roll.
	RollOptions = roll.Options
	// RecoverOptions are those of a recovery.
	RecoverOptions = recovery.Options
	// Move is one VM to migrate.
	Move = migrate.Move
)

// The ways in which a run can fall short. Package pkg/drain documents them.
var (
	ErrBlocked     = run.ErrBlocked
	ErrIncomplete  = run.ErrIncomplete
	ErrNotRestored = run.ErrNotRestored
	ErrInterrupted = run.ErrInterrupted
)

// DefaultSettleTimeout is that of RollOptions.
const DefaultSettleTimeout = roll.DefaultSettleTimeout

// Conclude makes a report, which may be nil, and an error agree.
func Conclude(r *report.Report, err error) (*report.Report, error) { return run.Conclude(r, err) }

// Width returns how many of a number of nodes a roll may have out at once.
func Width(maxUnavailable intstr.IntOrString, nodes int) (int, error) {
	return roll.Width(maxUnavailable, nodes)
}

// Engine works on one cluster.
type Engine struct {
	Client *kube.Client
	// Files are saved objects, from which the plans are made instead. "-" stands for Stdin.
	Files []string
	Stdin io.Reader
	// Invocation spells the commands that are suggested.
	Invocation remedy.Invocation

	// plannedAt is the time that the report of the current call, and the plans in its events, carry.
	plannedAt time.Time
}

// useCase is one command's work on some nodes.
type useCase struct {
	command report.Command
	dryRun  bool
	// awaitsControlPlane is set if an API server that does not answer yet is waited for.
	awaitsControlPlane bool
	resolve            resolver
	work               worker
}

// worker does a command's work on the named nodes.
type worker func(ctx context.Context, s *run.Session, names []string) (*report.Report, error)

// resolver returns the names of the nodes to work on.
type resolver func(*run.Session, *cluster.Snapshot) ([]string, error)

// existing is for nodes that must all exist.
func existing(nodes Nodes) resolver {
	return func(_ *run.Session, s *cluster.Snapshot) ([]string, error) { return nodes.Resolve(s) }
}

// restorable also accepts a deleted node that has something left to undo.
func restorable(nodes Nodes) resolver {
	return func(s *run.Session, snapshot *cluster.Snapshot) ([]string, error) {
		return restore.ResolveNodes(s, snapshot, nodes)
	}
}

// recoverable also accepts a deleted node that has left VMs behind.
func recoverable(node string) resolver {
	return func(_ *run.Session, s *cluster.Snapshot) ([]string, error) { return recovery.ResolveNode(s, node) }
}

// run carries out a use case, and finishes its report: the result agrees with the error, and the remedies are worded.
func (e Engine) run(ctx context.Context, options plan.Options, c useCase) (*report.Report, error) {
	if c.dryRun {
		e.Invocation.DryRun = true
	}
	e.plannedAt = asReported(time.Now())
	r, err := e.openAndWork(ctx, options, c)
	r, err = run.Conclude(r, err)
	r.Command = c.command
	r.DryRun = e.Invocation.DryRun
	r.PlannedAt = e.plannedAt
	wordReport(e.Invocation, r)
	return r, err
}

// openAndWork reads the cluster, checks the nodes and the options against it, and does the use case's work.
func (e Engine) openAndWork(ctx context.Context, options plan.Options, c useCase) (*report.Report, error) {
	if c.awaitsControlPlane {
		if err := e.awaitControlPlane(ctx, options); err != nil {
			return nil, err
		}
	}
	s, err := e.open(ctx, options)
	if err != nil {
		return nil, err
	}
	defer s.Close(ctx)
	snapshot := s.Snapshot()
	names, err := c.resolve(s, snapshot)
	if err != nil {
		return nil, err
	}
	if err := s.Options.CheckAgainst(snapshot, names); err != nil {
		return nil, err
	}
	r, err := c.work(ctx, s, names)
	if r != nil && !e.Invocation.DryRun {
		r.User = s.User
		// The report of a roll that is run again has the times of the whole roll.
		r.Period = run.Period(cmp.Or(r.StartedAt, s.StartedAt), cmp.Or(r.FinishedAt, time.Now()))
	}
	return r, err
}

// open checks the options, and reads the cluster or the saved objects. Close the session when done with it.
func (e Engine) open(ctx context.Context, options plan.Options) (*run.Session, error) {
	options, err := options.Complete()
	if err != nil {
		return nil, err
	}
	log := reconcile.NewLog(e.finishEvents(options.OnEvent))
	return run.Open(ctx, run.Source{Client: e.Client, Files: e.Files, Stdin: e.Stdin}, options, log)
}

// asReported returns a time in UTC and whole seconds.
func asReported(t time.Time) time.Time { return t.UTC().Truncate(time.Second) }
