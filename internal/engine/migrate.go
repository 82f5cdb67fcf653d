package engine

import (
	"context"
	"errors"
	"fmt"

	"github.com/vmdrain/kubectl-vmdrain/internal/act/migration"
	"github.com/vmdrain/kubectl-vmdrain/internal/act/power"
	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// Move is converted from migrate.Move.
type Move struct {
	Namespace, Name string
	NodeSelector    map[string]string
}

// Migrate carries out moves, with no forecast and no lock. With ErrIncomplete, it returns what holds each VM
// that has not moved.
func (e Engine) Migrate(ctx context.Context, moves []Move, options plan.Options) ([]report.Finding, error) {
	s, err := e.open(ctx, options)
	if err != nil {
		return nil, err
	}
	defer s.close(ctx)
	requests, err := requestsFor(s.client.Snapshot(), moves)
	if err != nil {
		return nil, err
	}
	if err := s.watch(ctx, ""); err != nil {
		return nil, err
	}
	task := s.newTask("")
	migrator := migration.NewMigrator(s.client, s.options, s.log)
	monitors := monitorRequests(s.client.Snapshot(), task, migrator, requests)
	err = s.loop(ctx, s.options.StallTimeout, func(ctx context.Context, snapshot *cluster.Snapshot) error {
		task.Waits = migrator.Serve(ctx, snapshot, requests).Waits[task.name]
		task.progress = report.Progress{
			Stage: "Migrating VMs",
			VMs:   report.Count{Done: len(requests) - len(task.Waits), Total: len(requests)},
		}
		for _, monitor := range monitors {
			task.Waits = append(task.Waits, monitor.step(ctx, snapshot)...)
		}
		return nil
	}, task)
	if err == nil {
		return nil, nil
	}
	task.lookOnceMore(ctx, err, monitors...)
	tidying, cancel := cleanupContext(ctx)
	defer cancel()
	reset := migrator.ResetAttempts(tidying, s.client.Snapshot(), task.name, migration.Exhausted(task.Waits))
	findings := reconcile.Findings(task.Waits)
	wordFindings(e.Invocation, findings)
	return findings, incomplete(errors.Join(err, reset))
}

// monitorRequests returns a monitor for each node that VMs are to leave, since the record of a lost VM names a node.
func monitorRequests(
	s *cluster.Snapshot, task *nodeTask, migrator *migration.Migrator, requests []migration.Request,
) []*guestMonitor {
	var monitors entries[string, *guestMonitor]
	for _, r := range requests {
		node := r.From.Spec.NodeName
		if monitors.values[node] == nil {
			// There is no report to put warnings in, and each is an Event too.
			monitors.set(node,
				task.newGuestMonitor(power.NewManager(node, task.client, task.log), migrator, func(string) {}))
		}
		if vmi := s.VMIOf(r.From); vmi != nil {
			monitors.values[node].follow(vmi, node)
		}
	}
	return monitors.all()
}

func requestsFor(s *cluster.Snapshot, moves []Move) ([]migration.Request, error) {
	var requests []migration.Request
	seen := map[*cluster.VMI]bool{}
	for _, m := range moves {
		vmi := s.VMIs.Get(m.Namespace, m.Name)
		switch {
		case vmi == nil || !vmi.IsRunning() || s.Launcher(vmi) == nil:
			return nil, fmt.Errorf("VM %s/%s is not running", m.Namespace, m.Name)
		case seen[vmi]:
			return nil, fmt.Errorf("VM %s/%s is named twice", m.Namespace, m.Name)
		}
		seen[vmi] = true
		requests = append(requests, migration.Request{From: s.Launcher(vmi), Steer: m.NodeSelector})
	}
	return requests, nil
}
