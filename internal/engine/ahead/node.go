package ahead

import (
	"slices"
	"time"

	"github.com/vmdrain/kubectl-vmdrain/internal/act/migration"
	"github.com/vmdrain/kubectl-vmdrain/internal/act/power"
	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/guests"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/estimate"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// node is the moving ahead of one node's VMs.
type node struct {
	*run.NodeTask
	guests   *guests.Monitor
	warnings []string
	// candidates are the VMs that may begin to move in this step.
	candidates []*plan.VM
	// moves are those that have begun.
	moves []*move
	// handedOver is set while the node's drain has its VMs.
	handedOver bool
}

// move is the migration of one VM.
type move struct {
	vm      *plan.VM
	request migration.Request
	// over is set once the VM has arrived, and its old pod has ended.
	over bool
}

func newNode(s *run.Session, migrator *migration.Migrator, name string) *node {
	n := &node{NodeTask: s.NewTask(name)}
	n.guests = guests.NewMonitor(guests.Config{
		Task:     n.NodeTask,
		Power:    power.NewManager(name, s.Client, s.Log),
		Migrator: migrator,
		Warn:     func(warning string) { n.warnings = cluster.AppendNew(n.warnings, warning) },
	})
	return n
}

// setCandidates takes those of some VMs that have not begun to move yet.
func (n *node) setCandidates(vms []*plan.VM) {
	n.candidates = cluster.Filter(vms, func(vm *plan.VM) bool {
		begun := slices.ContainsFunc(n.moves, func(m *move) bool { return m.vm.UID == vm.UID })
		return !begun && !n.handedOver
	})
}

// requestsToBegin returns a request for each candidate.
func (n *node) requestsToBegin(s *cluster.Snapshot) []migration.Request {
	var requests []migration.Request
	for _, vm := range n.candidates {
		requests = append(requests, n.requestFor(s, vm))
	}
	return requests
}

func (n *node) requestFor(s *cluster.Snapshot, vm *plan.VM) migration.Request {
	request := migration.Request{
		Node:          n.Name,
		From:          vm.Launcher,
		Target:        vm.Target,
		QuotaSlots:    &vm.QuotaSlots,
		SingleAttempt: true,
	}
	// A migration that an earlier run began has its selector already, and may have no target in the plan.
	if target := s.Node(vm.Target); target != nil {
		request.NodeSelector = cluster.HostnameSelector(target)
	}
	return request
}

// requestsBegun returns the requests that are still to be followed.
func (n *node) requestsBegun() []migration.Request {
	var requests []migration.Request
	for _, m := range n.moves {
		if !m.over && !n.handedOver {
			requests = append(requests, m.request)
		}
	}
	return requests
}

// mayCancel reports whether the node's migrations in flight can only be ours: no drain, of this roll or of anyone
// else, has the node.
func (n *node) mayCancel(s *cluster.Snapshot) bool {
	return !n.handedOver && !s.Draining(n.Name) && undo.OfNode(s, n.Name) == nil
}

// update takes the migrator's waits for the node's requests, and notes the moves that have begun or ended.
func (n *node) update(s *cluster.Snapshot, waits []reconcile.Wait) {
	for _, vm := range n.candidates {
		i := run.IndexOfWait(waits, vm.Ref())
		if i >= 0 && waits[i].Migration != nil {
			n.begin(s, vm)
		}
	}
	n.Waits = slices.Concat(waits, n.guests.Waits())
	if !n.handedOver {
		n.noteArrivals(s)
	}
}

// begin notes that a VM has a migration, and follows its guest from now on.
func (n *node) begin(s *cluster.Snapshot, vm *plan.VM) {
	if len(n.moves) == 0 {
		n.Log.Say(report.EventStep, n.Ref(), "next in line; moving its VMs ahead while it is still in service")
	}
	vm = vm.Detached()
	vm.Ahead = true
	vm.StartedAt = time.Now().UTC()
	n.moves = append(n.moves, &move{vm: vm, request: n.requestFor(s, vm)})
	n.guests.Follow(vm.VMI, n.Name)
}

// noteArrivals marks as done the VMs that run on another node, with where that is and how long it took.
func (n *node) noteArrivals(s *cluster.Snapshot) {
	for _, m := range n.moves {
		vmi := s.VMIOf(m.request.From)
		arrived := m.request.HasLeft(s) && !cluster.MigrationFinalizing(vmi)
		if arrived && !m.vm.Done {
			m.vm.Done = true
			m.vm.Target = vmi.Status.NodeName
			m.vm.Seconds = estimate.Round(time.Since(m.vm.StartedAt).Seconds())
			m.vm.Period = run.Period(m.vm.StartedAt, time.Now())
		}
		if m.vm.Done && !run.WaitsFor(n.Waits, m.vm.Ref()) {
			m.over = true
		}
	}
}

// troubles returns the waits that concern the whole roll: those for a guest that is lost, paused or in doubt, or
// that may be running twice. A migration that merely fails is none.
func (n *node) troubles() []reconcile.Wait {
	return cluster.Filter(n.Waits, func(w reconcile.Wait) bool {
		return w.Reason == report.ReasonSecondLauncher || n.guests.WaitsFor(w.Object)
	})
}

func (n *node) inTrouble() bool { return len(n.guests.Waits()) > 0 }

// busy reports whether one of the node's VMs is on its way.
func (n *node) busy() bool {
	return !n.handedOver && slices.ContainsFunc(n.Waits, func(w reconcile.Wait) bool { return w.Migration != nil })
}

// logProgress shows how far the node has come, if it has anything to show.
func (n *node) logProgress() {
	active := slices.ContainsFunc(n.Waits, func(w reconcile.Wait) bool { return w.State != reconcile.Queued })
	if n.handedOver || !active {
		return
	}
	done := len(cluster.Filter(n.moves, func(m *move) bool { return m.vm.Done }))
	left := cluster.Filter(n.Waits, func(w reconcile.Wait) bool {
		return w.Migration != nil || w.Reason == report.ReasonQueued
	})
	n.Log.Progress(report.Progress{
		Stage: "Moving VMs ahead",
		VMs:   report.Count{Done: done, Total: done + len(left)},
	}, n.Waits)
}

// movedVMs returns a copy of each VM that has arrived or is on its way. One whose guest has ended has no VMI.
func (n *node) movedVMs() []*plan.VM {
	var vms []*plan.VM
	for _, m := range n.moves {
		vm := m.vm.Detached()
		if _, ended := n.guests.EndOf(vm.UID); ended {
			vm.VMI = nil
		}
		i := run.IndexOfWait(n.Waits, vm.Ref())
		failed := i >= 0 && n.Waits[i].Reason == report.ReasonMigrationFailed
		onItsWay := vm.VMI != nil && !failed
		if vm.Done || onItsWay {
			vms = append(vms, vm)
		}
	}
	return vms
}

// addTo adds the warnings and the troubles to the node's report and, unless its drain has, the moves that are done.
func (n *node) addTo(r *report.Node) {
	r.Warnings = cluster.AppendNew(r.Warnings, n.warnings...)
	if troubles := n.troubles(); len(troubles) > 0 {
		r.Remaining = append(r.Remaining, reconcile.Findings(troubles)...)
		if r.Result == report.Drainable {
			r.Result = report.Incomplete
		}
	}
	if n.handedOver {
		return
	}
	unmarkForecastMoves(r)
	for _, m := range n.moves {
		if m.vm.Done {
			r.VMs = slices.DeleteFunc(r.VMs, func(vm report.VM) bool { return vm.Ref() == m.vm.Ref() })
			r.VMs = append(r.VMs, m.vm.VM)
		}
	}
}

// unmarkForecastMoves is for the report of a node that was never drained. That is still its plan, whose moves ahead
// are only forecast.
func unmarkForecastMoves(r *report.Node) {
	r.VMs = slices.Clone(r.VMs)
	for i := range r.VMs {
		r.VMs[i].Ahead = false
	}
}
