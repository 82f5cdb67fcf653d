package plan

import (
	"slices"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/estimate"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// HeadStart is the chance that a node of a roll has had to move its VMs ahead: to migrate them before its cordon.
type HeadStart struct {
	// Time is how long before the cordon it could begin.
	Time estimate.Range
	// Targets are the nodes to which VMs could go then.
	Targets []string
}

// MovesAhead returns the VMs of a node's plan that may be migrated to one of some targets while the node is still
// in service, and those that are on their way already by a migration of ours.
func (n *Node) MovesAhead(s *cluster.Snapshot, targets []string) []*VM {
	return cluster.Filter(n.VMs, func(vm *VM) bool {
		return mayMoveAhead(s, vm, targets) || isMigratingFor(s, vm, n.Name)
	})
}

// mayMoveAhead reports whether a VM's migration could begin at once, and be sent to its target, which is one of
// some nodes.
func mayMoveAhead(s *cluster.Snapshot, vm *VM, targets []string) bool {
	routine := vm.Migrates() && !vm.Underway && vm.Reason == report.ReasonLiveMigratable
	if !routine || vm.AwaitsRoom() || !slices.Contains(targets, vm.Target) {
		return false
	}
	canSteer := s.SupportsMigrationTarget() && cluster.HostnameSelector(s.Node(vm.Target)) != nil
	return canSteer && cluster.BackupInProgress(vm.VMI) == ""
}

// isMigratingFor reports whether a migration of ours is taking a VM out of its launcher, for a node's maintenance.
func isMigratingFor(s *cluster.Snapshot, vm *VM, node string) bool {
	if vm.VMI == nil || vm.Launcher == nil {
		return false
	}
	migration := s.ActiveMigration(vm.VMI)
	if migration == nil || !undo.IsMigrationFor(migration, node) {
		return false
	}
	return migration.Labels[undo.SourcePodLabel] == string(vm.Launcher.UID)
}

// spendHeadStart marks as Ahead those of some VMs whose migrations begin within the node's head start, and adds what
// is left of them at the cordon to the timing. It returns the migrations that are still in flight then.
func (e *drainEstimator) spendHeadStart(vms []*VM, model *estimate.Model, slots estimate.Slots) []estimate.Move {
	headStart := e.hints.HeadStart
	if len(headStart.Targets) == 0 || slices.ContainsFunc(e.nodes, (*Node).Blocked) {
		return nil
	}
	eligible := cluster.Filter(vms, func(vm *VM) bool { return mayMoveAhead(e.snapshot, vm, headStart.Targets) })
	var inFlight []estimate.Move
	for _, m := range scheduleMigrations(model, slots, nil, eligible) {
		begins := m.end.Minus(m.Takes)
		if begins.Seconds() >= headStart.Time.Seconds() {
			continue
		}
		m.vm.Ahead = true
		sourceEnds := m.end.Plus(model.Linger()).Minus(headStart.Time)
		m.end = m.end.Minus(headStart.Time)
		e.addMigration(m, sourceEnds, model.Basis)
		if m.end.Seconds() > 0 {
			m.Takes = m.end
			inFlight = append(inFlight, m.Move)
		}
	}
	return inFlight
}

// EndIfCordonedAfter returns when a node's drain would end if its migrations began now, and the rest of the work no
// sooner than a wait for its cordon has passed.
func (t *Timing) EndIfCordonedAfter(wait estimate.Range) estimate.Range {
	var migrationsEnd estimate.Range
	for _, move := range t.Moves {
		migrationsEnd = migrationsEnd.Max(move.end)
	}
	return t.End.Plus(wait.Minus(migrationsEnd))
}
