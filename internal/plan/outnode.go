package plan

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/estimate"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/fit"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// OutNode is another node that the roll has taken out, and that has yet to settle.
type OutNode struct {
	Node string
	// Elapsed is the time since Work was planned, and Remaining the time until the node is back.
	Elapsed, Remaining estimate.Range
	// Emptied is set if the snapshot is a forecast's, in which its pods are on their targets already.
	Emptied bool
	// Work has only Shutdowns once the node has been drained.
	Work
}

// Work is what a node's plan asks of the rest of the cluster. Unlike the plan it is small, and it never changes.
type Work struct {
	// Restarts are the VMs that are still to be restarted.
	Restarts []report.VM
	// GoingDown has "namespace/name" for each VM that is, or is to be, shut down.
	GoingDown []string
	// Shutdowns are filled in by the roll, since they outlast any one plan.
	Shutdowns []Shutdown
	Timing    Timing
	// Waits is set if only its migrations may go ahead until the earlier nodes are back.
	Waits bool
	// Targets are for the hints of the node's next plan.
	Targets map[types.UID]string

	relocations []relocation
	// surviving are the node's pods that carry on elsewhere.
	surviving sets.Set[types.UID]
}

// relocation is a pod that leaves a node, and the pod that is to take its place on a target node.
type relocation struct {
	old, successor *corev1.Pod
	target         string
	// vm is the name of a launcher's VM, and empty for an ordinary pod.
	vm string
}

// Work returns what the plan asks of the rest of the cluster.
func (n *Node) Work() Work {
	w := Work{
		GoingDown: n.GoingDown().UnsortedList(),
		Timing:    n.Timing,
		Waits:     n.WaitsBecause != "",
		Targets:   TargetsToKeep(n),
		surviving: sets.New[types.UID](),
	}
	for _, vm := range slices.Concat(n.MakeRoom, n.VMs) {
		w.addVM(vm)
	}
	for _, pod := range n.Pods {
		w.addPod(pod)
	}
	return w
}

func (w *Work) addVM(vm *VM) {
	if vm.needsRestart() {
		w.Restarts = append(w.Restarts, vm.VM)
	}
	if vm.Launcher == nil || vm.Action == report.VMStop {
		return
	}
	w.surviving.Insert(vm.Launcher.UID)
	if vm.Target != "" && vm.Successor.Pod != nil {
		move := relocation{old: vm.Launcher, successor: vm.Successor.Pod, target: vm.Target, vm: vm.Name}
		w.relocations = append(w.relocations, move)
	}
}

func (w *Work) addPod(pod *Pod) {
	if pod.Replaced {
		w.surviving.Insert(pod.Object.UID)
	}
	if pod.Successor.Node != "" {
		move := relocation{old: pod.Object, successor: pod.replacement, target: pod.Successor.Node}
		w.relocations = append(w.relocations, move)
	}
}

func outNodeNames(nodes []OutNode) []string {
	names := make([]string, len(nodes))
	for i, o := range nodes {
		names[i] = o.Node
	}
	return names
}

// appendRemainingMigrations appends the migrations of some nodes that are forecast not to have ended, with the time
// that each still takes.
func appendRemainingMigrations(moves []estimate.Move, nodes []OutNode) []estimate.Move {
	most := 0
	for i := range nodes {
		most += len(nodes[i].Timing.Moves)
	}
	moves = slices.Grow(moves, most)
	for _, o := range nodes {
		for _, move := range o.Timing.Moves {
			left := move.end.Minus(o.Elapsed)
			if left.Seconds() > 0 {
				move.Takes = move.Takes.Capped(left)
				moves = append(moves, move.Move)
			}
		}
	}
	return moves
}

// VMMovingTo names a VM that has yet to go from this node to a target node, or returns "".
func (o OutNode) VMMovingTo(target string) string {
	if o.Timing.VMsGone.Minus(o.Elapsed).Seconds() == 0 {
		return ""
	}
	for _, move := range o.relocations {
		if move.vm != "" && move.target == target {
			return move.old.Namespace + "/" + move.vm
		}
	}
	return ""
}

// booking is a forecast in which the relocations of some nodes have been carried out.
type booking struct {
	forecast *fit.Forecast
	// firstRelocations identify the Work that it has, in order.
	firstRelocations []*relocation
}

// forecastBesideOutNodes is newForecast with the room taken that the roll's other drains will need. A wide roll plans
// many nodes on one snapshot, each beside all the earlier ones, so it adds to the last booking if it can.
func (p *Planner) forecastBesideOutNodes(scenario fit.Scenario) *fit.Forecast {
	others := slices.DeleteFunc(slices.Concat(p.hints.OutEarlier, p.hints.OutLater), func(o OutNode) bool {
		return o.Emptied || len(o.relocations) == 0
	})
	wanted := make([]*relocation, len(others))
	for i := range others {
		wanted[i] = &others[i].relocations[0]
	}
	if len(others) == 0 {
		return p.newForecast(scenario)
	}
	booked := p.booking.firstRelocations
	canExtend := len(booked) > 0 && slices.Equal(booked, wanted[:min(len(booked), len(wanted))])
	if !canExtend {
		p.booking.forecast = p.newForecast(fit.Scenario{})
		booked = nil
	}
	for _, o := range others[len(booked):] {
		p.reserveForOutNode(p.booking.forecast, o)
	}
	p.booking.firstRelocations = wanted
	return p.booking.forecast.ForkUnder(p.withUnavailableNodes(scenario))
}

// reserveForOutNode books in a forecast the room that another drain of the roll will need. It counts each pod that
// has yet to move as gone from its node, and its successor as running on its planned target.
func (p *Planner) reserveForOutNode(forecast *fit.Forecast, o OutNode) {
	for _, move := range o.relocations {
		pod := p.snapshot.PodOn(move.old.Spec.NodeName, move.old.Namespace, move.old.Name)
		stillThere := pod != nil && pod.UID == move.old.UID
		if stillThere && !p.successorIsCounted(pod) {
			forecast.Remove(pod)
			forecast.Assume(move.successor, move.target)
		}
	}
}

// successorIsCounted reports whether the pod that takes another's place exists already, or has room reserved as
// a restart.
func (p *Planner) successorIsCounted(pod *corev1.Pod) bool {
	if cluster.Terminating(pod) {
		return true
	}
	vmi := p.snapshot.VMIOf(pod)
	if vmi == nil {
		return false
	}
	if target := targetPodOf(p.snapshot, vmi); target != nil && target.Spec.NodeName != "" {
		return true
	}
	hasMoved := vmi.Status.NodeName != pod.Spec.NodeName
	return hasMoved || slices.Contains(p.restarting, p.snapshot.VMOf(vmi))
}

// survivingPods returns, for each of some nodes, its pods that carry on elsewhere.
func survivingPods(nodes []OutNode) map[string]sets.Set[types.UID] {
	surviving := make(map[string]sets.Set[types.UID], len(nodes))
	for _, o := range nodes {
		surviving[o.Node] = o.surviving
	}
	return surviving
}
