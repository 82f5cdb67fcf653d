package plan

import (
	"slices"
	"sync"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/fit"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/launcher"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/lifecycle"
)

// Demands are what the VMs of a roll's nodes will ask of the rest of the cluster. They never change, so that plans may
// share them, and each VM is worked out once and not for every plan.
type Demands struct {
	layout fit.Layout
	byNode map[string]*nodeDemands
}

// nodeDemands are those of one node's VMs.
type nodeDemands struct {
	// vmis are those that were on the node when this was made. demands has those of them that will move.
	vmis    []*cluster.VMI
	demands map[*cluster.VMI]fit.Demand
	total   *fit.NodeDemand
}

// Demands returns those of a roll's pending nodes and of those that are out. It reuses what still holds of the earlier
// ones, which may be nil.
func (p *Planner) Demands(earlier *Demands, pending, out []string) *Demands {
	next := &Demands{layout: p.model.Layout(), byNode: make(map[string]*nodeDemands, len(pending)+len(out))}
	if earlier == nil || !earlier.layout.Equal(next.layout) {
		earlier = &Demands{}
	}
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
