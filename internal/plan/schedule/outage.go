package schedule

import (
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/estimate"
)

// Outage is a node that a roll has taken, and that has yet to settle.
type Outage struct {
	Node string
	// Drained is set once only the command, the reboot and the settling are left.
	Drained bool
	// Blocked is set while its drain can go no further.
	Blocked bool

	// since is the roll's clock when the node was last planned, or drained.
	since estimate.Range
	work  plan.Work
}

func nodesOf(outages []Outage) []string {
	names := make([]string, len(outages))
	for i, o := range outages {
		names[i] = o.Node
	}
	return names
}
