package plan

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/fit"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/launcher"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/lifecycle"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// downVM is a VM that a restart, a restore or a recovery is to boot, and that has no node yet.
type downVM struct {
	vm *cluster.VM
	// node is the one whose maintenance has it down.
	node string
	// oldVMI is the UID of the VMI that went down.
	oldVMI types.UID
	// restart is its undo record if that is of a restart, and otherwise nil.
	restart *undo.VM
	// oldPod is the launcher that has yet to end, or nil.
	oldPod    *corev1.Pod
	successor fit.Prediction
}

// findDueToBoot returns the VMs that any run is bringing back, and whose new launcher has no node yet.
func (p *Planner) findDueToBoot() []downVM {
	s := p.snapshot
	var due []downVM
	for _, node := range s.Nodes {
		for _, down := range slices.Concat(p.recordedToBoot(node.Name), notedToBoot(s, node)) {
			vmi := s.VMIs.Get(down.vm.Namespace, down.vm.Name)
			var pod *corev1.Pod
			if vmi != nil {
				pod = s.Launcher(vmi)
			}
			hasNewPod := pod != nil && vmi.UID != down.oldVMI
			if hasNewPod && pod.Spec.NodeName != "" {
				continue
			}
			down.oldPod = pod
			down.successor = launcher.ColdStart(s, down.vm, vmi)
			due = append(due, down)
		}
	}
	return due
}

// recordedToBoot returns the VMs of a node whose undo records say that they are about to boot.
func (p *Planner) recordedToBoot(node string) []downVM {
	var vms []downVM
	for _, vm := range p.recorded[node] {
		record, _ := undo.ReadVM(vm)
		switch {
		case record.Intent == undo.Restart && willRestart(p.snapshot, vm):
			vms = append(vms, downVM{vm: vm, node: node, oldVMI: record.VMI, restart: record})
		case record.Intent != undo.Restart && p.willStart(vm, record):
			vms = append(vms, downVM{vm: lifecycle.WithPin(p.snapshot, vm, node), node: node, oldVMI: record.VMI})
		}
	}
	return vms
}

// notedToBoot returns the VMs that the recovery of a dead, fenced node has yet to bring back.
func notedToBoot(s *cluster.Snapshot, node *corev1.Node) []downVM {
	if cluster.NodeReady(node) || !undo.OfNode(s, node.Name).Fenced(node) {
		return nil
	}
	var vms []downVM
	for _, noted := range undo.Noted(s, node.Name) {
		if lifecycle.StateOfNoted(s, node.Name, noted) != lifecycle.NotedSettled {
			vms = append(vms, downVM{vm: s.VMs.Get(noted.Namespace, noted.Name), node: node.Name, oldVMI: noted.VMI})
		}
	}
	return vms
}

// willRestart reports whether a VM with a restart on record is still to come back. Someone may have stopped it since.
func willRestart(s *cluster.Snapshot, vm *cluster.VM) bool {
	strategy := lifecycle.RunStrategy(vm)
	if strategy == virtv1.RunStrategyHalted || cluster.Terminating(vm) {
		return false
	}
	if strategy == virtv1.RunStrategyAlways || len(vm.Status.StateChangeRequests) > 0 {
		return true
	}
	vmi := s.VMIs.Get(vm.Namespace, vm.Name)
	return vmi != nil && !vmi.IsFinal()
}

// willStart reports whether a VM that has a stop or a start on record is off, and no longer waits for its node.
func (p *Planner) willStart(vm *cluster.VM, record *undo.VM) bool {
	nodeIsOut := slices.Contains(p.inMaintenance, record.Node)
	switch {
	case cluster.Terminating(vm) || p.snapshot.IsVMRunning(vm.Namespace, vm.Name):
		return false
	case record.Intent == undo.Stop:
		return !nodeIsOut
	case lifecycle.WantedOff(vm):
		return false
	case nodeIsOut:
		return !lifecycle.WaitsForRestore(p.snapshot, vm, record.Node)
	}
	return true
}

// downVMsNeedingRoom returns the VMs that are due to boot and that a drain of some nodes does not plan for itself:
// those of other nodes, and the restarts that it has begun already.
func (p *Planner) downVMsNeedingRoom(draining []string) []downVM {
	return cluster.Filter(p.dueToBoot, func(down downVM) bool {
		if !slices.Contains(draining, down.node) {
			return true
		}
		vmi := p.snapshot.VMIs.Get(down.vm.Namespace, down.vm.Name)
		return down.restart != nil && down.restart.ShutdownBegun(down.vm, vmi)
	})
}

// reservation is the outcome of keeping room for the VMs that are due to boot.
type reservation struct {
	// placed names the VMs of other runs for which room is kept, and unplaced has those for which there is none.
	placed   []string
	unplaced []downVM
	// unsized names a VM that is between two VMIs, and whose size only its instancetype knows. It may be empty.
	unsized string
}

// warn tells a node that has VMs to move that some room is not free for them.
func (r reservation) warn(n *Node) {
	if len(r.placed) > 0 && len(n.VMs) > 0 {
		n.Warn("room is kept for %s, which another run is bringing back", text.ShortList(r.placed))
	}
}

// reserveForDownVMs takes from the free capacity what the VMs that are due to boot will need.
func (p *Planner) reserveForDownVMs(free capacity, draining []string) reservation {
	var r reservation
	due := p.downVMsNeedingRoom(draining)
	for i, placement := range placeDownVMs(free.forecast, due) {
		down := due[i]
		free.quotas.Swap(down.oldPod, down.successor.Pod)
		if down.restart != nil && launcher.SizeIsUnknown(p.snapshot, down.vm) {
			r.unsized = cluster.Key(down.vm)
		}
		if slices.Contains(draining, down.node) {
			continue
		}
		if mayFit(placement) {
			r.placed = append(r.placed, cluster.Key(down.vm))
		} else {
			r.unplaced = append(r.unplaced, down)
		}
	}
	return r
}

// placeDownVMs replaces each VM's old launcher with its next one in a forecast, and returns where those go.
func placeDownVMs(forecast *fit.Forecast, vms []downVM) []fit.Placement {
	requests := make([]fit.Request, len(vms))
	for i, down := range vms {
		forecast.Remove(down.oldPod)
		requests[i] = fit.Request{Prediction: down.successor}
	}
	return forecast.Place(requests)
}

// blockNeededNode blocks one of the nodes if an unplaced VM of another run could boot, were they not drained.
func (p *Planner) blockNeededNode(nodes []*Node, unplaced []downVM) {
	if len(unplaced) == 0 {
		return
	}
	names := nodeNames(nodes)
	due := p.downVMsNeedingRoom(names)
	undrained := p.newForecast(fit.Scenario{Restored: p.nodesCordonedTooLate(nodes, unplaced)})
	var needy *downVM
	var needed *Node
	for i, placement := range placeDownVMs(undrained, due) {
		wasUnplaced := slices.ContainsFunc(unplaced, func(down downVM) bool { return down.vm == due[i].vm })
		if wasUnplaced && placement.Node != "" {
			needy = &due[i]
		}
		if at := slices.Index(names, placement.Node); at >= 0 {
			needed = nodes[at]
		}
	}
	if needy == nil || needed == nil {
		return
	}
	fix := remedy.Advise("wait until that VM runs, or finish its maintenance").Restore(needy.node)
	if needed.InMaintenance {
		fix = remedy.Advise("to let that VM boot here").Restore(needed.Name)
	}
	needed.Block(report.Why{
		Reason: report.ReasonNeededByVM,
		Message: fmt.Sprintf("VM %s is down for the maintenance of %s, and without this node it has nowhere to boot",
			cluster.Key(needy.vm), needy.node),
		Remedies: remedy.List(fix),
	})
}

// nodesCordonedTooLate returns the nodes whose drain is unfinished, if another live drain is restarting one of the
// unplaced VMs. That restart may have begun a moment before their cordon, and have counted on them.
func (p *Planner) nodesCordonedTooLate(nodes []*Node, unplaced []downVM) []string {
	isLiveRestart := func(down downVM) bool { return down.restart != nil && p.snapshot.Draining(down.node) }
	if !slices.ContainsFunc(unplaced, isLiveRestart) {
		return nil
	}
	var names []string
	for _, n := range nodes {
		unfinished := n.InMaintenance && n.record != nil && !n.record.Drained
		if unfinished && cluster.NodeReady(n.object) {
			names = append(names, n.Name)
		}
	}
	return names
}
