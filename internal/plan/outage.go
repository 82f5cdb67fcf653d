package plan

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/estimate"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// RollHints tell the plan of one node about the rest of its roll.
type RollHints struct {
	// Earlier and Later are the other nodes that are out, by whether they were taken before this one.
	Earlier, Later []OutNode
	// Failed are out, and are not expected back.
	Failed []string
	// Rolled are the nodes that will be back by then, whatever their pods look like now.
	Rolled []string
	// Prefer has groups of nodes for VMs and pods to go to, the most welcome first.
	Prefer [][]string
	// Down are the VMs that the other nodes' drains shut down, as "namespace/name".
	Down sets.Set[string]
	// LaterRestarts are the VMs that are still to be restarted on the other nodes.
	LaterRestarts []report.VM
	// TrialPassed is set once a VM that the run has restarted has come back, on whichever node.
	TrialPassed bool
}

// OutNode is another node that the roll has taken out, and that has yet to settle.
type OutNode struct {
	Node string
	// Elapsed is the time since Work was planned, and Remaining the time until the node is back.
	Elapsed, Remaining estimate.Range
	// Work is zero once the node has been drained.
	Work
}

// Work is what a node's plan asks of the rest of the cluster. It is small, and never changed.
type Work struct {
	arrivals []arrival
	// spared are the node's pods that carry on elsewhere.
	spared   sets.Set[types.UID]
	Restarts []report.VM
	// GoingDown has "namespace/name" for each VM that is, or is to be, shut down.
	GoingDown []string
	Timing    Timing
	Waits     bool
}

// arrival is a pod that is to take another's place on a target node.
type arrival struct {
	leaves, successor *corev1.Pod
	target            string
	// vm is empty for an ordinary pod.
	vm string
}

// Work returns what the plan asks of the rest of the cluster.
func (n *Node) Work() Work {
	w := Work{
		spared:    sets.New[types.UID](),
		GoingDown: n.GoingDown().UnsortedList(),
		Timing:    n.Timing,
		Waits:     n.Awaits != "",
	}
	for _, vm := range n.VMs {
		if vm.ShutsDown() && vm.Action == report.VMRestart {
			w.Restarts = append(w.Restarts, vm.VM)
		}
		if vm.Launcher == nil || vm.Action == report.VMStop {
			continue
		}
		w.spared.Insert(vm.Launcher.UID)
		if vm.Target != "" && vm.Successor.Pod != nil {
			w.arrivals = append(w.arrivals, arrival{
				leaves:    vm.Launcher,
				successor: vm.Successor.Pod,
				target:    vm.Target,
				vm:        vm.Name,
			})
		}
	}
	for _, pod := range n.Pods {
		if pod.Replaced {
			w.spared.Insert(pod.Object.UID)
		}
		if pod.Successor.Node != "" {
			w.arrivals = append(w.arrivals, arrival{
				leaves:    pod.Object,
				successor: pod.replacement,
				target:    pod.Successor.Node,
			})
		}
	}
	return w
}

func nodesOf(outages []OutNode) []string {
	names := make([]string, len(outages))
	for i, o := range outages {
		names[i] = o.Node
	}
	return names
}

func (o OutNode) movesLeft() (moves []estimate.Move) {
	for _, move := range o.Timing.Moves {
		if left := move.end.Minus(o.Elapsed); left.Seconds() > 0 {
			move.Takes = move.Takes.Capped(left)
			moves = append(moves, move.Move)
		}
	}
	return moves
}

// VMMovingTo names a VM that has yet to go from this node to another, or returns "".
func (o OutNode) VMMovingTo(target string) string {
	i := slices.IndexFunc(o.arrivals, func(a arrival) bool { return a.vm != "" && a.target == target })
	if i < 0 || o.Timing.VMsGone.Minus(o.Elapsed).Seconds() == 0 {
		return ""
	}
	return o.arrivals[i].leaves.Namespace + "/" + o.arrivals[i].vm
}

// reserveForOutages takes from the forecast the room that the roll's other drains count on, and have yet to use.
func (d *drain) reserveForOutages() {
	for _, o := range slices.Concat(d.hints.Earlier, d.hints.Later) {
		for _, a := range o.arrivals {
			pod := d.snapshot.Pods.Get(a.leaves.Namespace, a.leaves.Name)
			if pod != nil && pod.UID == a.leaves.UID && pod.Spec.NodeName == o.Node && !d.hasSuccessor(pod) {
				d.forecast.Remove(pod)
				d.forecast.Assume(a.successor, a.target)
			}
		}
	}
}

// hasSuccessor reports whether the forecast already counts what takes a pod's place.
func (d *drain) hasSuccessor(pod *corev1.Pod) bool {
	vmi := d.snapshot.VMIOf(pod)
	if vmi == nil || cluster.Terminating(pod) {
		return cluster.Terminating(pod)
	}
	if migration := d.snapshot.ActiveMigration(vmi); migration != nil {
		if target := d.snapshot.TargetPod(vmi, migration); target != nil && target.Spec.NodeName != "" {
			return true
		}
	}
	return vmi.Status.NodeName != pod.Spec.NodeName || slices.Contains(d.restarting, d.snapshot.VMOf(vmi))
}

// lostEarlier returns the pods that go down with the nodes that were taken earlier. Their turn is before any of ours.
func (d *drain) lostEarlier() map[types.UID]int {
	lost := map[types.UID]int{}
	for _, o := range d.hints.Earlier {
		for _, pod := range d.snapshot.PodsOn(o.Node) {
			if !o.spared.Has(pod.UID) {
				lost[pod.UID] = -1
			}
		}
	}
	return lost
}

// OtherNodes names the roll's other nodes that are out.
func (h RollHints) OtherNodes() []string { return slices.Concat(nodesOf(h.Earlier), nodesOf(h.Later)) }
