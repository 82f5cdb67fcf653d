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

// BringBack decides, largest first, which of the VMs that left a node can migrate back
// to it once it is restored. The others are blocked, and their Message says why.
func (p *Planner) BringBack(node *corev1.Node, choice RestoreOptions) []*VM {
	record, _ := undo.ReadNode(node)
	var scenario fit.Scenario
	if cluster.NodeReady(node) &&
		(!node.Spec.Unschedulable || record != nil && record.Cordon != nil || choice.Uncordon) {
		scenario.Restored = []string{node.Name} // Its taint for the cordon goes a little after the cordon.
	}
	var away []*VM
	for _, vmi := range undo.AwayFrom(p.snapshot, node) {
		vm := &VM{From: vmi.Status.NodeName, VMI: vmi, Owner: p.snapshot.VMOf(vmi), Launcher: p.snapshot.Launcher(vmi)}
		vm.Namespace = vmi.Namespace
		vm.Name = vmi.Name
		away = append(away, vm)
	}
	sortVMs(away)
	forecast := p.newForecast(scenario)
	for _, vm := range away {
		vm.Action, vm.Message = report.VMMigrate, p.obstacleToHome(forecast, node, vm)
		if vm.Message != "" {
			vm.Action = report.VMBlocked
		}
	}
	return away
}

func (p *Planner) obstacleToHome(forecast *fit.Forecast, node *corev1.Node, vm *VM) string {
	home := cluster.Hostname(node)
	asked := onDrain(vm)
	switch {
	case !p.snapshot.CanSteer() || home == nil:
		return "a migration can be sent to a chosen node only from KubeVirt 1.6, and by its hostname label"
	case asked != "" && asked != "migrate":
		return fmt.Sprintf("it is annotated %s=%s", lifecycle.OnDrainAnnotation, asked)
	case p.snapshot.EvictionStrategy(vm.VMI) == virtv1.EvictionStrategyExternal:
		return "an external controller places it"
	case !vm.VMI.IsMigratable():
		return "it cannot live-migrate"
	}
	if m := p.snapshot.ActiveMigration(vm.VMI); m != nil && labels.Equals(m.Spec.AddedNodeSelector, home) {
		return "" // On its way already, and perhaps counted on the node.
	}
	request := fit.Request{
		Prediction: launcher.MigrationTarget(p.snapshot, vm.VMI),
		Leaves:     vm.Launcher,
		Only:       labels.SelectorFromSet(home),
	}
	placement := forecast.Place([]fit.Request{request})[0]
	if possible(placement) {
		return ""
	}
	for _, rejection := range placement.Rejected {
		if slices.Contains(rejection.Nodes, node.Name) {
			return rejection.Message
		}
	}
	return describeRejections(placement.Rejected)
}
