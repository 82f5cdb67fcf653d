package plan

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/fit"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/launcher"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/lifecycle"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// BringBack decides which of the VMs that a node's maintenance has moved can migrate home once it is restored, which is
// their Target. The others are blocked, and their Message says why. The node's own go first, from the largest, and
// then those that made room for them.
func (p *Planner) BringBack(node *corev1.Node, choice RestoreOptions) []*VM {
	var scenario fit.Scenario
	willBeSchedulable := !node.Spec.Unschedulable || cordonedByUs(node) || choice.Uncordon
	if cluster.NodeReady(node) && willBeSchedulable {
		// Even an uncordoned node needs this, since the cordon's taint goes a little after the cordon.
		scenario.Restored = []string{node.Name}
	}
	var own, others []*VM
	for _, vmi := range undo.AwayFrom(p.snapshot, node) {
		vm := &VM{
			VM:       report.VM{Namespace: vmi.Namespace, Name: vmi.Name, Action: report.VMBlocked, Target: vmi.Home},
			From:     vmi.Status.NodeName,
			VMI:      vmi.VMI,
			Owner:    p.snapshot.VMOf(vmi.VMI),
			Launcher: p.snapshot.Launcher(vmi.VMI),
		}
		if vmi.Home == node.Name {
			own = append(own, vm)
		} else {
			others = append(others, vm)
		}
	}
	sortVMs(own)
	sortVMs(others)
	forecast := p.newForecast(scenario)
	for _, vm := range own {
		p.decideReturn(forecast, vm)
	}
	return append(own, p.decideReturnsAfter(forecast, cluster.Filter(own, (*VM).Migrates), others)...)
}

// decideReturnsAfter decides on some VMs whose homes other returning VMs may have to leave first. It returns them in
// the order in which they can go.
func (p *Planner) decideReturnsAfter(forecast *fit.Forecast, returning, vms []*VM) []*VM {
	before := len(returning)
	for {
		var left []*VM
		for _, vm := range vms {
			p.decideReturn(forecast, vm)
			if !vm.Migrates() {
				left = append(left, vm)
				continue
			}
			if p.snapshot.ActiveMigration(vm.VMI) == nil {
				vm.WaitsForRoom = firstToLeave(returning, vm.Target)
			}
			returning = append(returning, vm)
		}
		if len(left) == len(vms) {
			return append(returning[before:], left...)
		}
		vms = left
	}
}

// decideReturn lets a blocked VM migrate to its Target, and takes that room, or else says why it cannot.
func (p *Planner) decideReturn(forecast *fit.Forecast, vm *VM) {
	home := p.snapshot.Node(vm.Target)
	if home == nil {
		vm.Message = "its node " + vm.Target + " has been deleted"
		return
	}
	vm.Message = whyNotSentHome(p.snapshot, home, vm)
	if vm.Message == "" {
		vm.Message = placeAtHome(p.snapshot, forecast, home, vm)
	}
	if vm.Message == "" {
		vm.Action = report.VMMigrate
	}
}

// whyNotSentHome says why a VM may not be migrated to a node, however much room that has, or returns "".
func whyNotSentHome(s *cluster.Snapshot, node *corev1.Node, vm *VM) string {
	annotation := onDrain(vm)
	switch {
	case !s.SupportsMigrationTarget() || cluster.HostnameSelector(node) == nil:
		return "a migration can be sent to a chosen node only from KubeVirt 1.6, and by its hostname label"
	case annotation != "" && annotation != "migrate":
		return fmt.Sprintf("it is annotated %s=%s", lifecycle.OnDrainAnnotation, annotation)
	case s.EvictionStrategy(vm.VMI) == virtv1.EvictionStrategyExternal:
		return "an external controller places it"
	case !vm.VMI.IsMigratable():
		return "it cannot live-migrate"
	}
	return ""
}

// placeAtHome takes room on a node for a VM's target pod. It returns "" if the pod may fit, and otherwise why not.
func placeAtHome(s *cluster.Snapshot, forecast *fit.Forecast, node *corev1.Node, vm *VM) (refusal string) {
	home := cluster.HostnameSelector(node)
	if m := s.ActiveMigration(vm.VMI); m != nil && labels.Equals(m.Spec.AddedNodeSelector, home) {
		return "" // It is migrating there already, and may be counted on the node.
	}
	request := fit.Request{
		Prediction:     launcher.MigrationTarget(s, vm.VMI),
		SourcePod:      vm.Launcher,
		TargetSelector: labels.SelectorFromSet(home),
	}
	placement := forecast.Place([]fit.Request{request})[0]
	if mayFit(placement) {
		return ""
	}
	for _, rejection := range placement.Rejected {
		if slices.Contains(rejection.Nodes, node.Name) {
			return rejection.Message
		}
	}
	return describeRejections(placement.Rejected)
}
