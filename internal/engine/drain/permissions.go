package drain

import (
	"slices"

	"github.com/vmdrain/kubectl-vmdrain/internal/act/migration"
	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/budget"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/lifecycle"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// Permissions returns all that it takes to carry out a plan, from locking its nodes on.
func Permissions(s *cluster.Snapshot, nodes []*plan.Node, options *plan.Options) run.Permissions {
	needs := run.LockPermissions()
	needs.EditNodes()
	for _, node := range nodes {
		for _, vm := range slices.Concat(node.MakeRoom, node.VMs) {
			addVMPermissions(&needs, vm, options)
		}
		for _, evacuation := range migration.Evacuations(s, node.Name) {
			needs.Migrate(evacuation.Namespace)
			needs.CancelEvacuation(evacuation.Namespace)
		}
		for _, pod := range node.Pods {
			addPodPermissions(&needs, pod, options)
		}
		for _, verdict := range node.Budgets {
			addBudgetPermissions(&needs, verdict, options)
		}
	}
	return needs
}

func addVMPermissions(needs *run.Permissions, vm *plan.VM, options *plan.Options) {
	switch {
	case vm.Action == report.VMMigrate:
		needs.Migrate(vm.Namespace)
		// Should the guest be lost on the way, it has to be started.
		if lifecycle.NeedsStart(vm.Owner) {
			needs.StopAndStart(vm.Namespace)
		}
		if options.AutoConverge {
			needs.AutoConverge(vm.Namespace)
		}
	case vm.Action == report.VMHandover:
		needs.HandOver(vm.Namespace)
	case vm.ShutsDown() && vm.StopsByPodDeletion():
		needs.DeletePods(vm.Namespace) // With no VM object to ask, it goes down with its launcher.
	case vm.ShutsDown():
		needs.StopAndStart(vm.Namespace)
		if vm.Action == report.VMRestart {
			needs.Restart(vm.Namespace)
		}
	}
}

func addPodPermissions(needs *run.Permissions, pod *plan.Pod, options *plan.Options) {
	if pod.Action != report.PodEvict {
		return
	}
	if options.DisableEviction {
		needs.DeletePods(pod.Namespace)
	} else {
		needs.EvictPods(pod.Namespace)
	}
}

func addBudgetPermissions(needs *run.Permissions, verdict *budget.Verdict, options *plan.Options) {
	switch verdict.Action {
	case report.BudgetSurge:
		needs.SurgePods(verdict.Namespace)
	case report.BudgetRelax:
		needs.RelaxBudgets(verdict.Namespace)
		if options.Surge {
			needs.SurgePods(verdict.Namespace) // A later plan may find room for a surge.
		}
	}
}
