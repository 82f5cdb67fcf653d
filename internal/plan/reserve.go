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
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// downVM is a VM that a restart, a restore or a recovery is to boot, and that has no node yet.
type downVM struct {
	vm *cluster.VM
	// node is the one whose maintenance has it down.
	node string
	// restart is nil unless that is for a restart.
	restart *undo.VM
	// oldPod is the launcher that has yet to end, or nil.
	oldPod    *corev1.Pod
	successor fit.Prediction
}

// findDueToBoot looks at the records of VMs, and at the notes of the nodes that are being recovered.
func (p *Planner) findDueToBoot() []downVM {
	s := p.snapshot
	var due []downVM
	add := func(vm *cluster.VM, node string, oldVMI types.UID, restart *undo.VM) {
		vmi := s.VMIs.Get(vm.Namespace, vm.Name)
		var pod *corev1.Pod
		if vmi != nil {
			pod = s.Launcher(vmi)
		}
		placed := pod != nil && vmi.UID != oldVMI && pod.Spec.NodeName != ""
		if !placed {
			due = append(due, downVM{
				vm:        vm,
				node:      node,
				restart:   restart,
				oldPod:    pod,
				successor: launcher.ColdStart(s, vm, vmi),
			})
		}
	}
	for _, node := range s.Nodes {
		for _, vm := range p.recorded[node.Name] {
			record, _ := undo.ReadVM(vm)
			switch {
			case record.Intent == undo.Restart && willRestart(s, vm):
				add(vm, node.Name, record.VMI, record)
			case record.Intent != undo.Restart && p.willStart(vm, record):
				add(lifecycle.WithPin(s, vm, node.Name), node.Name, record.VMI, nil)
			}
		}
		if cluster.NodeReady(node) || !undo.OfNode(s, node.Name).Fenced(node) {
			continue
		}
		for _, noted := range undo.Noted(s, node.Name) {
			if lifecycle.StateOfNoted(s, node.Name, noted) != lifecycle.NotedSettled {
				add(s.VMs.Get(noted.Namespace, noted.Name), node.Name, noted.VMI, nil)
			}
		}
	}
	return due
}

// willRestart reports whether a VM with a restart on record is still to come back. Someone may have stopped it since.
func willRestart(s *cluster.Snapshot, vm *cluster.VM) bool {
	strategy, _ := vm.RunStrategy()
	vmi := s.VMIs.Get(vm.Namespace, vm.Name)
	return strategy != virtv1.RunStrategyHalted && !cluster.Terminating(vm) &&
		(strategy == virtv1.RunStrategyAlways || len(vm.Status.StateChangeRequests) > 0 || vmi != nil && !vmi.IsFinal())
}

// willStart reports whether a VM that has a stop or a start on record is off, and no longer waits for its node.
func (p *Planner) willStart(vm *cluster.VM, record *undo.VM) bool {
	s := p.snapshot
	nodeIsOut := slices.Contains(p.inMaintenance, record.Node)
	switch {
	case cluster.Terminating(vm), s.Runs(vm.Namespace, vm.Name):
		return false
	case record.Intent == undo.Stop:
		return !nodeIsOut
	case lifecycle.WantedOff(vm):
		return false
	case nodeIsOut:
		return !lifecycle.WaitsForRestore(s, vm, record.Node)
	}
	return true
}

// needsRoom leaves out the VMs of the drain's own nodes, but for the restarts that it has begun.
func (d *drain) needsRoom(down downVM) bool {
	if !slices.Contains(d.names, down.node) {
		return true
	}
	return down.restart != nil && down.restart.Begun(down.vm, d.snapshot.VMIs.Get(down.vm.Namespace, down.vm.Name))
}

// reserveForDownVMs takes from the forecast the room and the quota that the VMs which are due to boot will need.
// It returns those of other runs for which there is none.
func (d *drain) reserveForDownVMs() (homeless []downVM) {
	due := cluster.Filter(d.dueToBoot, d.needsRoom)
	for i, placement := range placeDownVMs(d.forecast, due) {
		down := due[i]
		d.quotas.Swap(down.oldPod, down.successor.Pod)
		if down.restart != nil && launcher.SizeIsUnknown(d.snapshot, down.vm) {
			d.unsized = cluster.Key(down.vm)
		}
		switch {
		case slices.Contains(d.names, down.node):
		case possible(placement):
			d.promised = append(d.promised, cluster.Key(down.vm))
		default:
			homeless = append(homeless, down)
		}
	}
	return homeless
}

func placeDownVMs(forecast *fit.Forecast, vms []downVM) []fit.Placement {
	requests := make([]fit.Request, len(vms))
	for i, down := range vms {
		forecast.Remove(down.oldPod)
		requests[i] = fit.Request{Prediction: down.successor}
	}
	return forecast.Place(requests)
}

// blockForDownVMs refuses to take a node without which another run's VM could not boot.
func (d *drain) blockForDownVMs(homeless []downVM) {
	if len(homeless) == 0 {
		return
	}
	// A restart that began a moment before our cordon has counted on the node too.
	var reopened []string
	if slices.ContainsFunc(homeless, func(down downVM) bool {
		return down.restart != nil && d.snapshot.Draining(down.node)
	}) {
		for _, n := range d.nodes {
			if n.InMaintenance && n.record != nil && !n.record.Drained && cluster.NodeReady(n.object) {
				reopened = append(reopened, n.Name)
			}
		}
	}
	due := cluster.Filter(d.dueToBoot, d.needsRoom)
	var savedVM *downVM
	var neededNode *Node
	for i, placement := range placeDownVMs(d.newForecast(fit.Scenario{Restored: reopened}), due) {
		isHomeless := slices.ContainsFunc(homeless, func(down downVM) bool { return down.vm == due[i].vm })
		if isHomeless && placement.Node != "" {
			savedVM = &due[i]
		}
		if at := slices.Index(d.names, placement.Node); at >= 0 {
			neededNode = d.nodes[at]
		}
	}
	if savedVM == nil || neededNode == nil {
		return
	}
	remedies := remedy.Of(remedy.Say("wait until that VM runs, or finish its maintenance").Restore(savedVM.node))
	if neededNode.InMaintenance {
		remedies = remedy.Of(remedy.Say("to let that VM boot here").Restore(neededNode.Name))
	}
	neededNode.Block(report.Why{
		Reason: report.ReasonNeededByVM,
		Message: fmt.Sprintf("VM %s is down for the maintenance of %s, and without this node it has nowhere to boot",
			cluster.Key(savedVM.vm), savedVM.node),
		Remedies: remedies,
	})
}
