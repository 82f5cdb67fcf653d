package plan

import (
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apimachinery/pkg/types"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/fit"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// movableVM returns the VM of another node's launcher if it may be moved to make room for some nodes' VMs, and
// otherwise nil. That is so if a drain of its own node would live-migrate it at once, and it has not been moved yet.
func (p *Planner) movableVM(nodes []*Node, launcher *corev1.Pod) *VM {
	s := p.snapshot
	vmi := s.VMIOf(launcher)
	if vmi == nil || vmi.IsFinal() || !isIdle(s, vmi) {
		return nil
	}
	vm := newVM(s, &Node{Name: vmi.Status.NodeName}, vmi.Namespace, vmi.Name, vmi)
	vm.Launcher = s.Launcher(vmi)
	hasMoved := slices.ContainsFunc(nodes, func(n *Node) bool {
		resident := n.record.Resident(vm.Namespace, vm.Name)
		return resident != nil && resident.From != vm.From
	})
	runsInLauncher := vm.Launcher != nil && vm.Launcher.UID == launcher.UID
	if hasMoved || !runsInLauncher || AnnotationBlocker(s.Node(vm.From)) != nil {
		return nil
	}
	vmFinder{snapshot: s}.decideUnlessRunning(vm)
	if vm.undecided() {
		p.readStrategy(vm)
	}
	migrates := vm.undecided() && vm.consent.migrate && vmi.IsMigratable()
	if !migrates || obstacleToTarget(s, vm) != nil {
		return nil
	}
	vm.Successor = p.rememberTargetPod(vmi)
	vm.QuotaSlots = p.quotaSlotsOfRoomMove(vm)
	if vm.QuotaSlots == 0 && !p.quotaIsFreedSoon(vm.Namespace) {
		return nil
	}
	return vm
}

// isIdle reports whether nothing is under way that a VMI's migration would have to wait for.
func isIdle(s *cluster.Snapshot, vmi *cluster.VMI) bool {
	migrating := s.ActiveMigration(vmi) != nil || cluster.MigrationInProgress(vmi)
	return !migrating && cluster.BackupInProgress(vmi) == ""
}

// quotaSlotsOfRoomMove returns the QuotaSlots of a VM that makes room. Under a quota, those go one at a time.
func (p *Planner) quotaSlotsOfRoomMove(vm *VM) int {
	if len(p.snapshot.Quotas.In(vm.Namespace)) == 0 {
		return math.MaxInt
	}
	atOnce, _ := fit.CheckQuota(p.snapshot, []fit.Prediction{vm.Successor})
	return atOnce
}

// roomMoveRequest asks for a target to which a VM can be sent by name.
func (p *Planner) roomMoveRequest(vm *VM) fit.Request {
	selector := p.options.TargetSelector
	if selector == nil {
		selector = labels.NewSelector()
	}
	hasHostname, _ := labels.NewRequirement(corev1.LabelHostname, selection.Exists, nil) // It is a valid key.
	return fit.Request{
		Prediction:     vm.Successor,
		SourcePod:      vm.Launcher,
		TargetSelector: selector.Add(*hasHostname),
		Prefer:         p.hints.Prefer,
		Avoid:          p.hints.Avoid[vm.UID],
	}
}

// followRoomMoves adds to a node's plan the moves that its drain has begun, and counts them as done in a forecast.
func (p *Planner) followRoomMoves(forecast *fit.Forecast, n *Node, draining []string) {
	for _, resident := range n.record.MovedForRoom() {
		if slices.Contains(draining, resident.From) {
			continue
		}
		vm := p.findVM(resident.From, types.NamespacedName{Namespace: resident.Namespace, Name: resident.Name})
		switch {
		case vm == nil:
			continue
		case vm.undecided() && isMigratingFor(p.snapshot, vm, n.Name):
			p.adoptRoomMove(forecast, vm)
		case vm.undecided() && hasJustMigrated(p.snapshot, vm):
			vm.decideUnderway(report.VMMigrate, report.ReasonLeaving, "its migration has ended; waiting for its VMI")
			forecast.Remove(vm.Launcher)
		case vm.Underway && vm.Reason == report.ReasonLeaving:
			forecast.Remove(vm.Launcher)
		case !vm.Underway || vm.Reason != report.ReasonSecondLauncher:
			continue
		}
		vm.node = n
		n.MakeRoom = append(n.MakeRoom, vm)
	}
}

// hasJustMigrated reports whether a VM's migration has ended, and its VMI has yet to show that. The two watches are not
// in step, and a plan that overlooked the move meanwhile would begin another.
func hasJustMigrated(s *cluster.Snapshot, vm *VM) bool {
	if s.ActiveMigration(vm.VMI) != nil {
		return false
	}
	succeeded := slices.ContainsFunc(s.MigrationsOf(vm.VMI), func(m *cluster.Migration) bool {
		return m.Status.Phase == virtv1.MigrationSucceeded && m.Labels[undo.SourcePodLabel] == string(vm.Launcher.UID)
	})
	return succeeded || cluster.MigrationInProgress(vm.VMI)
}

// findVM returns one of the VMs that findVMs lists on a node, or nil.
func (p *Planner) findVM(node string, name types.NamespacedName) *VM {
	n := &Node{Name: node}
	p.findVMs(n)
	for _, vm := range n.VMs {
		if vm.Namespace == name.Namespace && vm.Name == name.Name {
			return vm
		}
	}
	return nil
}

// adoptRoomMove counts a VM as gone to where its migration is sending it.
func (p *Planner) adoptRoomMove(forecast *fit.Forecast, vm *VM) {
	s := p.snapshot
	migration := s.ActiveMigration(vm.VMI)
	vm.decide(report.VMMigrate, report.ReasonAdopted, "migration %s is under way", migration.Name)
	vm.AddedNodeSelector = migration.Spec.AddedNodeSelector
	vm.QuotaSlots = math.MaxInt
	if target := targetPodOf(s, vm.VMI); target != nil && target.Spec.NodeName != "" {
		vm.Target = target.Spec.NodeName
		vm.Successor = fit.Prediction{Pod: target}
		forecast.Remove(vm.Launcher)
		return
	}
	vm.Successor = predictTargetPod(s, vm.VMI)
	isTarget := func(node *corev1.Node) bool {
		return labels.Equals(cluster.HostnameSelector(node), vm.AddedNodeSelector)
	}
	if i := slices.IndexFunc(s.Nodes, isTarget); i >= 0 {
		vm.Target = s.Nodes[i].Name
	}
	forecast.Assume(vm.Successor.Pod, vm.Target)
	forecast.Remove(vm.Launcher)
}

// addRoomMoves adds to the plans of some nodes those of the chosen moves that have yet to begin and still work, and
// carries them out in a forecast.
func (p *Planner) addRoomMoves(forecast *fit.Forecast, nodes []*Node, room *roomPlan) {
	for _, move := range room.moves {
		vm := p.movableVM(nodes, move.Launcher)
		if vm == nil {
			continue
		}
		if fits := forecast.TryOn(p.roomMoveRequest(vm), move.Target); !fits {
			continue
		}
		vm.node = room.beneficiary(nodes, vm.From)
		vm.decide(report.VMMigrate, report.ReasonMakingRoom, "it makes room for the VMs of %s", vm.node.Name)
		vm.Target = move.Target
		vm.AddedNodeSelector = cluster.HostnameSelector(p.snapshot.Node(move.Target))
		vm.WaitsForRoom = firstToLeave(roomMovesOf(nodes), vm.Target)
		vm.node.MakeRoom = append(vm.node.MakeRoom, vm)
	}
}

// beneficiary returns the first of some nodes that has a VM to send to a target, or else the very first.
func (r *roomPlan) beneficiary(nodes []*Node, target string) *Node {
	for _, n := range nodes {
		if slices.ContainsFunc(n.VMs, func(vm *VM) bool { return r.targetOf(vm) == target }) {
			return n
		}
	}
	return nodes[0]
}

// waitForRoomMoves holds back the migrations to a node that a VM has yet to leave to make room.
func (p *Planner) waitForRoomMoves(nodes []*Node) {
	moves := roomMovesOf(nodes)
	if len(moves) == 0 {
		return
	}
	for _, n := range nodes {
		p.steerAll(n)
		for _, vm := range n.VMs {
			if vm.Migrates() && !vm.Underway && p.snapshot.ActiveMigration(vm.VMI) == nil {
				vm.WaitsForRoom = firstToLeave(moves, vm.Target)
			}
		}
	}
}

// firstToLeave returns the first of some moves that leaves a node, or zero.
func firstToLeave(moves []*VM, node string) report.Object {
	for _, vm := range moves {
		if vm.From == node {
			return vm.Ref()
		}
	}
	return report.Object{}
}

func roomMovesOf(nodes []*Node) []*VM {
	var moves []*VM
	for _, n := range nodes {
		moves = append(moves, n.MakeRoom...)
	}
	return moves
}

// reportRoomMoves returns a node's moves as they are shown to users.
func (n *Node) reportRoomMoves() []report.Move {
	var moves []report.Move
	for _, vm := range n.MakeRoom {
		moves = append(moves, report.Move{Namespace: vm.Namespace, Name: vm.Name, From: vm.From, To: vm.Target})
	}
	return moves
}
