package drain

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// This file has what a drain does for the other nodes' VMs that it moves to make room. They migrate like its own.

// recordRoomMoves lists those VMs in the node's records before they move, so that a later run follows their guests and
// --bring-back knows their homes.
func (n *nodeDrain) recordRoomMoves(s *cluster.Snapshot, node *corev1.Node, record *undo.Node) {
	for _, vm := range n.plan.MakeRoom {
		resident := undo.Resident{Namespace: vm.Namespace, Name: vm.Name, From: vm.From}
		record.AddResident(resident)
		undo.NoteRoomMove(s, node, resident)
	}
}

// waitForRoom returns the wait of a VM whose target another has yet to leave.
func waitForRoom(vm *plan.VM) reconcile.Wait {
	return reconcile.WaitFor(vm.Ref(), reconcile.Queued, report.ReasonMakingRoom,
		"it goes to %s once %s has left", vm.Target, vm.WaitsForRoom)
}

// noteRoomFailures tells the next plan of the moves that have failed, so that it looks for others. A move that gets no
// further attempt does not fail the drain: if no other will do, the VM that lacks room does.
func (d *Drain) noteRoomFailures(n *nodeDrain, waits []reconcile.Wait) {
	for _, vm := range n.plan.MakeRoom {
		i := run.IndexOfWait(waits, vm.Ref())
		if vm.Underway || i < 0 {
			continue
		}
		givenUp := waits[i].State == reconcile.Failed
		if givenUp || d.migrator.HasFailed(vm.UID) {
			d.hints.Room.Failed.Insert(vm.UID)
		}
		if givenUp {
			d.hints.Room.GivenUp.Insert(vm.UID)
			n.history.warn("VM " + vm.Ref().String() + " could not be moved to make room: " + waits[i].Message)
		}
	}
}

// isRoomMove reports whether the node's drain has set out to move a VM to make room.
func (n *nodeDrain) isRoomMove(vm report.Object) bool { return n.history.roomMoves.byKey[vm] != nil }

// updateRoomMoves notes the VMs that are to make room, and logs those that have arrived.
func (h *history) updateRoomMoves(s *cluster.Snapshot, planned []*plan.VM) {
	for _, vm := range planned {
		if h.roomMoves.byKey[vm.Ref()] == nil {
			h.roomMoves.set(vm.Ref(), vm.Detached())
		}
	}
	for _, vm := range h.roomMoves.values() {
		vmi := s.VMIs.Get(vm.Namespace, vm.Name)
		runsOn := vmi != nil && vmi.UID == vm.UID && vmi.IsRunning()
		if vm.Done || !runsOn || vmi.Status.NodeName == vm.From || cluster.MigrationFinalizing(vmi) {
			continue
		}
		vm.Done = true
		h.log.Say(report.EventDone, vm.Ref(), "migrated from %s to %s, to make room", vm.From, vmi.Status.NodeName)
	}
}

// roomMade returns the VMs that a node's drain has moved to make room, in this run or an earlier one.
func roomMade(s *cluster.Snapshot, node string) []report.Move {
	var moves []report.Move
	for _, vm := range undo.OfNode(s, node).MovedForRoom() {
		vmi := s.VMIs.Get(vm.Namespace, vm.Name)
		if vmi != nil && vmi.IsRunning() && vmi.Status.NodeName != vm.From {
			move := report.Move{Namespace: vm.Namespace, Name: vm.Name, From: vm.From, To: vmi.Status.NodeName}
			moves = append(moves, move)
		}
	}
	return moves
}
