package simulation

import (
	"slices"
)

// moveAhead gives the slots that the drains have left to the VMs of the nodes that are next in line. Each VM gets one
// attempt on each node.
func (r *run) moveAhead() {
	clusterIsBusy := count(r.vms, func(v *vm) bool { return v.target != nil }) >= r.perCluster
	if clusterIsBusy || len(r.roll.Finished()) == 0 {
		return // This only spares a plan.
	}
	for _, next := range r.roll.PlanAhead(r.snapshot()) {
		for _, planned := range next.VMs {
			v := r.vm(planned.Name)
			if v.target != nil || r.triedAhead[v] == v.node || !r.hasSlot(v.node) {
				continue
			}
			target := r.node(planned.Target)
			r.oracle.movingAhead(v, target)
			canBegin := r.oracle.migrating(v, target, r.drainingNodes())
			if !canBegin {
				continue
			}
			r.incidents.Insert(movedAhead)
			r.triedAhead[v] = v.node
			r.seen = nil
			r.migrate(v, target, func() { r.incidents.Insert(failedMigration) })
		}
	}
}

func (o *oracle) movingAhead(v *vm, target *node) {
	switch {
	case !slices.ContainsFunc(o.nodes, func(n *node) bool { return n.stage == finished }):
		o.fault("%s moves ahead before any node has finished", v.name)
	case slices.Contains(o.names, target.name) && target.stage != finished:
		o.fault("%s moves ahead to %s, which has not finished", v.name, target.name)
	case v.action != migrates:
		o.fault("%s moves ahead, and is not one to migrate", v.name)
	case o.rules.Window != nil && o.now >= *o.rules.Window:
		o.fault("%s moves ahead after the window", v.name)
	}
}
