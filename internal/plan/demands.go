package plan

import (
	"cmp"
	"fmt"
	"slices"
	"sync"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/fit"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/launcher"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/lifecycle"
	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// Demands are what the VMs of a roll's nodes will ask of the rest of the cluster. They never change, so that plans may
// share them, and each VM is worked out once and not for every plan.
type Demands struct {
	layout fit.Layout
	byNode map[string]*nodeDemands
	// zoneKey is the first MustLeave that any of them has had.
	zoneKey string
}

// nodeDemands are those of one node's VMs.
type nodeDemands struct {
	// vmis are those that were on the node when this was made. demands has those of them that will move.
	vmis    []*cluster.VMI
	demands map[*cluster.VMI]fit.Demand
	total   *fit.NodeDemand
	// zoneKey is the first MustLeave of the demands.
	zoneKey string
}

// Demands returns those of a roll's pending nodes and of those that are out. It reuses what still holds of the earlier
// ones, which may be nil.
func (p *Planner) Demands(earlier *Demands, pending, out []string) *Demands {
	next := &Demands{layout: p.model.Layout(), byNode: make(map[string]*nodeDemands, len(pending)+len(out))}
	if earlier == nil || !earlier.layout.Equal(next.layout) {
		earlier = &Demands{}
	}
	next.zoneKey = earlier.zoneKey
	names := slices.Concat(pending, out)
	allBack := sync.OnceValue(func() *fit.Forecast {
		forecast := p.model.Forecast(fit.Scenario{Restored: names})
		for _, pod := range p.exiting {
			forecast.Remove(pod)
		}
		return forecast
	})
	for i, name := range names {
		known := earlier.byNode[name]
		// The room that a node will have is best told from before its drain.
		isOut := i >= len(pending)
		stillHolds := known != nil && (isOut || slices.Equal(known.vmis, p.snapshot.VMIsOn(name)))
		if stillHolds {
			next.byNode[name] = known
		} else if p.snapshot.Node(name) != nil {
			next.byNode[name] = p.newNodeDemands(allBack(), name, known)
			next.zoneKey = cmp.Or(next.zoneKey, next.byNode[name].zoneKey)
		}
	}
	return next
}

// newNodeDemands works out the demand of each of a node's VMs, unless it is in earlier, which may be nil.
func (p *Planner) newNodeDemands(allBack *fit.Forecast, name string, earlier *nodeDemands) *nodeDemands {
	if earlier == nil {
		earlier = &nodeDemands{}
	}
	node := &nodeDemands{vmis: p.snapshot.VMIsOn(name), demands: map[*cluster.VMI]fit.Demand{}}
	var demands []fit.Demand
	for _, vmi := range node.vmis {
		demand, known := earlier.demands[vmi]
		if !known {
			request, moves := p.laterRequest(vmi)
			if !moves {
				continue
			}
			demand = allBack.DemandOf(p.snapshot.Launcher(vmi), request)
		}
		node.demands[vmi] = demand
		node.zoneKey = cmp.Or(node.zoneKey, demand.MustLeave)
		demands = append(demands, demand)
	}
	node.total = allBack.NodeDemandOf(name, demands)
	return node
}

// laterRequest returns the request for the pod that a VMI will need on another node when its own is drained. moves is
// false if it will neither migrate nor be restarted.
func (p *Planner) laterRequest(vmi *cluster.VMI) (request fit.Request, moves bool) {
	s := p.snapshot
	if vmi.IsFinal() || s.Launcher(vmi) == nil {
		return fit.Request{}, false
	}
	vm := newVM(s, &Node{Name: vmi.Status.NodeName}, vmi.Namespace, vmi.Name, vmi)
	p.readStrategy(vm)
	if !vm.undecided() {
		return fit.Request{}, false
	}
	if vm.consent.migrate && vmi.IsMigratable() {
		target := p.rememberTargetPod(vmi)
		return fit.Request{Prediction: target, TargetSelector: p.options.TargetSelector}, true
	}
	canRestart := !vm.NeverStartable() && lifecycle.HostDisk(vm.Owner, vmi) == ""
	if !vm.consent.restart || !canRestart {
		return fit.Request{}, false
	}
	successor := launcher.ColdStart(s, vm.Owner, vmi)
	successor.IsMigrationTarget = true // That keeps it off its own node, which is not cordoned yet.
	return fit.Request{Prediction: successor}, true
}

// ZoneKey returns the label of the zones, racks or the like that some VMs have to leave along with their node. It is
// empty if every VM may stay in its own.
func (d *Demands) ZoneKey() string { return d.zoneKey }

// of returns those of some nodes, leaving out any node that it does not know.
func (d *Demands) of(names []string) []*fit.NodeDemand {
	demands := make([]*fit.NodeDemand, 0, len(names))
	for _, name := range names {
		if node := d.byNode[name]; node != nil {
			demands = append(demands, node.total)
		}
	}
	return demands
}

// WhyNoRoomYet says why the VMs of a roll's pending node cannot all fit until the nodes that are out are back. It
// costs far less than a plan, and returns "" if it takes one to tell.
func (p *Planner) WhyNoRoomYet(name string) string {
	node := p.hints.Demands.byNode[name]
	// The target pod of a migration that has begun may hold its room already.
	isMigrating := func(vmi *cluster.VMI) bool { return p.snapshot.ActiveMigration(vmi) != nil }
	if node == nil || slices.ContainsFunc(node.vmis, isMigrating) {
		return ""
	}
	shortage, found := p.forecastBesideOutNodes(fit.Scenario{}).ShortageUntilBack(node.total, p.hints.OtherNodes())
	if !found {
		return ""
	}
	return fmt.Sprintf("its VMs need %s of memory, and the nodes that could take them have %s free",
		text.Size(shortage.Needed), text.Size(shortage.Free))
}

// StopsVMForLackOfRoom reports whether a node's plan stops a VM that could move if the other nodes had more room.
func (d *Demands) StopsVMForLackOfRoom(n *Node) bool {
	node := d.byNode[n.Name]
	return node != nil && slices.ContainsFunc(n.VMs, func(vm *VM) bool {
		foundNoNode := vm.Action == report.VMStop && len(vm.Rejected) > 0
		return foundNoNode && node.demands[vm.VMI].Choices > 0
	})
}
