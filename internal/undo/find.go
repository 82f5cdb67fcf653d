package undo

import (
	"slices"

	policyv1 "k8s.io/api/policy/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// OpenBudgets returns the budgets that have a readable record of a node's maintenance.
func OpenBudgets(s *cluster.Snapshot, node string) []*policyv1.PodDisruptionBudget {
	return cluster.Filter(s.Budgets, func(pdb *policyv1.PodDisruptionBudget) bool {
		record, _ := ReadBudget(pdb)
		return record != nil && record.Node == node
	})
}

// DownVMs returns the VMs that a node's maintenance has yet to bring back.
func DownVMs(s *cluster.Snapshot, node string) []*cluster.VM {
	return cluster.Filter(s.VMs, func(vm *cluster.VM) bool {
		record, _ := ReadVM(vm)
		return record != nil && record.Node == node && !cluster.Terminating(vm)
	})
}

// OfNode returns nil unless the node exists and has a readable record.
func OfNode(s *cluster.Snapshot, name string) *Node {
	node := s.Node(name)
	if node == nil {
		return nil
	}
	record, _ := ReadNode(node)
	return record
}

// Unreadable sorts the records that cannot be read by whether they are of a node's maintenance.
type Unreadable struct {
	// Certain name the node. Likely name none, but the node's record lists their VM. Stray name none.
	Certain, Likely, Stray []report.Finding
}

// Ours are those that a restore cannot pass over.
func (u Unreadable) Ours() []report.Finding { return slices.Concat(u.Certain, u.Likely) }

// FindUnreadable finds them for one node.
func FindUnreadable(s *cluster.Snapshot, name string) (u Unreadable) {
	record := OfNode(s, name)
	note := func(kind, resource string, o cluster.Object, problem *UnreadableError) {
		if problem == nil {
			return
		}
		switch finding := (report.Finding{Object: report.Object{Kind: kind, Namespace: o.GetNamespace(), Name: o.GetName()}, Why: problem.Why(resource, o)}); {
		case kind == report.KindNode, problem.Node == name:
			u.Certain = append(u.Certain, finding)
		case problem.Node != "":
		case kind == report.KindVM && record.Resident(o.GetNamespace(), o.GetName()) != nil:
			u.Likely = append(u.Likely, finding)
		default:
			u.Stray = append(u.Stray, finding)
		}
	}
	if node := s.Node(name); node != nil {
		_, problem := ReadNode(node)
		note(report.KindNode, "node", node, problem)
	}
	for _, pdb := range s.Budgets {
		_, problem := ReadBudget(pdb)
		note(report.KindBudget, "pdb", pdb, problem)
	}
	for _, vm := range s.VMs {
		_, problem := ReadVM(vm)
		note(report.KindVM, "vm", vm, problem)
	}
	for _, pod := range s.PodsOn(name) {
		if _, problem := ReadPod(pod); !cluster.Terminating(pod) {
			note(report.KindPod, "pod", pod, problem)
		}
	}
	for _, policy := range s.Policies {
		_, problem := ReadPolicy(policy)
		note(string(cluster.KindPolicy), "migrationpolicy", policy, problem)
	}
	return u
}
