package plan

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/platform"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// awaitStorage turns into a wait what keeps replicated data from losing this node beside the earlier ones.
func (d *drain) awaitStorage(n *Node) {
	earlier := nodesOf(d.hints.Earlier)
	if len(earlier) == 0 {
		return
	}
	n.Blockers = slices.DeleteFunc(n.Blockers, func(f report.Finding) bool {
		if f.Reason == report.ReasonSafetyLock {
			n.Awaits = "Ceph cannot spare its OSDs too"
		}
		return f.Reason == report.ReasonSafetyLock
	})
	for _, v := range n.Budgets {
		if v.Action == report.BudgetBlocked && v.Reason == report.ReasonSafetyLock {
			v.Action = report.BudgetWait
			v.Why = report.Why{
				Reason:  v.Reason,
				Message: "a safety lock that cannot spare this node while the roll has " + text.Some(earlier) + " out",
			}
			n.Awaits = cmp.Or(n.Awaits, "budget "+v.Ref().String()+" cannot spare it too")
		}
	}
	n.Awaits = cmp.Or(n.Awaits, d.unguardedLoss(n, earlier))
}

// blockBesideFailed is for the same risks beside a node that has failed, and that it is no use to wait for.
func (d *drain) blockBesideFailed(n *Node) {
	failed := cluster.Filter(d.hints.Failed, func(name string) bool {
		node := d.snapshot.Node(name)
		return node == nil || !cluster.NodeReady(node) || slices.Contains(d.inMaintenance, name)
	})
	if cause := d.unguardedLoss(n, failed); cause != "" {
		n.Block(report.Why{
			Reason:   report.ReasonOthersOut,
			Message:  fmt.Sprintf("it cannot go beside %s, which failed: %s", text.Some(failed), cause),
			Remedies: remedy.Of(remedy.Say("mend what failed, and run the roll again with the same --id")),
		})
	}
}

// unguardedLoss says what replicated data could suffer, with no budget to stop it, if a node went beside
// others. It returns "" if none could.
func (d *drain) unguardedLoss(n *Node, others []string) string {
	for _, v := range n.Budgets {
		// To name a budget is to consent to the loss of one node's pods, not of several nodes'.
		if v.Reason == report.ReasonNamed && len(others) > 0 {
			return "budget " + v.Ref().String() + " cannot spare it too"
		}
	}
	hasSatellite := func(node string) bool {
		return slices.ContainsFunc(d.snapshot.PodsOn(node), platform.IsLINSTORSatellite)
	}
	if slices.ContainsFunc(others, hasSatellite) && hasSatellite(n.Name) {
		return "a LINSTOR volume could lose its quorum"
	}
	return ""
}
