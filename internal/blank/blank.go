// Package blank makes empty reports, whose lists are [] in JSON and not null.
package blank

import "github.com/vmdrain/kubectl-vmdrain/pkg/report"

// Report returns a Report with no nodes.
func Report(result report.Result) *report.Report {
	return &report.Report{APIVersion: report.APIVersion, Kind: report.Kind, Result: result, Warnings: []string{}, Nodes: []report.Node{}}
}

// Node returns a Node with nothing on it.
func Node(name string, result report.Result) report.Node {
	return report.Node{Name: name, Result: result, Warnings: []string{}, VMs: []report.VM{}, Pods: []report.Pod{}, Budgets: []report.Budget{}}
}
