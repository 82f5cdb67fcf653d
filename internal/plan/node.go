package plan

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/budget"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// Node is the plan for one node.
type Node struct {
	Name     string
	Warnings []string
	// Blockers concern the node itself. Its VMs, pods and budgets can be blocked too.
	Blockers []report.Finding
	// VMs are in the order in which they should go.
	VMs     []*VM
	Pods    []*Pod
	Budgets []*budget.Verdict
	// MakeRoom are the other nodes' VMs that have yet to move out of the way of those, in order.
	MakeRoom []*VM
	// Failover is nil unless a margin is asked for, and in every plan of a run but the first.
	Failover *report.Failover
	// Timing is when its work is forecast to happen.
	Timing Timing

	// InterruptedWebhooks are the Services of the fail-closed webhooks whose last pod is evicted, and replaced.
	InterruptedWebhooks []types.NamespacedName
	// WebhooksDown are the fail-closed webhooks that wait for such a replacement now.
	WebhooksDown []report.Finding
	// WaitsBecause says why only migrations may go ahead until the nodes that a roll took out earlier are back. It is
	// empty if everything may.
	WaitsBecause string
	// ShutdownConflict names a VM of the node and one of another node of its roll that must not be down together. If
	// that node is out, this one waits.
	ShutdownConflict string
	// TakesRoom is set if the drain cannot help taking the room that a VM of a later node of its roll needs. It names
	// that VM.
	TakesRoom string

	// InMaintenance is set if a drain has taken the node out already.
	InMaintenance bool
	// InQuorum is set if the node is a member of the control plane's quorum.
	InQuorum bool
	// LastOfItsRole is set if no other control-plane node is up, or no other etcd node.
	LastOfItsRole bool

	// object is nil in the recovery of a node that has been deleted.
	object *corev1.Node
	// record is the node's undo record, or nil.
	record *undo.Node
	// shutdowns are its VMs that go down, or have gone down.
	shutdowns []Shutdown
	// room is the way in which the whole drain makes room, or nil.
	room *roomPlan
	// keepsTargets is set if later plans should send its VMs to the same targets.
	keepsTargets bool
	// memory is that of the whole cluster, before and after the whole drain.
	memory []report.Memory
}

// Warn adds a warning, unless the node has it already.
func (n *Node) Warn(format string, args ...any) {
	warning := fmt.Sprintf(format, args...)
	if !slices.Contains(n.Warnings, warning) {
		n.Warnings = append(n.Warnings, warning)
	}
}

// Block adds a blocker that concerns the node itself.
func (n *Node) Block(why report.Why) {
	n.Blockers = append(n.Blockers, report.Finding{
		Object: report.Object{Kind: report.KindNode, Name: n.Name},
		Why:    why,
	})
}

// Blocked reports whether anything blocks the drain: the node itself, a VM, a pod or a budget.
func (n *Node) Blocked() bool {
	vmIsBlocked := slices.ContainsFunc(n.VMs, func(vm *VM) bool { return vm.Action == report.VMBlocked })
	podIsBlocked := slices.ContainsFunc(n.Pods, func(pod *Pod) bool { return pod.Action == report.PodBlocked })
	budgetIsBlocked := slices.ContainsFunc(n.Budgets, func(v *budget.Verdict) bool {
		return v.Action == report.BudgetBlocked
	})
	return len(n.Blockers) > 0 || vmIsBlocked || podIsBlocked || budgetIsBlocked
}

// Empty reports whether no VM and no pod has yet to leave the node.
func (n *Node) Empty() bool { return !n.hasVMsLeft() && !slices.ContainsFunc(n.Pods, (*Pod).leaves) }

// StaysDrained reports whether a drain has finished on the node, and nothing has come since but pods that tolerate
// the cordon, and so would only come back.
func (n *Node) StaysDrained() bool {
	drained := n.record != nil && n.record.Drained
	if !drained || n.hasVMsLeft() {
		return false
	}
	return !slices.ContainsFunc(n.Pods, func(pod *Pod) bool {
		return pod.leaves() && !cluster.ToleratesCordon(pod.Object)
	})
}

// TargetsToKeep returns the Targets for the hints of the next plan of some nodes.
func TargetsToKeep(nodes ...*Node) map[types.UID]string {
	if !nodes[0].keepsTargets {
		return nil
	}
	targets := map[types.UID]string{}
	for _, vm := range VMsInOrder(nodes) {
		targets[vm.UID] = vm.Target
	}
	return targets
}

func (n *Node) hasVMsLeft() bool {
	return slices.ContainsFunc(n.VMs, func(vm *VM) bool { return !vm.Done })
}

func (n *Node) waitsForEarlierNodes() bool { return n.WaitsBecause != "" }

func nodeNames(nodes []*Node) []string {
	names := make([]string, len(nodes))
	for i, n := range nodes {
		names[i] = n.Name
	}
	return names
}
