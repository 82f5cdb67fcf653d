package schedule

import (
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// cost is something that a plan makes a VM, a pod, a budget or the control plane suffer.
type cost struct {
	object report.Object
	// level compares the costs of one object. The higher is the worse, and 0 is none.
	level int
	// text ends a sentence that begins with the object.
	text string
}

// costsOf lists what a node's plan costs.
func costsOf(n *plan.Node) []cost {
	var costs []cost
	if n.LastOfItsRole {
		costs = append(costs, cost{
			object: report.Object{Kind: report.KindNode, Name: n.Name},
			level:  1,
			text:   "is the last of its role that is up, so the cluster's API would go down",
		})
	}
	for _, vm := range n.VMs {
		if c := costToVM(vm); c.level > 0 {
			costs = append(costs, c)
		}
	}
	for _, pod := range n.Pods {
		if pod.Stranded {
			costs = append(costs, cost{object: pod.Ref(), level: 1, text: "would have nowhere to run"})
		}
	}
	for _, v := range n.Budgets {
		if v.Action == report.BudgetRelax {
			costs = append(costs, cost{object: v.Ref(), level: 1, text: "would have to be opened"})
		}
	}
	return costs
}

// costToVM returns what a VM's verdict costs it, which may be nothing.
func costToVM(vm *plan.VM) cost {
	if vm.Underway {
		return cost{}
	}
	// The levels are doubled, so that a verdict with no target ranks just above the same verdict with one.
	level := 2 * int(plan.DisruptionOf(&vm.VM))
	needsTarget := vm.Action == report.VMMigrate || vm.Action == report.VMRestart
	if needsTarget && vm.Target == "" {
		return cost{object: vm.Ref(), level: level + 1, text: "might find no room"}
	}
	return cost{object: vm.Ref(), level: level, text: "would have to " + string(vm.Action)}
}

// worseThan says how a node's plan is worse than its plan with no other node out, or returns "". A roll never accepts
// more harm to end sooner.
func worseThan(n, alone *plan.Node) string {
	if blockers := n.Report().AllBlockers(); len(blockers) > 0 {
		return describeBlocker(blockers[0], n.Name)
	}
	unavoidable := map[report.Object]int{}
	for _, c := range costsOf(alone) {
		unavoidable[c.object] = c.level
	}
	for _, c := range costsOf(n) {
		if c.level > unavoidable[c.object] {
			return c.object.String() + " " + c.text
		}
	}
	return ""
}
