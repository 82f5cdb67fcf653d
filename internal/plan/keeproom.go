package plan

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/fit"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// The VMs of a roll's later nodes can mostly use the nodes that it is emptying now. For those that cannot, a drain
// must leave room elsewhere, or the roll would block itself.

// mostLaterVMs bounds the VMs of later nodes that one plan looks at.
const mostLaterVMs = 200

// laterVM is a VM on a node that a roll has yet to take, with the request that the drain of that node will make.
type laterVM struct {
	vmi     *cluster.VMI
	request fit.Request
}

// keepRoomForLaterNodes returns the drain of one node of a roll, changed if need be so that it leaves the room which
// the later nodes' VMs need. It returns any other drain as it is.
func (p *Planner) keepRoomForLaterNodes(d *drain) *drain {
	demands := p.hints.Demands
	if demands == nil || d.nodes[0].Empty() {
		return d
	}
	n := d.nodes[0]
	hasBlockedVM := slices.ContainsFunc(n.VMs, func(vm *VM) bool { return vm.Action == report.VMBlocked })
	if hasBlockedVM && !p.hints.Begun {
		return d // Nothing moves by such a plan.
	}
	emptied := append([]string{n.Name}, p.hints.OtherNodes()...)
	pending := cluster.Filter(p.hints.Pending, func(name string) bool { return !slices.Contains(emptied, name) })
	overflow := fit.Overflow(demands.of(emptied), demands.of(pending))
	later := p.laterVMs(overflow, pending)
	apart := p.laterVMs(p.apartFromVMsOf(n, overflow), pending)
	if len(later)+len(apart) == 0 {
		return d
	}
	later = append(shutOut(d.forecast.WithRestored(emptied), apart), later...)
	if _, lost := placeLaterVMs(d.forecast, later); len(lost) > 0 {
		d = p.decideAround(d, later)
	}
	p.steerAll(d.nodes[0])
	return d
}

// apartFromVMsOf returns the pods to which one of a node's VMs closes a whole zone, or the like, by moving there. It
// leaves out those that are known already. Each counts as having no choices, since that may leave it none.
func (p *Planner) apartFromVMsOf(n *Node, known []fit.Demand) []fit.Demand {
	seen := sets.New[*corev1.Pod]()
	for _, demand := range known {
		seen.Insert(demand.Pod)
	}
	var demands []fit.Demand
	for _, vm := range n.VMs {
		if vm.Launcher == nil || vm.Target == "" {
			continue
		}
		for _, pod := range p.model.ApartBeyondNode(vm.Launcher) {
			if !seen.Has(pod) {
				seen.Insert(pod)
				demands = append(demands, fit.Demand{Pod: pod})
			}
		}
	}
	return demands
}

// laterVMs returns the VMs of those of some pods that are launchers, and have yet to leave one of the pending nodes.
// They rank below every VM that moves now, and the lower the more choices they have.
func (p *Planner) laterVMs(demands []fit.Demand, pending []string) []laterVM {
	s := p.snapshot
	var vms []laterVM
	for _, demand := range demands {
		vmi := s.VMIOf(demand.Pod)
		if vmi == nil || s.ActiveMigration(vmi) != nil {
			continue
		}
		node := vmi.Status.NodeName
		if node != demand.Pod.Spec.NodeName || !slices.Contains(pending, node) {
			continue
		}
		if request, moves := p.laterRequest(vmi); moves {
			request.Rank = -1 - int64(demand.Choices)
			vms = append(vms, laterVM{vmi: vmi, request: request})
		}
		if len(vms) == mostLaterVMs {
			break
		}
	}
	return vms
}

// shutOut returns those of some VMs that find no node in a forecast, even alone.
func shutOut(forecast *fit.Forecast, vms []laterVM) []laterVM {
	return cluster.Filter(vms, func(vm laterVM) bool { return forecast.Targets([]fit.Request{vm.request})[0] == "" })
}

// placeLaterVMs sorts some VMs by whether they find a node in a forecast, all together. It does not change that.
func placeLaterVMs(forecast *fit.Forecast, vms []laterVM) (placed, lost []laterVM) {
	for i, target := range forecast.Targets(requestsOf(vms)) {
		if target != "" {
			placed = append(placed, vms[i])
		} else {
			lost = append(lost, vms[i])
		}
	}
	return placed, lost
}

func requestsOf(vms []laterVM) []fit.Request {
	requests := make([]fit.Request, len(vms))
	for i, vm := range vms {
		requests[i] = vm.request
	}
	return requests
}

// decideAround decides on a drain again, with other targets, if it takes the room of later VMs that had some before
// it. It returns the better of the two drains. If that still takes such room, its node says so.
func (p *Planner) decideAround(d *drain, later []laterVM) *drain {
	names := nodeNames(d.nodes)
	before := p.newCapacity(names)
	p.reserveForDownVMs(before, names)
	later, _ = placeLaterVMs(before.forecast, later)
	_, lost := placeLaterVMs(d.forecast, later)

	if len(lost) > 0 && p.snapshot.SupportsMigrationTarget() {
		hints := p.hints
		hints.Targets = p.targetsBeside(later, before.forecast, d.nodes[0])
		second := p.WithHints(hints).decide(names)
		if leavesMoreRoom(second, d, later) && sameVerdicts(d.nodes[0], second.nodes[0]) {
			d = second
			_, lost = placeLaterVMs(d.forecast, later)
		}
	}
	if len(lost) > 0 {
		n := d.nodes[0]
		vmi := lost[0].vmi
		n.TakesRoom = fmt.Sprintf("its drain takes room that VM %s may need to leave %s",
			cluster.Key(vmi), vmi.Status.NodeName)
		n.Warn("%s", n.TakesRoom)
	}
	return d
}

// targetsBeside packs a node's VMs together with some later ones, and returns the targets of the former. before is
// the forecast from before the node's drain.
func (p *Planner) targetsBeside(later []laterVM, before *fit.Forecast, n *Node) map[types.UID]string {
	// A target pod that has a node holds its room in the snapshot.
	moving := cluster.Filter(n.VMs, func(vm *VM) bool {
		return !vm.Underway && vm.Target != "" && vm.Successor.Pod.Spec.NodeName == ""
	})
	requests := requestsOf(later)
	for _, vm := range moving {
		request := fit.Request{Prediction: vm.Successor, SourcePod: vm.Launcher, Prefer: p.hints.Prefer}
		if vm.Migrates() {
			request.TargetSelector = p.options.TargetSelector
			request.Avoid = p.hints.Avoid[vm.UID]
		}
		requests = append(requests, request)
	}
	targets := map[types.UID]string{}
	for i, target := range before.Targets(requests)[len(later):] {
		targets[moving[i].UID] = target
	}
	return targets
}

// leavesMoreRoom reports whether more of some later VMs fit beside the VMs of one drain than beside those of another.
// The VMs are sorted by falling rank, and one outweighs any number of a lower rank. The evicted pods are left out,
// since no drain can choose where they go.
func leavesMoreRoom(a, b *drain, later []laterVM) bool {
	besideA, _ := placeLaterVMs(a.afterVMs, later)
	besideB, _ := placeLaterVMs(b.afterVMs, later)
	byRank := func(x, y laterVM) int { return cmp.Compare(x.request.Rank, y.request.Rank) }
	return slices.CompareFunc(besideA, besideB, byRank) > 0
}

// sameVerdicts reports whether two plans of one node differ in no VM's action, nor in whether it has a target.
func sameVerdicts(a, b *Node) bool {
	return slices.EqualFunc(a.VMs, b.VMs, func(x, y *VM) bool {
		bothOrNeitherPlaced := (x.Target == "") == (y.Target == "")
		return x.Action == y.Action && bothOrNeitherPlaced
	})
}

// steerAll sends each of a node's migrations to its target, for a plan that counts on more than the scheduler knows.
func (p *Planner) steerAll(n *Node) {
	if !p.snapshot.SupportsMigrationTarget() {
		return
	}
	for _, vm := range n.VMs {
		hasPlannedTarget := vm.Migrates() && !vm.Underway && vm.Target != ""
		if hasPlannedTarget && vm.AddedNodeSelector == nil {
			vm.AddedNodeSelector = cluster.HostnameSelector(p.snapshot.Node(vm.Target))
		}
	}
}

// preferredTargets returns the groups of nodes that a VM should go to, the best first.
func (h Hints) preferredTargets(vm *VM) [][]string {
	if target := cmp.Or(h.chosenRoom.targetOf(vm), h.Targets[vm.UID]); target != "" {
		return [][]string{{target}}
	}
	return h.Prefer
}
