package simulation

import (
	"fmt"
	"slices"
	"time"

	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// oracle judges a roll by what happens in the world.
type oracle struct {
	scenario
	shutDowns map[*vm]bool
	// upset are the nodes that were out when a VM restarted. A restart cannot be steered, so it may take room
	// that was kept for another VM, which then stays where it runs until a node is back. That is no choice of
	// the roll's.
	upset  map[*node]bool
	faults []string
}

func newOracle(s scenario) *oracle {
	return &oracle{scenario: s, shutDowns: map[*vm]bool{}, upset: map[*node]bool{}}
}

func (o *oracle) fault(format string, args ...any) {
	o.faults = append(o.faults, fmt.Sprintf("at %s, ", o.now.Round(time.Second))+fmt.Sprintf(format, args...))
}

// check has what must hold at every moment.
func (o *oracle) check() {
	if out := count(o.nodes, func(n *node) bool { return n.out }); out > o.rules.Width {
		o.fault("%d nodes are out, and %d may be", out, o.rules.Width)
	}
	member := func(n *node) bool { return n.server }
	if slices.ContainsFunc(o.nodes, func(n *node) bool { return n.etcd }) {
		member = func(n *node) bool { return n.etcd }
	}
	// A node that has been taken may go down at any time.
	members := count(o.nodes, member)
	up := count(o.nodes, func(n *node) bool { return member(n) && !n.out && !n.failed })
	if members > 0 && 2*up <= members {
		o.fault("only %d of the quorum's %d members are in service", up, members)
	}
	for _, n := range o.nodes {
		if o.free(n) < 0 {
			o.fault("%s is overcommitted", n.name)
		}
	}
	for _, a := range o.apps {
		if down := count(a.pods, func(p *pod) bool { return !p.ready }); a.ceph && down > 1 {
			o.fault("the OSDs of %d hosts are down", down)
		}
	}
	for _, v := range o.vms {
		if v.off && v.action != stops {
			o.fault("%s was shut down, and has nowhere to start", v.name)
		}
	}
}

// checkDownTogether judges a VM that has just gone down against those that are down for other nodes. A roll of
// width 1 would not wait for the order of a VM whose node has failed either.
func (o *oracle) checkDownTogether(v *vm) {
	for _, other := range o.vms {
		if !other.isDown() || other.downFor == v.downFor {
			continue
		}
		if other == v.partner {
			o.fault("%s and its partner %s are both down", v.name, other.name)
		}
		if other.order != v.order && !other.downFor.failed {
			o.fault("%s and %s have different orders, and are down for different nodes", v.name, other.name)
		}
	}
}

// checkLaterVMs faults a migration that takes the last room of a VM that needs the pool and whose node is still to
// come, if the VMs that have to move now could have left it that room. It reports whether any target would have.
func (o *oracle) checkLaterVMs(v *vm, target *node, draining []*node) (atRisk bool) {
	i := slices.IndexFunc(o.vms, func(later *vm) bool { return later.needsPool && later.node.toCome })
	if i < 0 || o.vms[i].target != nil || o.isUpset(draining) {
		return false
	}
	later := o.vms[i]
	// A node of the pool that is out will come back with room.
	if slices.ContainsFunc(o.nodes, func(n *node) bool { return n.inPool && n.out }) {
		return false
	}
	// Each drain keeps to the targets that the others have planned, so only its own VMs can give way.
	if len(draining) > 1 || !o.haveRoom(draining, later) {
		return false
	}
	for _, n := range o.nodes {
		if !o.canTake(n, v, draining) {
			continue
		}
		v.target = n
		takesRoom := !o.haveRoom(nil, later)
		v.target = nil
		atRisk = atRisk || takesRoom
		if takesRoom && n == target {
			o.fault("%s goes to %s, and takes the last room of %s", v.name, target.name, later.name)
		}
	}
	return atRisk
}

func (o *oracle) isUpset(nodes []*node) bool {
	return slices.ContainsFunc(nodes, func(n *node) bool { return o.upset[n] })
}

func (o *oracle) taking(n *node, others []*node) {
	if o.rules.Window != nil && o.now >= *o.rules.Window {
		o.fault("%s is taken after the window", n.name)
	}
	if n.failed || n.stage > draining {
		o.fault("%s is taken again", n.name)
	}
	// A node whose drain was killed has been taken before, and is only picked up.
	if n.out {
		return
	}
	for _, v := range o.vms {
		if v.target == n {
			o.fault("%s is taken while %s is on its way there", n.name, v.name)
		}
	}
	if !o.haveRoom(append(others, n)) && o.haveRoom(others) {
		o.fault("%s is taken, and there is no room for all the VMs that have to move", n.name)
	}
}

// migrating reports whether a migration can begin. The target is nil if the scheduler has found none.
func (o *oracle) migrating(v *vm, target *node, draining []*node) bool {
	switch {
	case target == nil:
		o.fault("%s is to migrate, and no node has room", v.name)
		return false
	case !v.mayRunOn(target):
		o.fault("%s is sent to %s, which does not suit it", v.name, target.name)
		return false
	case target.out || target.failed:
		o.fault("%s is sent to %s, which is out", v.name, target.name)
		return false
	}
	before := o.haveRoom(draining) && !o.isUpset(draining)
	v.target = target
	if before && !o.haveRoom(draining) {
		o.fault("%s goes to %s, which leaves another VM no room", v.name, target.name)
	}
	v.target = nil
	return true
}

func (o *oracle) shutDown(v *vm) {
	for _, n := range o.nodes {
		o.upset[n] = o.upset[n] || n.out && v.action == restarts
	}
	if v.action != restarts && v.action != stops {
		o.fault("%s is shut down without consent", v.name)
	}
	o.checkDownTogether(v)
	o.shutDowns[v] = true
	if o.options.MaxShutdowns != nil && len(o.shutDowns) > *o.options.MaxShutdowns {
		o.fault("%d VMs have been shut down, and %d may be", len(o.shutDowns), *o.options.MaxShutdowns)
	}
}

func (o *oracle) maintaining(n *node) {
	for _, v := range o.vms {
		if v.node == n && !v.off || v.target == n {
			o.fault("the command runs on %s, which has %s", n.name, v.name)
		}
	}
}

// stalled allows a drain to get stuck only on what a failed node has taken away.
func (o *oracle) stalled(n *node) {
	if !slices.ContainsFunc(o.nodes, func(n *node) bool { return n.failed }) {
		o.fault("the drain of %s is stuck, although no node has failed", n.name)
	}
}

// forecast wants each node that is not done with in the schedule, once.
func (o *oracle) forecast(r *report.Report) {
	var got, want []string
	for _, n := range r.Nodes {
		got = append(got, n.Name)
	}
	for _, name := range o.names {
		if n := o.node(name); n.stage != finished && !n.failed {
			want = append(want, name)
		}
	}
	slices.Sort(got)
	if !slices.Equal(got, want) || r.Schedule.Peak > o.rules.Width {
		o.fault("the forecast has %v with %d out at once, and %v are left", got, r.Schedule.Peak, want)
	}
}

func (o *oracle) ended() {
	for _, v := range o.vms {
		if v.off && !v.node.failed {
			o.fault("%s is left off", v.name)
		}
	}
}

// haveRoom reports whether all the VMs that have yet to leave some nodes fit on those that stay in service, together
// with any later ones.
func (o *oracle) haveRoom(draining []*node, later ...*vm) bool {
	vms := slices.Clone(later)
	for _, v := range o.vms {
		if slices.Contains(draining, v.node) && v.target == nil && v.action != stops {
			vms = append(vms, v)
		}
	}
	return o.allFit(vms, draining)
}

// allFit tries every node for the VMs that not every node suits, and leaves the others to packs.
func (o *oracle) allFit(vms []*vm, draining []*node) bool {
	i := slices.IndexFunc(vms, func(v *vm) bool { return v.needsPool || v.partner != nil })
	if i < 0 {
		return o.sizesFit(vms, draining)
	}
	v := vms[i]
	rest := slices.Concat(vms[:i], vms[i+1:])
	for _, n := range o.nodes {
		if !o.canTake(n, v, draining) {
			continue
		}
		v.target = n
		fit := o.allFit(rest, draining)
		v.target = nil
		if fit {
			return true
		}
	}
	return false
}

// canTake reports whether a VM could move to a node now.
func (o *oracle) canTake(n *node, v *vm, draining []*node) bool {
	if n == v.node || !staysInService(n, draining) {
		return false
	}
	return v.mayRunOn(n) && o.free(n) >= v.memory
}

func staysInService(n *node, draining []*node) bool {
	return !n.out && !n.failed && !slices.Contains(draining, n)
}

// sizesFit is allFit for VMs that any node suits.
func (o *oracle) sizesFit(vms []*vm, draining []*node) bool {
	var sizes, rooms []mebibytes
	for _, v := range vms {
		sizes = append(sizes, v.memory)
	}
	for _, n := range o.nodes {
		if staysInService(n, draining) {
			rooms = append(rooms, o.free(n))
		}
	}
	slices.Sort(sizes)
	return packs(sizes, rooms, map[string]bool{})
}

// packs tries every packing, the last size first. hopeless has the states that have been tried.
func packs(sizes, rooms []mebibytes, hopeless map[string]bool) bool {
	if len(sizes) == 0 {
		return true
	}
	last := len(sizes) - 1
	for i, room := range rooms {
		if room < sizes[last] {
			continue
		}
		left := slices.Clone(rooms)
		left[i] -= sizes[last]
		slices.Sort(left)
		state := fmt.Sprint(last, left)
		if !hopeless[state] && packs(sizes[:last], left, hopeless) {
			return true
		}
		hopeless[state] = true
	}
	return false
}
