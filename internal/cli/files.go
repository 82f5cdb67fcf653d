package cli

import (
	"context"
	"fmt"
	"runtime/debug"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/dump"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/policy"
	"github.com/vmdrain/kubectl-vmdrain/pkg/drain"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// planFromFiles is what -f does, for a drain and for a check.
func (a *app) planFromFiles(ctx context.Context, files []string, nodes drain.Nodes, method func(*plan.Planner, ...string) *report.Report) (*report.Report, error) {
	options, err := policy.Options(a.options).Complete()
	if err != nil {
		return engine.Conclude(nil, err)
	}
	if options.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, options.Timeout, fmt.Errorf("timed out after %s", options.Timeout))
		defer cancel()
	}
	// The heap is mostly the snapshot. By default garbage would be left to grow as large again.
	const gcPercent = 20
	defer debug.SetGCPercent(debug.SetGCPercent(gcPercent))
	snapshot, err := a.load(ctx, files)
	if err != nil {
		return engine.Conclude(nil, err)
	}
	names, err := policy.Nodes(nodes).Resolve(snapshot)
	if err != nil {
		return engine.Conclude(nil, err)
	}
	return engine.Conclude(method(plan.New(snapshot, &options, plan.Hints{}), names...), nil)
}

// load leaves behind a read that nothing can cancel, such as that of a silent pipe.
func (a *app) load(ctx context.Context, files []string) (*cluster.Snapshot, error) {
	var snapshot *cluster.Snapshot
	done := make(chan error, 1)
	go func() {
		var err error
		snapshot, err = dump.Load(ctx, files, a.Streams.In)
		done <- err
	}()
	select {
	case err := <-done:
		if ctx.Err() == nil {
			return snapshot, err
		}
	case <-ctx.Done():
	}
	return nil, engine.Incomplete(fmt.Errorf("reading the saved objects: %w", context.Cause(ctx)))
}
