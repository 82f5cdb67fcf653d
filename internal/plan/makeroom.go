package plan

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/fit"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// This file chooses the moves of --make-room. roommoves.go puts them into a plan.

// RoomHints are what a run has learnt in making room.
type RoomHints struct {
	// Failed are the VMIs whose move has failed. They are chosen again only if no other will do, and those that are
	// also in GivenUp not at all.
	Failed, GivenUp sets.Set[types.UID]

	// planned is the run's last way to make room, or nil. Later plans keep to it for as long as it works.
	planned *roomPlan
	// restarts are the VMIs that it restarts. Should the room not come, they are not stopped instead.
	restarts sets.Set[types.UID]
}

// roomPlan is a way to make room.
type roomPlan struct {
	moves []fit.RoomMove
	// targets has, by VMI, the node that each of the drain's own VMs then goes to.
	targets map[types.UID]string
}

// Remember takes note of the latest plan of a run.
func (h *RoomHints) Remember(nodes []*Node) {
	room := nodes[0].room
	if room == nil {
		return
	}
	h.planned = room
	h.restarts = h.restarts.Clone()
	for _, vm := range VMsInOrder(nodes) {
		if vm.needsRestart() {
			h.restarts.Insert(vm.UID)
		}
	}
}

// makeRoom returns a drain in which other nodes' VMs first move out of the way of those that lack room. If that is not
// needed, or cannot be done, it returns the drain as it is.
func (p *Planner) makeRoom(d *drain) *drain {
	vms, requests := d.roomRequests()
	needy := withoutNode(vms, requests)
	if len(needy) == 0 {
		return d
	}
	if !p.snapshot.SupportsMigrationTarget() {
		needy[0].node.Warn("--make-room does nothing here: KubeVirt %s cannot send a migration to a chosen node "+
			"(that takes 1.6)", p.snapshot.KubeVirtRelease())
		return d
	}
	if same := p.keepToPlannedRoom(d); same != nil {
		return same
	}

	room := p.searchForRoom(d, requests)
	if room.Targets != nil {
		chosen := &roomPlan{moves: room.Moves, targets: map[types.UID]string{}}
		for i, vm := range vms {
			chosen.targets[vm.UID] = room.Targets[i]
		}
		if better := p.decideWithRoom(d, chosen); better != nil {
			d = better
		}
	}
	p.explainRoom(d, room.CutShort)
	return d
}

// roomRequests returns the VMs of a drain that have yet to take their room or that lack it, and the request of each.
// It takes the launchers that end before their successors start out of beforeVMs.
func (d *drain) roomRequests() (vms []*VM, requests []fit.RoomRequest) {
	for _, vm := range VMsInOrder(d.nodes) {
		if vm.needsRestart() || vm.refusedRestart != nil {
			d.beforeVMs.Remove(vm.Launcher)
		}
	}
	for _, vm := range VMsInOrder(d.nodes) {
		// A migration spares the VM all downtime, so room for that comes first.
		refused := []*fit.Request{vm.refusedMigration, vm.refusedRestart}
		wanted := slices.IndexFunc(refused, func(r *fit.Request) bool {
			return r != nil && d.beforeVMs.LacksOnlyRoom(*r)
		})
		switch {
		case wanted >= 0:
			requests = append(requests, fit.RoomRequest{Request: *refused[wanted]})
		case vm.granted != nil:
			requests = append(requests, fit.RoomRequest{Request: *vm.granted, Node: vm.Target})
		default:
			continue
		}
		vms = append(vms, vm)
	}
	return vms, requests
}

// withoutNode returns those of some VMs whose requests have found no node.
func withoutNode(vms []*VM, requests []fit.RoomRequest) []*VM {
	var found []*VM
	for i, vm := range vms {
		if requests[i].Node == "" {
			found = append(found, vm)
		}
	}
	return found
}

// keepToPlannedRoom decides on a drain with what is left of the run's last way to make room. It returns nil if there is
// none, or if that no longer works.
func (p *Planner) keepToPlannedRoom(d *drain) *drain {
	planned := p.hints.Room.planned
	if planned == nil {
		return nil
	}
	hasFailed := func(move fit.RoomMove) bool { return p.hints.Room.Failed.Has(cluster.ControllerUID(move.Launcher)) }
	rest := &roomPlan{moves: slices.DeleteFunc(slices.Clone(planned.moves), hasFailed), targets: planned.targets}
	return p.decideWithRoom(d, rest)
}

// searchForRoom looks for moves of VMs that have not failed to move. Only if those leave a VM without room, it tries
// the others too.
func (p *Planner) searchForRoom(d *drain, requests []fit.RoomRequest) fit.Room {
	search := func(spared sets.Set[types.UID]) fit.Room {
		return d.beforeVMs.MakeRoom(requests, func(launcher *corev1.Pod) (fit.Request, bool) {
			vm := p.movableVM(d.nodes, launcher)
			if vm == nil || spared.Has(vm.UID) {
				return fit.Request{}, false
			}
			return p.roomMoveRequest(vm), true
		})
	}
	hints := p.hints.Room
	room := search(hints.Failed)
	helpsAll := room.Targets != nil && !slices.Contains(room.Targets, "")
	if helpsAll || hints.GivenUp.IsSuperset(hints.Failed) {
		return room
	}
	return search(hints.GivenUp)
}

// decideWithRoom decides on a drain again, after some moves. It returns nil unless each VM for which they are meant
// then has a node, and none that was to migrate goes down.
func (p *Planner) decideWithRoom(first *drain, room *roomPlan) *drain {
	hints := p.hints
	hints.room = room
	hints.targets = room.targets
	d := p.WithHints(hints).decideByRank(nodeNames(first.nodes))
	migrating := sets.New[types.UID]()
	for _, vm := range VMsInOrder(first.nodes) {
		if vm.Migrates() && vm.Target != "" {
			migrating.Insert(vm.UID)
		}
	}
	for _, vm := range VMsInOrder(d.nodes) {
		wasRefused := vm.refusedMigration != nil || vm.refusedRestart != nil
		leftOut := room.targets[vm.UID] != "" && wasRefused && vm.Target == ""
		if leftOut || migrating.Has(vm.UID) && !vm.Migrates() {
			return nil
		}
	}
	for _, n := range d.nodes {
		n.room = room
		p.steerAll(n)
	}
	return d
}

// explainRoom says of the VMs that still lack room why none is made for them, and warns of a search that gave up.
func (p *Planner) explainRoom(d *drain, cutShort bool) {
	cause := "no moves of other VMs would make room for it"
	switch {
	case len(p.hints.Room.GivenUp) > 0:
		cause = "the VMs that could make room for it have failed to migrate"
	case cutShort:
		cause = "the search for moves that make room for it was cut short"
	}
	for _, vm := range withoutNode(d.roomRequests()) {
		if vm.Action == report.VMBlocked {
			vm.Message += "; " + cause
		} else {
			vm.node.Warn("VM %s: %s", vm.Ref(), cause)
		}
	}
	for _, n := range d.nodes {
		if cutShort && len(n.MakeRoom) > 0 {
			n.Warn("the search for room was cut short, so fewer moves might do")
		}
	}
}

// makeRoomMayHelp reports whether --make-room is worth trying for a VM that has found no node.
func makeRoomMayHelp(p *Planner, vm *VM) bool {
	if p.options.MakeRoom || !p.snapshot.SupportsMigrationTarget() {
		return false
	}
	// That a shutdown could be avoided is worth saying only before the run has begun.
	worthSaying := vm.Action == report.VMBlocked || !p.hints.Begun
	offeredAlready := slices.Contains(strings.Fields(vm.Flag), "--make-room")
	return worthSaying && !offeredAlready
}
