package restore

import (
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/act/migration"
	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// After a roll, one node's VMs may fill the home of another's, and so may those that a drain has made room for.
// They are brought back together, so a VM that finds no room at first gets another try once the others have left.

// nodesBeingLeft returns the nodes from which a VM is on its way home.
func nodesBeingLeft(returns []migration.Request, waits map[string][]reconcile.Wait) sets.Set[string] {
	nodes := sets.New[string]()
	for _, request := range returns {
		i := run.IndexOfWait(waits[request.Node], request.VM())
		if i >= 0 && waits[request.Node][i].State != reconcile.Failed {
			nodes.Insert(request.From.Spec.NodeName)
		}
	}
	return nodes
}

// awaitRoom keeps a node's restore going if some of its VMs could not come back, and others are leaving their homes.
// Once those have left, it chooses the VMs again.
func (n *nodeRestore) awaitRoom(s *cluster.Snapshot, nodesBeingLeft sets.Set[string]) {
	beingLeft := nodesBeingLeft.HasAny(n.awaitedHomes.UnsortedList()...)
	if beingLeft {
		n.expectsRoom = true
	}
	if !n.expectsRoom || len(n.Waits) > 0 {
		return
	}
	if !beingLeft {
		n.expectsRoom = false
		arrived := cluster.Filter(n.found[kindReturn], func(c change) bool {
			return c.effect != "" && n.isReturning(c.Object)
		})
		n.found[kindReturn] = slices.Concat(arrived, n.findReturns(s))
		n.requestReturns(s)
	}
	wait := reconcile.WaitFor(n.Ref(), reconcile.Queued, report.ReasonQueued, "waiting for other VMs to leave")
	n.Waits = append(n.Waits, wait)
}
