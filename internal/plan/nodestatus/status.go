// Package nodestatus tells which nodes are out of service, and what is left to do or to undo on each.
package nodestatus

import (
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// Of returns the status of those of the named nodes that are not simply in service. With no names it looks at all
// nodes, and at those that only an undo record still names.
func Of(s *cluster.Snapshot, names []string) *report.Status {
	if len(names) == 0 {
		all := undo.NodesOnRecord(s)
		for _, node := range s.Nodes {
			all.Insert(node.Name)
		}
		names = sets.List(all)
	}
	status := &report.Status{
		APIVersion: report.APIVersion,
		Kind:       report.KindStatus,
		Time:       s.Now.UTC(),
		Warnings:   []string{},
		Nodes:      []report.NodeStatus{},
		Rolls:      unfinishedRolls(s, names),
	}
	planner := plan.New(s, &plan.Options{}, plan.Hints{Begun: true})
	for _, name := range names {
		n := report.NodeStatus{
			Name:       name,
			Migrations: []report.MigrationStatus{},
			Off:        offVMs(s, name),
			VMs:        []report.Finding{},
		}
		listTemporary(&n, undo.TemporaryChanges(s, name))
		for _, stray := range undo.FindProblems(s, name).Stray {
			warning := undo.AsWarning(stray)
			if !slices.Contains(status.Warnings, warning) {
				status.Warnings = append(status.Warnings, warning)
			}
		}
		warning := describeNode(planner, &n)
		if warning != "" {
			status.Warnings = append(status.Warnings, "node "+name+": "+warning)
		}
		if n.State != "" {
			status.Nodes = append(status.Nodes, n)
		}
	}
	return status
}

// ourChange returns an entry for the list of what vmdrain has changed.
func ourChange(kind, namespace, name, message string) report.Finding {
	return report.Finding{
		Object: report.Object{Kind: kind, Namespace: namespace, Name: name},
		Why:    report.Why{Reason: report.ReasonOurChange, Message: message},
	}
}

// listTemporary lists the budgets that are open for a node, its surged pods and its temporary MigrationPolicies.
func listTemporary(n *report.NodeStatus, changes undo.Temporary) {
	n.OpenBudgets = []report.Finding{}
	for _, pdb := range changes.Budgets {
		record, _ := undo.ReadBudget(pdb)
		message := "open for pod " + record.Pod + " (it had " + record.Describe() + ")"
		n.OpenBudgets = append(n.OpenBudgets, ourChange(report.KindBudget, pdb.Namespace, pdb.Name, message))
	}
	n.SurgedPods = []report.Finding{}
	for _, pod := range changes.Pods {
		n.SurgedPods = append(n.SurgedPods,
			ourChange(report.KindPod, pod.Namespace, pod.Name, "taken out of its ReplicaSet by --surge"))
	}
	n.Policies = []report.Finding{}
	for _, policy := range changes.Policies {
		record, _ := undo.ReadPolicy(policy)
		message := "it has the temporary MigrationPolicy " + policy.Name
		n.Policies = append(n.Policies, ourChange(report.KindVM, record.Namespace, record.Name, message))
	}
}

// offVMs lists the VMs that a node's maintenance has down.
func offVMs(s *cluster.Snapshot, node string) []report.Finding {
	messages := map[undo.Intent]string{
		undo.Stop:    "stopped until the node is restored",
		undo.Restart: "restarting",
		undo.Start:   "starting",
	}
	off := []report.Finding{}
	for _, vm := range undo.DownVMs(s, node) {
		record, _ := undo.ReadVM(vm)
		if !s.Runs(vm.Namespace, vm.Name) {
			off = append(off, ourChange(report.KindVM, vm.Namespace, vm.Name, messages[record.Intent]))
		}
	}
	return off
}
