package schedule

import (
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// harm is something that a plan makes a VM, a pod, a budget or the control plane suffer.
type harm struct {
	object report.Object
	// level compares the harms of one object. The higher is the worse, and 0 is none.
	level int
	// text ends a sentence that begins with the object.
	text string
	// certain is set if it is known, without another plan, that waiting for the other nodes would not avoid it.
	certain bool
}

// harmsOf lists the harms of a node's plan.
func harmsOf(n *plan.Node) []harm {
	var harms []harm
	if n.LastOfItsRole {
		harms = append(harms, harm{
			object: report.Object{Kind: report.KindNode, Name: n.Name},
			level:  1,
			text:   "is the last of its role that is up, so the cluster's API would go down",
		})
	}
	harms = append(harms, harmsToVMs(n)...)
	if len(n.MakeRoom) > 0 {
		// It stands for the whole cluster, since another plan may move other VMs.
		others := report.Object{Name: "other nodes' VMs"}
		harms = append(harms, harm{object: others, level: 1, text: "would have to move to make room"})
	}
	for _, pod := range n.Pods {
		if pod.Stranded {
			harms = append(harms, harm{object: pod.Ref(), level: 1, text: "would have nowhere to run"})
		}
	}
	for _, v := range n.Budgets {
		if v.Action == report.BudgetRelax {
			opened := harm{object: v.Ref(), level: 1, text: "would have to be opened", certain: v.OpensRegardless()}
			harms = append(harms, opened)
		}
	}
	return harms
}

// harmsToVMs lists those of a plan's harms that its VMs suffer.
func harmsToVMs(n *plan.Node) []harm {
	var harms []harm
	for _, vm := range n.VMs {
		if c := harmToVM(vm); c.level > 0 {
			harms = append(harms, c)
		}
	}
	return harms
}

// harmToVM returns the harm that a VM's verdict does it, which may be none.
func harmToVM(vm *plan.VM) harm {
	if vm.Underway {
		return harm{}
	}
	// The levels are doubled, so that a verdict with no target ranks just above the same verdict with one.
	level := 2 * int(plan.DisruptionOf(&vm.VM))
	needsTarget := vm.Action == report.VMMigrate || vm.Action == report.VMRestart
	if needsTarget && vm.Target == "" {
		return harm{object: vm.Ref(), level: level + 1, text: "might find no room"}
	}
	return harm{object: vm.Ref(), level: level, text: "would have to " + string(vm.Action)}
}

// worseThan says how a node's plan is worse than its plan with no other node out, or returns "". A roll never accepts
// more harm to end sooner.
func worseThan(n, alone *plan.Node) string {
	if blockers := n.Report().AllBlockers(); len(blockers) > 0 {
		return describeBlocker(blockers[0], n.Name)
	}
	return firstAvoidable(harmsOf(n), harmsOf(alone))
}

// firstAvoidable words the first of some harms that is worse than what its object suffers anyway, or returns "".
func firstAvoidable(harms, anyway []harm) string {
	unavoidable := map[report.Object]int{}
	for _, c := range anyway {
		unavoidable[c.object] = c.level
	}
	for _, c := range harms {
		if c.level > unavoidable[c.object] {
			return c.object.String() + " " + c.text
		}
	}
	return ""
}
