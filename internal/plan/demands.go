package plan

import (
	"slices"
	"sync"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/fit"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/launcher"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/lifecycle"
)

// Outlook is what the VMs of a roll's nodes will ask of the rest of the cluster. It never changes, so that plans may
// share it, and each VM is worked out once and not for every plan.
type Outlook struct {
	layout fit.Layout
	byNode map[string]*nodeOutlook
}

// nodeOutlook is one node's part of an Outlook.
type nodeOutlook struct {
	// vmis are those that were on the node when this was made. demands has those of them that will move.
	vmis    []*cluster.VMI
	demands map[*cluster.VMI]fit.Demand
	total   *fit.NodeDemand
}

// Outlook returns that of a roll's pending nodes and of those that are out. It takes what still holds from an earlier
// one, which may be nil.
func (p *Planner) Outlook(earlier *Outlook, pending, out []string) *Outlook {
	next := &Outlook{layout: p.model.Layout(), byNode: make(map[string]*nodeOutlook, len(pending)+len(out))}
	if earlier == nil || !earlier.layout.Equal(next.layout) {
		earlier = &Outlook{}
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
			next.byNode[name] = p.newNodeOutlook(allBack(), name, known)
		}
	}
	return next
}

// newNodeOutlook works out the demand of each of a node's VMs, unless an earlier outlook, which may be nil, has it.
func (p *Planner) newNodeOutlook(allBack *fit.Forecast, name string, earlier *nodeOutlook) *nodeOutlook {
	if earlier == nil {
		earlier = &nodeOutlook{}
	}
	o := &nodeOutlook{vmis: p.snapshot.VMIsOn(name), demands: map[*cluster.VMI]fit.Demand{}}
	var demands []fit.Demand
	for _, vmi := range o.vmis {
		demand, known := earlier.demands[vmi]
		if !known {
			request, moves := p.laterRequest(vmi)
			if !moves {
				continue
			}
			demand = allBack.DemandOf(p.snapshot.Launcher(vmi), request)
		}
		o.demands[vmi] = demand
		demands = append(demands, demand)
	}
	o.total = allBack.NodeDemandOf(name, demands)
	return o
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

// demandsOf returns those of some nodes. It leaves out any that the outlook lacks.
func (o *Outlook) demandsOf(names []string) []*fit.NodeDemand {
	demands := make([]*fit.NodeDemand, 0, len(names))
	for _, name := range names {
		if node := o.byNode[name]; node != nil {
			demands = append(demands, node.total)
		}
	}
	return demands
}
