package engine

import (
	"context"
	"fmt"
	"time"

	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/nodestatus"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// Status says which of the nodes are out, using reads only. With no name and no selector, it looks at all.
func (e Engine) Status(ctx context.Context, nodes Nodes, options plan.Options) (*report.Status, error) {
	s, err := e.open(ctx, options)
	if err != nil {
		return nil, err
	}
	defer s.close(ctx)
	return e.status(s, nodes)
}

// WatchStatus shows the status again and again, until the context ends or show fails.
func (e Engine) WatchStatus(
	ctx context.Context, nodes Nodes, options plan.Options, show func(*report.Status) error,
) error {
	const interval = 500 * time.Millisecond
	s, err := e.open(ctx, options)
	if err != nil {
		return err
	}
	defer s.close(ctx)
	status, err := e.status(s, nodes)
	if err == nil {
		err = s.watch(ctx, "")
	}
	for err == nil {
		if err := show(status); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(interval):
			status, err = e.nextStatus(ctx, s, nodes, status)
		}
	}
	return err
}

// nextStatus keeps the last one while the server is silent. A lock that nobody is seen to renew would pass for
// a dead run's.
func (e Engine) nextStatus(ctx context.Context, s *session, nodes Nodes, last *report.Status) (*report.Status, error) {
	const pingEvery = 3 * time.Second
	if s.live.Now().Sub(s.pinged) >= pingEvery {
		if err := s.live.Ping(ctx); err != nil {
			stale := *last
			stale.Warnings = []string{
				fmt.Sprintf("this is how things stood at %s: %v", last.Time.Local().Format(time.TimeOnly), err),
			}
			return &stale, nil
		}
		s.pinged = s.live.Now()
	}
	return e.status(s, nodes)
}

func (e Engine) status(s *session, nodes Nodes) (*report.Status, error) {
	snapshot := s.source.Snapshot()
	var names []string
	if len(nodes.Names) > 0 || nodes.Selector != nil {
		var err error
		names, err = nodes.resolveForRestore(snapshot)
		if err != nil {
			return nil, err
		}
	}
	status := nodestatus.Of(snapshot, names)
	for _, n := range status.Nodes {
		wordFindings(e.Invocation, n.Off)
		wordFindings(e.Invocation, n.OpenBudgets)
	}
	return status, nil
}
