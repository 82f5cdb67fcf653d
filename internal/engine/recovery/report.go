package recovery

import (
	"fmt"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// report says where each of the node's VMs runs now. err is why the recovery has ended early, or nil.
func (r *recovery) report(s *cluster.Snapshot, err error) *report.Report {
	node := plan.NewNodeReport(r.Name, report.Recovered)
	node.Warnings = append(node.Warnings, r.plan.Warnings...)
	node.Warnings = cluster.AppendNew(node.Warnings, r.Warnings...)
	if err != nil {
		node.Result = report.Incomplete
		node.Remaining = reconcile.Findings(r.Waits)
	}
	for _, planned := range r.plan.VMs {
		unfinished := run.HasFinding(node.Remaining, planned.Ref())
		node.VMs = append(node.VMs, r.reportVM(s, planned, unfinished))
	}
	result := plan.NewReport(report.Recovered)
	result.Warnings = append(result.Warnings, s.Warnings...)
	result.Nodes = []report.Node{node}
	return result
}

// reportVM returns a VM's entry for the report. It is off unless it runs on another node, or its replica set has
// replaced it.
func (r *recovery) reportVM(s *cluster.Snapshot, planned *plan.VM, unfinished bool) report.VM {
	vm := planned.VM
	vm.Target = ""
	vm.Remedies = ""
	replaced := planned.Replicated() && r.tainted && !unfinished
	vm.Off = !replaced
	vmi := s.VMIs.Get(vm.Namespace, vm.Name)
	if s.IsVMRunning(vm.Namespace, vm.Name) && vmi.Status.NodeName != r.Name {
		vm.Action = report.VMRestart
		vm.Target = vmi.Status.NodeName
		vm.Off = false
		vm.Why = report.Why{
			Reason:  report.ReasonNodeUnreachable,
			Message: fmt.Sprintf("it went down with %s, and has booted again", r.Name),
		}
	}
	vm.Done = !vm.Off
	return vm
}
