package undo

import (
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// OpenBudgets returns the budgets that have a readable record of a node's maintenance.
func OpenBudgets(s *cluster.Snapshot, node string) []*policyv1.PodDisruptionBudget {
	return toUndo(s, node, cluster.Filter(s.Budgets, func(pdb *policyv1.PodDisruptionBudget) bool {
		record, _ := ReadBudget(pdb)
		return record != nil && record.Node == node
	}))
}

// DownVMs returns the VMs that a node's maintenance has yet to bring back.
func DownVMs(s *cluster.Snapshot, node string) []*cluster.VM {
	return toUndo(s, node, cluster.Filter(s.VMs, func(vm *cluster.VM) bool {
		record, _ := ReadVM(vm)
		return record != nil && record.Node == node && !cluster.Terminating(vm)
	}))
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

// NodesOnRecord returns the nodes that the records of VMs, budgets, holds and policies name, even if deleted.
func NodesOnRecord(s *cluster.Snapshot) sets.Set[string] {
	nodes := sets.New[string]()
	for _, vm := range s.VMs {
		if record, _ := ReadVM(vm); record != nil {
			nodes.Insert(record.Node)
		}
	}
	for _, pdb := range s.Budgets {
		if record, _ := ReadBudget(pdb); record != nil {
			nodes.Insert(record.Node)
		}
	}
	for _, hold := range s.Holds {
		if record, _ := ReadHold(hold); record != nil {
			nodes.Insert(record.Node)
		}
	}
	for _, policy := range s.Policies {
		if record, _ := ReadPolicy(policy); record != nil {
			nodes.Insert(record.Node)
		}
	}
	return nodes
}
