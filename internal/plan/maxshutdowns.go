package plan

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// GoingDown returns, as "namespace/name", the VMs that the plan shuts down, and those that the node's maintenance has
// shut down so far.
func (n *Node) GoingDown() sets.Set[string] {
	down := sets.New(n.record.DownVMs()...)
	for _, vm := range n.VMs {
		name := vm.Ref().String()
		if vm.ShutsDown() || vm.Reason == report.ReasonResumed {
			down.Insert(name)
		} else if !vm.Underway {
			down.Delete(name) // Its shutdown was recorded but never began, and now it has another verdict.
		}
	}
	return down
}

// HasShutdowns reports whether any of the node's VMs is still to be restarted or stopped.
func (n *Node) HasShutdowns() bool { return slices.ContainsFunc(n.VMs, (*VM).ShutsDown) }

// limitShutdowns blocks the first node that has shutdowns if more VMs would go down than --max-shutdowns allows, and
// reports whether it did. Those that the rest of a roll shuts down count too.
func (p *Planner) limitShutdowns(nodes []*Node) bool {
	limit := p.options.MaxShutdowns
	first := slices.IndexFunc(nodes, (*Node).HasShutdowns)
	if limit == nil || first < 0 {
		return false
	}
	goingDown := (*Node).GoingDown
	if p.hints.update != nil {
		goingDown = p.hints.update.goingDown
	}
	down := p.hints.Down
	for _, n := range nodes {
		down = down.Union(goingDown(n))
	}
	if len(down) <= *limit {
		return false
	}
	nodes[first].Block(TooManyShutdowns(down, *limit))
	return true
}

// TooManyShutdowns is the blocker for more VMs going down than --max-shutdowns allows.
func TooManyShutdowns(names sets.Set[string], limit int) report.Why {
	why := report.Why{
		Reason: report.ReasonTooManyShutdowns,
		Message: fmt.Sprintf("%s would go down, and --max-shutdowns allows %d: %s",
			text.Count(len(names), "VM"), limit, text.ShortList(sets.List(names))),
	}
	addFlagRemedy(&why, "to allow that", fmt.Sprint("--max-shutdowns=", len(names)))
	return why
}
