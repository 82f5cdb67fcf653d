package roll

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/policy"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// order returns the nodes that have yet to be done. One that is already out
// comes first. Then the emptiest, since only the first node's VMs move twice.
func order(s *cluster.Snapshot, names []string, id string) []string {
	type load struct{ fresh, vms, memory int64 }
	loads := map[string]load{}
	var todo []string
	for _, name := range names {
		l, node := load{fresh: 1}, s.Node(name)
		place := placeOf(node, id)
		if _, out := node.Annotations[undo.Annotation]; out || place != nil {
			l.fresh = 0
		}
		for _, vmi := range s.VMIsOn(name) {
			if !vmi.IsFinal() {
				l.vms, l.memory = l.vms+1, l.memory+cluster.GuestMemory(vmi)
			}
		}
		if place == nil || place.Stage != undo.StageFinished {
			todo, loads[name] = append(todo, name), l
		}
	}
	slices.SortFunc(todo, func(a, b string) int {
		x, y := loads[a], loads[b]
		return cmp.Or(cmp.Compare(x.fresh, y.fresh), cmp.Compare(x.vms, y.vms), cmp.Compare(x.memory, y.memory), cmp.Compare(a, b))
	})
	return todo
}

// placeOf returns a node's place in the roll with an ID, or nil if it has none.
func placeOf(node *corev1.Node, id string) *undo.Roll {
	if place, _ := undo.ReadRoll(node); place != nil && id != "" && place.ID == id {
		return place
	}
	return nil
}

// havens returns the nodes that the rest of the roll will not touch.
func havens(s *cluster.Snapshot, todo []string) []string {
	var names []string
	for _, node := range s.Nodes {
		if !slices.Contains(todo, node.Name) {
			names = append(names, node.Name)
		}
	}
	return names
}

// simulate plans each node's drain on the cluster as the earlier ones will have left it.
func simulate(s *cluster.Snapshot, todo []string, id string, options *policy.Options) []*plan.Node {
	var nodes []*plan.Node
	for i, name := range todo {
		n := &plan.Node{Name: name}
		if place := placeOf(s.Node(name), id); place == nil || place.Stage == undo.StageMaintain {
			n = plan.New(s, options, plan.Hints{Prefer: havens(s, todo[i:])}).Drain(name)[0]
		}
		if _, unreadable := undo.ReadRoll(s.Node(name)); unreadable != nil && id != "" {
			n.Block(unreadable.Why("node", s.Node(name)))
		}
		nodes, s = append(nodes, n), after(s, n)
	}
	return nodes
}

// after returns the cluster as it will be once a node has been drained and
// restored. What has no other place comes back to the node, so it stays put.
func after(s *cluster.Snapshot, n *plan.Node) *cluster.Snapshot {
	changed := map[cluster.Object]cluster.Object{s.Node(n.Name): restored(s.Node(n.Name))}
	for _, vm := range n.VMs {
		if vm.Target == "" || vm.Successor == nil || vm.Action == report.VMBlocked {
			continue
		}
		vmi, launcher := *vm.VMI, *vm.Launcher
		vmi.Status.NodeName, launcher.Spec = vm.Target, vm.Successor.Spec
		launcher.Spec.NodeName = vm.Target
		changed[vm.VMI], changed[vm.Launcher] = &vmi, &launcher
		if active := s.ActiveMigration(vm.VMI); active != nil {
			changed[active] = &cluster.Migration{ObjectMeta: active.ObjectMeta, Status: virtv1.VirtualMachineInstanceMigrationStatus{Phase: virtv1.MigrationSucceeded}}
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
	objects := s.Objects()
	for i, o := range objects {
		if replacement, found := changed[o]; found {
			objects[i] = replacement
		}
	}
	next := cluster.New(s.Now, objects...)
	next.Warnings = s.Warnings
	return next
}

func ended(pod *corev1.Pod) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name}, Status: corev1.PodStatus{Phase: corev1.PodSucceeded}}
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
		return t.Key == corev1.TaintNodeNotReady || t.Key == corev1.TaintNodeUnreachable || t.Key == corev1.TaintNodeUnschedulable && !node.Spec.Unschedulable
	})
	if _, found := node.Labels[virtv1.NodeSchedulable]; found {
		node.Labels[virtv1.NodeSchedulable] = "true"
	}
	return node
}
