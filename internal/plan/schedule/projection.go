package schedule

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// projection collects what the maintenance of some nodes changes in a snapshot.
type projection struct {
	moves cluster.Moves
	// replaced has, for the objects that change in any other way, the versions that are to take their place.
	replaced map[cluster.Object]cluster.Object
}

// applyMaintenance changes a planner, which must be a Clone, to the cluster as it will be once some nodes have been
// drained by their plans, and restored. What has no other place comes back to its node, so it stays put. It returns the
// planner to go on with, which is another if more has changed than where pods and VMIs are.
func applyMaintenance(p *plan.Planner, nodes ...*plan.Node) *plan.Planner {
	s := p.Snapshot()
	changes := &projection{replaced: map[cluster.Object]cluster.Object{}}
	for _, n := range nodes {
		changes.restoreNode(s.Node(n.Name))
		for _, vm := range slices.Concat(n.MakeRoom, n.VMs) {
			hasTarget := vm.Target != "" && vm.Successor.Pod != nil && vm.Action != report.VMBlocked
			if hasTarget && vm.Launcher != nil {
				changes.moveVM(s, vm)
				changes.completeMigration(s, vm.VMI)
			}
		}
		for _, pod := range n.Pods {
			if pod.Successor.Node != "" {
				changes.movePod(pod.Object, pod.Successor.Node)
			}
		}
	}
	p.ApplyMoves(changes.moves)
	if len(changes.replaced) == 0 {
		return p
	}
	return p.With(changes.replaced).Clone()
}

// withRestored returns a planner for the cluster with some nodes back in service.
func withRestored(p *plan.Planner, names []string) *plan.Planner {
	changes := &projection{replaced: map[cluster.Object]cluster.Object{}}
	for _, name := range names {
		changes.restoreNode(p.Snapshot().Node(name))
	}
	return p.With(changes.replaced)
}

func (p *projection) movePod(pod *corev1.Pod, node string) {
	moved := *pod
	moved.Spec.NodeName = node
	p.moves.Pods = append(p.moves.Pods, &moved)
}

// moveVM puts a VM's VMI, launcher and hot-plug pods on its target. The launcher gets the spec of its successor.
func (p *projection) moveVM(s *cluster.Snapshot, vm *plan.VM) {
	vmi := *vm.VMI
	vmi.Status.NodeName = vm.Target
	// The new launcher has been sized for any hot-plug that was pending.
	vmi.Status.Conditions = cluster.Filter(vmi.Status.Conditions, func(c virtv1.VirtualMachineInstanceCondition) bool {
		return c.Type != virtv1.VirtualMachineInstanceVCPUChange && c.Type != virtv1.VirtualMachineInstanceMemoryChange
	})
	p.moves.VMIs = append(p.moves.VMIs, &vmi)

	pod := *vm.Launcher
	pod.Spec = vm.Successor.Pod.Spec
	pod.Spec.NodeName = vm.Target
	p.moves.Pods = append(p.moves.Pods, &pod)

	for _, attachment := range cluster.Filter(s.PodsOf(vm.Launcher.UID), cluster.IsHotplug) {
		p.movePod(attachment, vm.Target)
	}
}

// completeMigration ends a VMI's active migration, if it has one. Its target pod ends too, since the moved launcher
// stands for that.
func (p *projection) completeMigration(s *cluster.Snapshot, vmi *cluster.VMI) {
	migration := s.ActiveMigration(vmi)
	if migration == nil {
		return
	}
	p.replaced[migration] = &cluster.Migration{
		ObjectMeta: migration.ObjectMeta,
		Status:     virtv1.VirtualMachineInstanceMigrationStatus{Phase: virtv1.MigrationSucceeded},
	}
	if target := s.TargetPod(vmi, migration); target != nil {
		p.replaced[target] = &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: target.Namespace, Name: target.Name},
			Status:     corev1.PodStatus{Phase: corev1.PodSucceeded},
		}
	}
}

// restoreNode undoes what a drain has done to a node, and what a reboot in progress has. It ignores a node that is nil
// or has no undo record.
func (p *projection) restoreNode(node *corev1.Node) {
	if node == nil {
		return
	}
	record, _ := undo.ReadNode(node)
	if record == nil {
		return
	}
	restored := node.DeepCopy()
	record.Revert(restored)
	undo.Drop(restored)
	restored.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
	restored.Spec.Taints = slices.DeleteFunc(restored.Spec.Taints, func(t corev1.Taint) bool {
		ofReboot := t.Key == corev1.TaintNodeNotReady || t.Key == corev1.TaintNodeUnreachable
		ofLiftedCordon := t.Key == corev1.TaintNodeUnschedulable && !restored.Spec.Unschedulable
		return ofReboot || ofLiftedCordon
	})
	if _, found := restored.Labels[virtv1.NodeSchedulable]; found {
		restored.Labels[virtv1.NodeSchedulable] = "true"
	}
	p.replaced[node] = restored
}
