// Package migrate live-migrates single VMs, with no plan and no lock. It is the use case behind pkg/migrate.
package migrate

import (
	"context"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/act/migration"
	"github.com/vmdrain/kubectl-vmdrain/internal/act/power"
	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/guests"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// Move is converted from the Move of pkg/migrate, which documents the fields.
type Move struct {
	Namespace, Name string
	NodeSelector    map[string]string
}

// Run carries out the moves. With run.ErrIncomplete, it returns what holds up each VM that has not moved.
func Run(ctx context.Context, s *run.Session, moves []Move) ([]report.Finding, error) {
	requests, err := requestsFor(s.Snapshot(), moves)
	if err != nil {
		return nil, err
	}
	if err := s.Watch(ctx, ""); err != nil {
		return nil, err
	}
	task := s.NewTask("")
	migrator := migration.NewMigrator(s.Client, s.Options, s.Log)
	monitors := monitorRequests(s.Snapshot(), task, migrator, requests)
	step := func(ctx context.Context, snapshot *cluster.Snapshot) error {
		result := migrator.StepRequests(ctx, snapshot, requests)
		task.Waits = result.Waits[task.Name]
		moved := report.Count{Done: len(requests) - len(task.Waits), Total: len(requests)}
		task.Progress = report.Progress{Stage: "Migrating VMs", VMs: moved}
		for _, monitor := range monitors {
			waits := monitor.Step(ctx, snapshot)
			task.Waits = append(task.Waits, waits...)
		}
		return nil
	}
	err = s.Repeat(ctx, s.Options.StallTimeout, step, task)
	if err == nil {
		return nil, nil
	}
	guests.FinalCheck(ctx, task, err, monitors...)
	cleanupCtx, cancel := run.CleanupContext(ctx)
	defer cancel()
	resetErr := migrator.ResetAttempts(cleanupCtx, s.Snapshot(), task.Name, migration.Exhausted(task.Waits))
	return reconcile.Findings(task.Waits), run.Incomplete(errors.Join(err, resetErr))
}

// requestsFor turns moves into requests to the migrator. It fails for a VM that does not run, or is named twice.
func requestsFor(s *cluster.Snapshot, moves []Move) ([]migration.Request, error) {
	var requests []migration.Request
	seen := sets.New[types.UID]()
	for _, move := range moves {
		vmi := s.VMIs.Get(move.Namespace, move.Name)
		running := vmi != nil && vmi.IsRunning() && s.Launcher(vmi) != nil
		if !running {
			return nil, fmt.Errorf("VM %s/%s is not running", move.Namespace, move.Name)
		}
		if seen.Has(vmi.UID) {
			return nil, fmt.Errorf("VM %s/%s is named twice", move.Namespace, move.Name)
		}
		seen.Insert(vmi.UID)
		requests = append(requests, migration.Request{From: s.Launcher(vmi), NodeSelector: move.NodeSelector})
	}
	return requests, nil
}

// monitorRequests returns one monitor for each node that VMs are to leave, since the undo record of a lost VM
// names a node.
func monitorRequests(
	s *cluster.Snapshot, task *run.NodeTask, migrator *migration.Migrator, requests []migration.Request,
) []*guests.Monitor {
	var monitors []*guests.Monitor
	byNode := map[string]*guests.Monitor{}
	for _, request := range requests {
		node := request.From.Spec.NodeName
		if byNode[node] == nil {
			byNode[node] = guests.NewMonitor(guests.Config{
				Task:     task,
				Power:    power.NewManager(node, task.Client, task.Log),
				Migrator: migrator,
				Warn:     func(string) {}, // There is no report, and each warning is an event too.
			})
			monitors = append(monitors, byNode[node])
		}
		if vmi := s.VMIOf(request.From); vmi != nil {
			byNode[node].Follow(vmi, node)
		}
	}
	return monitors
}
