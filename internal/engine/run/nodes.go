package run

import (
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// Nodes chooses nodes, either by name or by selector. It is converted from the Nodes of pkg/drain.
type Nodes struct {
	Names    []string
	Selector labels.Selector
}

// UnknownNodeError is the name of a node that does not exist.
type UnknownNodeError string

func (e UnknownNodeError) Error() string { return fmt.Sprintf("node %q not found", string(e)) }

// Resolve returns the names of the chosen nodes. It fails unless there is at least one.
func (n Nodes) Resolve(s *cluster.Snapshot) ([]string, error) {
	byName := len(n.Names) > 0
	bySelector := n.Selector != nil
	if byName == bySelector {
		return nil, errors.New("choose nodes either by name or by selector")
	}
	var names []string
	for _, name := range n.Names {
		if s.Node(name) == nil {
			return nil, UnknownNodeError(name)
		}
		names = cluster.AppendNew(names, name)
	}
	for _, node := range s.Nodes {
		if bySelector && n.Selector.Matches(labels.Set(node.Labels)) {
			names = append(names, node.Name)
		}
	}
	if len(names) == 0 {
		return nil, fmt.Errorf("no node matches the selector %q", n.Selector)
	}
	return names, nil
}

// RequireNodes fails if one of the nodes has been deleted since the run began.
func RequireNodes(s *cluster.Snapshot, names []string) error {
	for _, name := range names {
		if s.Node(name) == nil {
			return fmt.Errorf("node %s has been deleted", name)
		}
	}
	return nil
}
