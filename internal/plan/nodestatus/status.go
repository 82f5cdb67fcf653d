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
			VMs:        []report.Finding{},
		}
		changes := undo.Outstanding(s, name)
		listChanges(s, &n, changes)
		for _, stray := range undo.FindProblems(s, name).Stray {
			warning := undo.AsWarning(stray)
			if !slices.Contains(status.Warnings, warning) {
				status.Warnings = append(status.Warnings, warning)
			}
		}
		warning := describeNode(planner, &n, len(changes) > len(n.Held))
		if warning != "" {
			status.Warnings = append(status.Warnings, "node "+name+": "+warning)
		}
		if n.State != "" {
			status.Nodes = append(status.Nodes, n)
		}
	}
	return status
}

// listChanges lists what a node's maintenance has changed and not undone. It leaves out a VM that runs again.
func listChanges(s *cluster.Snapshot, n *report.NodeStatus, changes undo.OutstandingChanges) {
	n.OpenBudgets = asFindings(changes.OfKind(undo.OpenBudget))
	n.SurgedPods = asFindings(changes.OfKind(undo.SurgedPod))
	n.Policies = asFindings(changes.OfKind(undo.TemporaryPolicy))
	n.Held = asFindings(changes.OfKind(undo.HeldVM))
	isOff := func(c undo.OutstandingChange) bool { return !s.IsVMRunning(c.Object.Namespace, c.Object.Name) }
	n.Off = asFindings(cluster.Filter(changes.OfKind(undo.DownVM), isOff))
}

// asFindings says how each changed object stands. The list is never nil, so that its JSON is never null.
func asFindings(changes undo.OutstandingChanges) []report.Finding {
	findings := []report.Finding{}
	for _, change := range changes {
		why := report.Why{Reason: report.ReasonOurChange, Message: change.State}
		findings = append(findings, report.Finding{Object: change.Object, Why: why})
	}
	return findings
}
