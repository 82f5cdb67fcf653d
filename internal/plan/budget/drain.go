package budget

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// Drain is what the emptying of one node asks of the budgets.
type Drain struct {
	Node string
	// Named are the budgets that the user lets be opened. With OnlyNamed, no other may be.
	Named     []types.NamespacedName
	OnlyNamed bool
	// Surge lets a replacement start first, where otherwise a budget would be opened.
	Surge bool
	// Since is when the node's maintenance began, or zero if it has not.
	Since      time.Time
	Departures []Departure
	// Out are all the nodes that the run takes out together, this one included.
	Out []string
	// StillOut are the nodes that a roll took out before this one, and has not restored yet.
	StillOut []string
	// RestoredFirst are the nodes that a roll will have restored before it drains this one.
	RestoredFirst []string
	// Lost has the pods that leave the drain's other nodes and are not replaced, with their places in its order.
	Lost map[types.UID]int
	// Surviving has, for each node of StillOut, its pods that carry on elsewhere. The others are lost too.
	Surviving map[string]sets.Set[types.UID]
	// Respected are the budgets that the run has promised not to open.
	Respected sets.Set[types.NamespacedName]
	// Restarting are the VMs, of any node, that are between their old pod and their new one.
	Restarting []*cluster.VM
	// Fits reports whether a pod that has no node yet could get one.
	Fits func(*corev1.Pod) bool
	// WhyNoRoomToSurge says why a pod's replacement could not start while the pod runs, or returns "".
	WhyNoRoomToSurge func(*corev1.Pod) string
}

// isNamed reports whether the user has named a budget with --relax-pdb.
func (d *Drain) isNamed(pdb *PDB) bool { return slices.Contains(d.Named, namespacedName(pdb)) }

// lostAt reports whether a pod leaves another node of the run and is not replaced, and its place in the drain's order.
// That is -1, or before any pod of this drain, if it goes down with a node that a roll took out earlier.
func (d *Drain) lostAt(pod *corev1.Pod) (order int, lost bool) {
	if order, lost := d.Lost[pod.UID]; lost {
		return order, true
	}
	surviving, nodeIsOut := d.Surviving[pod.Spec.NodeName]
	return -1, nodeIsOut && !surviving.Has(pod.UID)
}

// losesBefore reports whether a pod leaves another node of the run, with no replacement, before a departure.
func (d *Drain) losesBefore(pod *corev1.Pod, departure Departure) bool {
	order, lost := d.lostAt(pod)
	return lost && order < departure.Order
}

func namespacedName(pdb *PDB) types.NamespacedName {
	return types.NamespacedName{Namespace: pdb.Namespace, Name: pdb.Name}
}

// Departure is a pod to be evicted, or the launcher of a VM to be shut down.
type Departure struct {
	Pod *corev1.Pod
	// Replaced is set if a replacement will be created, and has a node to run on.
	Replaced bool
	// Order is its place in the drain's order. A pod goes only when those with a lower number have gone.
	Order int
}

// compareDepartures sorts by the drain's order, and within one step of it puts the pods with no replacement last.
func compareDepartures(a, b Departure) int {
	return cmp.Or(cmp.Compare(a.Order, b.Order), cmp.Compare(a.cost(), b.cost()))
}

// evictionCost says how much a pod's eviction takes from its budget. The cheapest are evicted first.
type evictionCost int

const (
	// costSurged is for a pod whose replacement has been started already.
	costSurged evictionCost = iota
	// costUnready is for a pod that the budget does not count.
	costUnready
	// costTemporary uses up a disruption until the replacement is Ready.
	costTemporary
	// costPermanent uses one up for good.
	costPermanent
)

// cost returns what it costs to evict the pod if it is Ready.
func (d Departure) cost() evictionCost {
	if d.Replaced {
		return costTemporary
	}
	return costPermanent
}
