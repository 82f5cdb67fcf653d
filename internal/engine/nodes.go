package engine

import (
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// Nodes is converted from drain.Nodes.
type Nodes struct {
	Names    []string
	Selector labels.Selector
}

// UnknownNodeError is the name of a node that does not exist.
type UnknownNodeError string

func (e UnknownNodeError) Error() string { return fmt.Sprintf("node %q not found", string(e)) }

// resolve returns the names of the chosen nodes, of which there is at least one.
func (n Nodes) resolve(s *cluster.Snapshot) ([]string, error) {
	if (len(n.Names) == 0) == (n.Selector == nil) {
		return nil, errors.New("choose nodes either by name or by selector")
	}
	var names []string
	for _, name := range n.Names {
		if s.Node(name) == nil {
			return nil, UnknownNodeError(name)
		}
		names = appendNew(names, name)
	}
	for _, node := range s.Nodes {
		if n.Selector != nil && n.Selector.Matches(labels.Set(node.Labels)) {
			names = append(names, node.Name)
		}
	}
	if len(names) == 0 {
		return nil, fmt.Errorf("no node matches the selector %q", n.Selector)
	}
	return names, nil
}

// resolveForRestore also accepts a node that has been deleted, if something of its maintenance is left.
func (n Nodes) resolveForRestore(s *cluster.Snapshot) ([]string, error) {
	var deleted []string
	n.Names = slices.DeleteFunc(slices.Clone(n.Names), func(name string) bool {
		r := &nodeRestore{starter: &starter{nodeTask: &nodeTask{worker: &worker{}, name: name}}}
		found := s.Node(name) == nil && slices.ContainsFunc(changeKinds(), func(kind changeKind) bool {
			return slices.ContainsFunc(kind.find(r, s), func(c change) bool { return c.warning == "" })
		})
		if found {
			deleted = append(deleted, name)
		}
		return found
	})
	if len(deleted) > 0 && len(n.Names) == 0 {
		return deleted, nil
	}
	names, err := n.resolve(s)
	return append(names, deleted...), err
}

func requireNodes(s *cluster.Snapshot, names []string) error {
	for _, name := range names {
		if s.Node(name) == nil {
			return fmt.Errorf("node %s has been deleted", name)
		}
	}
	return nil
}
