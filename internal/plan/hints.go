package plan

import (
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// Hints are what a run knows beyond the snapshot.
type Hints struct {
	// Begun is set for every plan of a run but the first.
	Begun bool
	// Migrating are the VMIs that this run set out to migrate. Whatever becomes of
	// that, they are never shut down instead.
	Migrating sets.Set[types.UID]
	// Avoid lists, for a VMI, the nodes that it has failed to reach.
	Avoid map[types.UID][]string
	// RecreatedPods are the pods that came back to the node in place of evicted ones.
	RecreatedPods sets.Set[types.UID]
	// Respected are the budgets that the run's first plan said it would not open.
	Respected sets.Set[types.NamespacedName]
	// InterruptedWebhooks are the Services of the fail-closed webhooks whose last pod the run evicts.
	InterruptedWebhooks sets.Set[types.NamespacedName]
	// StrayRecords are the VMIs whose VMs had an undo record that no node vouched for when the run began. Once the run
	// has listed such a VM in its node's record, that record would otherwise pass for ours, and block the VM's
	// shutdown.
	StrayRecords sets.Set[types.UID]
	Room         RoomHints
	RollHints

	// update is nil unless an updater is draining the node too.
	update *UpdateHints
	// onlyOffersRoom is set for the plan behind an offer of --make-room, which any moves that work will do for.
	onlyOffersRoom bool
	// chosenRoom has the moves that make room. Only the planner sets it, for a second plan of the same nodes.
	chosenRoom *roomPlan
}

// KeepBudgetsClosed adds to Respected the budgets that the plans of some nodes leave alone on every one of
// them, so that no later plan of the run opens those.
func (h *Hints) KeepBudgetsClosed(nodes []*Node) {
	respected := sets.New[types.NamespacedName]()
	others := sets.New[types.NamespacedName]()
	for _, n := range nodes {
		for _, v := range n.Budgets {
			key := types.NamespacedName{Namespace: v.Namespace, Name: v.Name}
			if v.Action == report.BudgetRespect || v.Action == report.BudgetSurge {
				respected.Insert(key)
			} else {
				others.Insert(key)
			}
		}
	}
	maps.Copy(h.Respected, respected.Difference(others))
}

// RollHints tell the plan of one node about the rest of its roll.
type RollHints struct {
	// OutEarlier and OutLater are the other nodes that are out, by whether their drains began before this one's.
	OutEarlier, OutLater []OutNode
	// Pending are the nodes that are still to be taken. Demands say what their VMs will need, and may be nil.
	Pending []string
	Demands *Demands
	// Failed are the nodes that are out, and are not expected back.
	Failed []string
	// RestoredFirst are the nodes that will be back by then, whatever their pods look like now.
	RestoredFirst []string
	// Prefer has groups of nodes for VMs and pods to go to, the best first.
	Prefer [][]string
	// Targets has, by VMI, the node that it should go to if it can, since a failover margin or a later node's VMs
	// count on that.
	Targets map[types.UID]string
	// HeadStart is set only in a forecast, whose snapshots do not show what has been moved ahead.
	HeadStart HeadStart
	// Down are the VMs that the other nodes' drains shut down, as "namespace/name".
	Down sets.Set[string]
	// LaterRestarts are the VMs that are still to be restarted on the other nodes.
	LaterRestarts []report.VM
	// RestartSucceeded is set once a VM that the run has restarted has come back, on whichever node.
	RestartSucceeded bool
	// NoOffersIfBlocked spares the trial plans behind the offers of flags, for a plan that is dropped if it is blocked.
	NoOffersIfBlocked bool
}

// OtherNodes names the roll's other nodes that are out.
func (h RollHints) OtherNodes() []string {
	return slices.Concat(outNodeNames(h.OutEarlier), outNodeNames(h.OutLater))
}
