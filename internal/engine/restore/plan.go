package restore

import (
	"slices"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/engine/run"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// DryRun reports what Run would do, and changes nothing.
func DryRun(s *run.Session, names []string, options Options) *report.Report {
	snapshot := s.Snapshot()
	result := plan.NewReport(report.Restored)
	var allDown []*cluster.VM
	var allAway []*plan.VM
	for _, n := range newRestore(s, names, options).nodes {
		node := plan.NewNodeReport(n.Name, n.success())
		for _, c := range n.findAll(snapshot) {
			c.addTo(&node)
		}
		if len(node.Unrestored) > 0 {
			node.Result = report.Incomplete
		}
		down := n.downVMs(snapshot)
		away := n.planReturns(snapshot)
		node.Estimate, node.Timeline = plan.EstimateRestore(snapshot, s.Options, down, away)
		allDown = append(allDown, down...)
		allAway = append(allAway, away...)
		result.Nodes = append(result.Nodes, node)
	}
	result.Estimate, _ = plan.EstimateRestore(snapshot, s.Options, allDown, allAway)
	return result
}

// findAll returns the outstanding changes of every kind.
func (n *nodeRestore) findAll(s *cluster.Snapshot) []change {
	var changes []change
	for _, kind := range n.changeKinds() {
		changes = append(changes, kind.find(s)...)
	}
	return changes
}

// permissions returns those that undoing the outstanding changes takes, and no others.
func (r *restore) permissions(s *cluster.Snapshot) run.Permissions {
	var needs run.Permissions
	needs.EditNodes() // Every restore drops a node's undo record.
	for _, n := range r.nodes {
		for _, kind := range n.changeKinds() {
			if kind.needs == nil {
				continue
			}
			for _, c := range kind.find(s) {
				if c.warning == "" {
					kind.needs(&needs, c.Namespace)
				}
			}
		}
	}
	return needs
}

// ResolveNodes returns the names of the chosen nodes. Unlike Nodes.Resolve, it also accepts the name of a node that
// has been deleted, if something of its maintenance is left to undo.
func ResolveNodes(s *run.Session, snapshot *cluster.Snapshot, nodes run.Nodes) ([]string, error) {
	var others, deleted []string
	for _, name := range nodes.Names {
		if snapshot.Node(name) == nil && hasWork(s, snapshot, name) {
			deleted = append(deleted, name)
		} else {
			others = append(others, name)
		}
	}
	if len(deleted) > 0 && len(others) == 0 {
		return deleted, nil
	}
	names, err := run.Nodes{Names: others, Selector: nodes.Selector}.Resolve(snapshot)
	return append(names, deleted...), err
}

// hasWork reports whether a restore of a node would find more than warnings.
func hasWork(s *run.Session, snapshot *cluster.Snapshot, name string) bool {
	n := newRestore(s, []string{name}, Options{}).nodes[0]
	return slices.ContainsFunc(n.findAll(snapshot), func(c change) bool { return c.warning == "" })
}
