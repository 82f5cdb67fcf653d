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

// after returns the cluster as it will be once some nodes have been drained and
// restored. What has no other place comes back to its node, so it stays put.
func after(s *cluster.Snapshot, nodes ...*plan.Node) *cluster.Snapshot {
	changed := map[cluster.Object]cluster.Object{}
	for _, n := range nodes {
		noteChanges(s, n, changed)
	}
	return s.With(changed)
}

func noteChanges(s *cluster.Snapshot, n *plan.Node, changed map[cluster.Object]cluster.Object) {
	if node := s.Node(n.Name); node != nil && restored(node) != node {
		changed[node] = restored(node)
	}
	for _, vm := range n.VMs {
		if vm.Target == "" || vm.Successor.Pod == nil || vm.Launcher == nil || vm.Action == report.VMBlocked {
			continue
		}
		vmi := *vm.VMI
		launcher := *vm.Launcher
		vmi.Status.NodeName = vm.Target
		launcher.Spec = vm.Successor.Pod.Spec
		launcher.Spec.NodeName = vm.Target
		vmi.Status.Conditions = cluster.Filter(vmi.Status.Conditions, outlastsMove)
		for _, attachment := range cluster.Filter(s.PodsOf(vm.Launcher.UID), cluster.IsHotplug) {
			moved := *attachment
			moved.Spec.NodeName = vm.Target
			changed[attachment] = &moved
		}
		changed[vm.VMI] = &vmi
		changed[vm.Launcher] = &launcher
		if active := s.ActiveMigration(vm.VMI); active != nil {
			changed[active] = &cluster.Migration{
				ObjectMeta: active.ObjectMeta,
				Status:     virtv1.VirtualMachineInstanceMigrationStatus{Phase: virtv1.MigrationSucceeded},
			}
			if target := s.TargetPod(vm.VMI, active); target != nil {
				changed[target] = ended(target)
			}
		}
	}
	for _, pod := range n.Pods {
		if moved := *pod.Object; pod.Successor.Node != "" {
			moved.Spec.NodeName = pod.Successor.Node
			changed[pod.Object] = &moved
		}
	}
}

// outlastsMove is false for a pending hot-plug, which the new launcher has been sized for.
func outlastsMove(c virtv1.VirtualMachineInstanceCondition) bool {
	return c.Type != virtv1.VirtualMachineInstanceVCPUChange && c.Type != virtv1.VirtualMachineInstanceMemoryChange
}

func ended(pod *corev1.Pod) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name},
		Status:     corev1.PodStatus{Phase: corev1.PodSucceeded},
	}
}

// restored also mends what a reboot in progress has done to a node that is out.
func restored(node *corev1.Node) *corev1.Node {
	record, _ := undo.ReadNode(node)
	if record == nil {
		return node
	}
	node = node.DeepCopy()
	record.Revert(node)
	undo.Drop(node)
	node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
	node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(t corev1.Taint) bool {
		return t.Key == corev1.TaintNodeNotReady || t.Key == corev1.TaintNodeUnreachable ||
			t.Key == corev1.TaintNodeUnschedulable && !node.Spec.Unschedulable
	})
	if _, found := node.Labels[virtv1.NodeSchedulable]; found {
		node.Labels[virtv1.NodeSchedulable] = "true"
	}
	return node
}
