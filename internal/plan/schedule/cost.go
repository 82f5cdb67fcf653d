package schedule

import (
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// cost is something that a plan makes a VM, a pod, a budget or the control plane suffer. The higher level is the worse.
type cost struct {
	report.Object
	level int
	text  string
}

func costsOf(n *plan.Node) (costs []cost) {
	if n.LastOfItsRole {
		costs = append(costs, cost{
			report.Object{Kind: report.KindNode, Name: n.Name},
			1,
			"is the last of its role that is up, so the cluster's API would go down",
		})
	}
	for _, vm := range n.VMs {
		level := 2 * int(plan.DisruptionOf(&vm.VM))
		switch {
		case vm.Underway:
		case vm.Target == "" && (vm.Action == report.VMMigrate || vm.Action == report.VMRestart):
			costs = append(costs, cost{vm.Ref(), level + 1, "might find no room"})
		case level > 0:
			costs = append(costs, cost{vm.Ref(), level, "would have to " + string(vm.Action)})
		}
	}
	for _, pod := range n.Pods {
		if pod.Stranded {
			costs = append(costs, cost{pod.Ref(), 1, "would have nowhere to run"})
		}
	}
	for _, v := range n.Budgets {
		if v.Action == report.BudgetRelax {
			costs = append(costs, cost{v.Ref(), 1, "would have to be opened"})
		}
	}
	return costs
}

// worseThan says how one plan of a node is worse than another, or returns "". Speed is never bought with harm.
func worseThan(n, alone *plan.Node) string {
	if blockers := n.Report().AllBlockers(); len(blockers) > 0 {
		return describe(blockers[0], n.Name)
	}
	anyway := map[report.Object]int{}
	for _, c := range costsOf(alone) {
		anyway[c.Object] = c.level
	}
	for _, c := range costsOf(n) {
		if c.level > anyway[c.Object] {
			return c.String() + " " + c.text
		}
	}
	return ""
}
