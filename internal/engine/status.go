package engine

import (
	"context"
	"fmt"
	"time"

	"github.com/vmdrain/kubectl-vmdrain/internal/engine/restore"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/nodestatus"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

const (
	// statusInterval is the time between two statuses of WatchStatus.
	statusInterval = 500 * time.Millisecond
	// pingInterval is how often WatchStatus makes sure that the API server still answers.
	pingInterval = 3 * time.Second
)

// Status says which of the nodes are out, and changes nothing. With no name and no selector, it looks at all.
func (e Engine) Status(ctx context.Context, nodes Nodes, options plan.Options) (*report.Status, error) {
	s, err := e.open(ctx, options)
	if err != nil {
		return nil, err
	}
	defer s.Close(ctx)
	return e.status(s, nodes)
}

// WatchStatus shows the status again and again, until the context ends or show fails.
func (e Engine) WatchStatus(
	ctx context.Context, nodes Nodes, options plan.Options, show func(*report.Status) error,
) error {
	s, err := e.open(ctx, options)
	if err != nil {
		return err
	}
	defer s.Close(ctx)
	status, err := e.status(s, nodes)
	if err != nil {
		return err
	}
	if err := s.Watch(ctx, ""); err != nil {
		return err
	}
	server := serverCheck{client: s.Client}
	for {
		if err := show(status); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(statusInterval):
		}
		// While the server is silent the last status stays, since a lock that nobody is seen to renew would pass
		// for that of a dead run.
		if err := server.ping(ctx); err != nil {
			status = markedStale(status, err)
			continue
		}
		status, err = e.status(s, nodes)
		if err != nil {
			return err
		}
	}
}

// serverCheck asks now and then whether the API server answers.
type serverCheck struct {
	client     run.Client
	answeredAt time.Time
}

// ping fails if the server does not answer. It takes one that has answered lately for granted.
func (c *serverCheck) ping(ctx context.Context) error {
	if c.client.Now().Sub(c.answeredAt) < pingInterval {
		return nil
	}
	if err := c.client.Ping(ctx); err != nil {
		return err
	}
	c.answeredAt = c.client.Now()
	return nil
}

// markedStale returns a copy of a status, whose only warning says that it is old and why.
func markedStale(status *report.Status, outage error) *report.Status {
	stale := *status
	at := status.Time.Local().Format(time.TimeOnly)
	stale.Warnings = []string{fmt.Sprintf("this is how things stood at %s: %v", at, outage)}
	return &stale
}

// status returns that of the chosen nodes, or of all if none is chosen, from the session's latest snapshot.
func (e Engine) status(s *run.Session, nodes Nodes) (*report.Status, error) {
	snapshot := s.Snapshot()
	var names []string
	if len(nodes.Names) > 0 || nodes.Selector != nil {
		var err error
		names, err = restore.ResolveNodes(s, snapshot, nodes)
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
