// Package ahead live-migrates VMs off the nodes that are next in line in a roll, before their cordon, in the slots
// that the roll's drains leave idle. It only saves time: a VM gets one attempt here, and whatever is left stays for
// its node's drain. It takes no lock, since a node stays in service, and anyone may still drain it.
package ahead

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/vmdrain/kubectl-vmdrain/internal/act/migration"
	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/cleanup"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/guests"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/schedule"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// NextInLine returns the VMs whose migrations may begin now. It is called in a step of the loop.
type NextInLine func(context.Context, *cluster.Snapshot) []schedule.Ahead

// Mover moves the VMs of one roll ahead. Its methods are safe for concurrent use.
type Mover struct {
	task     *run.NodeTask
	migrator *migration.Migrator

	mu sync.Mutex
	// nodes are in the order in which they came to be next in line.
	nodes []*node
}

// NewMover returns a Mover that shares a migrator with the roll's drains. Its session must rank after theirs, so that
// they are the first to get a free slot.
func NewMover(s *run.Session, migrator *migration.Migrator) *Mover {
	task := s.NewTask("")
	task.Timeout = 0
	return &Mover{task: task, migrator: migrator}
}

// Run moves VMs ahead until rollOver is closed, and then cancels the migrations that are still in flight. It ends
// sooner, with an error, if a guest is lost or paused on its way, or may be running twice.
func (m *Mover) Run(ctx context.Context, rollOver <-chan struct{}, next NextInLine) error {
	step := func(ctx context.Context, s *cluster.Snapshot) error {
		select {
		case <-rollOver:
			return errRollOver
		default:
			m.step(ctx, s, next(ctx, s))
			return nil
		}
	}
	err := m.task.Loop.Run(ctx, reconcile.NoLimit, step, &m.task.Task)
	if errors.Is(err, errRollOver) {
		err = m.task.Loop.Run(ctx, m.task.Options.StallTimeout, m.windDown, &m.task.Task)
	}
	if err == nil {
		return nil
	}
	return m.cleanUp(ctx, err)
}

var errRollOver = errors.New("the roll is over")

// step starts the migrations of the VMs in line for which there are slots, and follows those that have begun.
func (m *Mover) step(ctx context.Context, s *cluster.Snapshot, line []schedule.Ahead) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.stepGuests(ctx, s)
	if slices.ContainsFunc(m.nodes, (*node).inTrouble) {
		line = nil
	}
	var requests []migration.Request
	for _, n := range m.nodes {
		n.candidates = nil
		requests = append(requests, n.requestsBegun()...)
	}
	for _, ahead := range line {
		n := m.ensureNode(ahead.Node)
		n.setCandidates(ahead.VMs)
		requests = append(requests, n.requestsToBegin(s)...)
	}
	waits := m.migrator.StepRequests(ctx, s, requests).Waits

	// The first wait keeps the loop going while there is nothing to move.
	m.task.Waits = []reconcile.Wait{run.NotBegun(report.Object{})}
	for _, n := range m.nodes {
		n.update(s, waits[n.Name])
		n.logProgress()
		m.task.Waits = append(m.task.Waits, n.troubles()...)
	}
}

// windDown is the step of a roll that is over. It cancels the migrations in flight, and sees through those for which
// it is too late.
func (m *Mover) windDown(ctx context.Context, s *cluster.Snapshot) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.stepGuests(ctx, s)
	m.task.Waits = nil
	for _, n := range m.nodes {
		n.candidates = nil
		arrived := cluster.Filter(n.requestsBegun(), func(r migration.Request) bool { return r.HasLeft(s) })
		waits := m.migrator.StepRequests(ctx, s, arrived).Waits[n.Name]
		if n.mayCancel(s) {
			cancellations := m.migrator.Cancel(ctx, s, n.Name, migration.Unfinished(s, n.Name))
			waits = append(waits, cancellations...)
		}
		n.update(s, waits)
		m.task.Waits = append(m.task.Waits, n.Waits...)
	}
	return nil
}

// stepGuests looks at the guests that have been moved. A drain follows those of its own node, but knows nothing of
// one that was in trouble before it began.
func (m *Mover) stepGuests(ctx context.Context, s *cluster.Snapshot) {
	for _, n := range m.nodes {
		if !n.handedOver || len(n.guests.Waits()) > 0 {
			n.guests.Step(ctx, s)
		}
	}
}

// cleanUp ends a Run that was cut short as a drain would, and returns the cause if that is a guest's trouble.
func (m *Mover) cleanUp(ctx context.Context, cause error) error {
	m.mu.Lock()
	open := cluster.Filter(m.nodes, func(n *node) bool { return !n.handedOver && len(n.Waits) > 0 })
	var tasks []*run.NodeTask
	for _, n := range open {
		if n.mayCancel(n.Snapshot()) {
			tasks = append(tasks, n.NodeTask)
		}
	}
	m.mu.Unlock() // The cancelling waits for the loop, in which the roll's step may want the mutex.
	if err := cleanup.CancelMigrations(ctx, m.task.Session, m.migrator, cause, tasks); err != nil {
		open[0].Log.Say(report.EventWarning, open[0].Ref(), "could not tidy up the migrations: %v", err)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, n := range open {
		guests.FinalCheck(ctx, n.NodeTask, cause, n.guests)
		n.noteArrivals(n.Snapshot())
	}
	if reconcile.GaveUp(cause) {
		return cause
	}
	return nil
}

// findNode returns the work on a node, or nil.
func (m *Mover) findNode(name string) *node {
	i := slices.IndexFunc(m.nodes, func(n *node) bool { return n.Name == name })
	if i < 0 {
		return nil
	}
	return m.nodes[i]
}

// ensureNode returns the work on a node, and begins it if there is none.
func (m *Mover) ensureNode(name string) *node {
	if n := m.findNode(name); n != nil {
		return n
	}
	n := newNode(m.task.Session, m.migrator, name)
	m.nodes = append(m.nodes, n)
	return n
}

// HandOver leaves a node's VMs to its drain, and returns those that have begun to move ahead.
func (m *Mover) HandOver(name string) []*plan.VM {
	m.mu.Lock()
	defer m.mu.Unlock()
	n := m.ensureNode(name) // A step may be about to begin on it, with a line that was planned earlier.
	n.handedOver = true
	n.guests.WarnOfLastFreezes()
	return n.movedVMs()
}

// TakeBack follows a node's VMs again, after its drain was refused.
func (m *Mover) TakeBack(name string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.ensureNode(name).handedOver = false
}

// Busy returns the nodes whose VMs are moving ahead now.
func (m *Mover) Busy() []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	var names []string
	for _, n := range m.nodes {
		if n.busy() {
			names = append(names, n.Name)
		}
	}
	return names
}

// HasLostGuest reports whether a guest has died during or after its move.
func (m *Mover) HasLostGuest() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.ContainsFunc(m.nodes, func(n *node) bool {
		return run.AnyWaitBecause(n.guests.Waits(), report.ReasonGuestLost)
	})
}

// AddTo adds to a roll's report the moves that no drain has reported, and what has gone wrong. Call it after Run.
func (m *Mover) AddTo(r *report.Report) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for i := range r.Nodes {
		if n := m.findNode(r.Nodes[i].Name); n != nil {
			n.addTo(&r.Nodes[i])
		} else {
			unmarkForecastMoves(&r.Nodes[i])
		}
	}
}
