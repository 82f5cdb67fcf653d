package plan

import (
	"cmp"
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

// targetOf returns the node that a way to make room, which may be nil, has for a VM, or "".
func (r *roomPlan) targetOf(vm *VM) string {
	if r == nil {
		return ""
	}
	return r.targets[vm.UID]
}

// Remember takes note of the latest plan of a run.
func (h *RoomHints) Remember(nodes []*Node) {
	h.planned = cmp.Or(nodes[0].room, h.planned)
	if len(roomMovesOf(nodes)) == 0 {
		return
	}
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
	claims := d.roomClaims()
	needy := cluster.Filter(claims, roomClaim.lacksRoom)
	if len(needy) == 0 {
		return d
	}
	if !p.snapshot.SupportsMigrationTarget() {
		needy[0].vm.node.Warn("--make-room does nothing here: KubeVirt %s cannot send a migration to a chosen node "+
			"(that takes 1.6)", p.snapshot.KubeVirtRelease())
		return d
	}
	if same := p.keepToPlannedRoom(d, needy); same != nil {
		return same
	}

	room := p.searchForRoom(d, claims)
	if room.Targets != nil {
		chosen := &roomPlan{moves: room.Moves, targets: map[types.UID]string{}}
		for i, claim := range claims {
			chosen.targets[claim.vm.UID] = room.Targets[i]
		}
		if better := p.decideWithRoom(d, chosen); better != nil {
			d = better
		}
	}
	p.explainRoom(d, room.CutShort)
	return d
}

// roomClaim is a VM that has yet to take its room on another node, or that lacks it.
type roomClaim struct {
	vm      *VM
	request fit.RoomRequest
}

func (c roomClaim) lacksRoom() bool { return c.request.Node == "" }

// roomClaims returns those of a drain's VMs. It leaves out a VM that no amount of room would help.
func (d *drain) roomClaims() []roomClaim {
	lacksOnlyRoom := func(r *fit.Request) bool { return r != nil && d.beforeVMs.LacksOnlyRoom(*r) }
	var claims []roomClaim
	for _, vm := range VMsInOrder(d.nodes) {
		claim := roomClaim{vm: vm}
		switch {
		case lacksOnlyRoom(vm.refusedMigration): // That comes first, since it spares the VM all downtime.
			claim.request.Request = *vm.refusedMigration
		case lacksOnlyRoom(vm.refusedRestart):
			claim.request.Request = *vm.refusedRestart
		case vm.granted != nil:
			claim.request = fit.RoomRequest{Request: *vm.granted, Node: vm.Target}
		default:
			continue
		}
		claims = append(claims, claim)
	}
	return claims
}

// keepToPlannedRoom decides on a drain with what is left of the run's last way to make room. It returns nil if there is
// none, if that knew nothing of one of the needy VMs, or if it no longer works.
func (p *Planner) keepToPlannedRoom(d *drain, needy []roomClaim) *drain {
	planned := p.hints.Room.planned
	if planned == nil {
		return nil
	}
	for _, claim := range needy {
		if _, known := planned.targets[claim.vm.UID]; !known {
			return nil
		}
	}
	hasFailed := func(move fit.RoomMove) bool { return p.hints.Room.Failed.Has(cluster.ControllerUID(move.Launcher)) }
	rest := &roomPlan{moves: slices.DeleteFunc(slices.Clone(planned.moves), hasFailed), targets: planned.targets}
	return p.decideWithRoom(d, rest)
}

// searchForRoom looks for moves of VMs that have not failed to move. Only if those leave a VM without room, it tries
// the others too.
func (p *Planner) searchForRoom(d *drain, claims []roomClaim) fit.Room {
	requests := make([]fit.RoomRequest, len(claims))
	for i, claim := range claims {
		requests[i] = claim.request
	}
	effort := fit.ThoroughSearch
	if p.hints.onlyOffersRoom {
		effort = fit.BriefSearch
	}
	search := func(spared sets.Set[types.UID]) fit.Room {
		movable := func(launcher *corev1.Pod) (fit.Request, bool) {
			vm := p.movableVM(d.nodes, launcher)
			if vm == nil || spared.Has(vm.UID) {
				return fit.Request{}, false
			}
			return p.roomMoveRequest(vm), true
		}
		room := d.beforeVMs.MakeRoom(requests, movable, effort)
		if p.hints.onlyOffersRoom && room.CutShort && !room.HelpsAll() {
			return fit.Room{CutShort: true} // The real search might help other VMs than this one did.
		}
		return room
	}
	hints := p.hints.Room
	room := search(hints.Failed)
	if room.HelpsAll() || hints.GivenUp.IsSuperset(hints.Failed) {
		return room
	}
	return search(hints.GivenUp)
}

// decideWithRoom decides on a drain again, after some moves. It returns nil unless each VM for which they are meant
// then has a node, and none that was to migrate goes down.
func (p *Planner) decideWithRoom(first *drain, room *roomPlan) *drain {
	hints := p.hints
	hints.chosenRoom = room
	d := p.WithHints(hints).decideByRank(nodeNames(first.nodes))
	migrating := sets.New[types.UID]()
	for _, vm := range VMsInOrder(first.nodes) {
		if vm.Migrates() && vm.Target != "" {
			migrating.Insert(vm.UID)
		}
	}
	for _, vm := range VMsInOrder(d.nodes) {
		wasRefused := vm.refusedMigration != nil || vm.refusedRestart != nil
		leftOut := room.targetOf(vm) != "" && wasRefused && vm.Target == ""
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
	for _, claim := range cluster.Filter(d.roomClaims(), roomClaim.lacksRoom) {
		vm := claim.vm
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
