package schedule

import (
	"cmp"
	"slices"
	"sync"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/estimate"
	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// nodeCheck judges, on one snapshot, whether a roll may take a node out now.
type nodeCheck struct {
	roll    *Roll
	planner *plan.Planner
	// allBack returns a planner for the cluster as it will be once the nodes that are out have returned.
	allBack func() *plan.Planner
	// offersFlags is set if a plan that is blocked should say which flags would help. That takes several more plans.
	offersFlags bool
}

func (r *Roll) newNodeCheck(planner *plan.Planner) nodeCheck {
	r.updateDemands(planner)
	allBack := sync.OnceValue(func() *plan.Planner { return withRestored(planner, outageNames(r.out)) })
	return nodeCheck{roll: r, planner: planner, allBack: allBack}
}

// judge plans a node's drain, and refuses the node if it is blocked, would be late, or would suffer more than if it
// waited for the others to return. The plan is nil if none was needed to refuse it.
func (c nodeCheck) judge(name string) (*plan.Node, *Refusal) {
	if refusal := c.refuseWithoutPlan(name); refusal != nil {
		return nil, refusal
	}
	hints := c.roll.Hints(name)
	others := hints.OtherNodes()
	if cause := c.whyNoRoomYet(name, hints); cause != "" {
		return nil, refuseBeside(name, others, cause, true)
	}
	hints.NoOffersIfBlocked = !c.offersFlags
	n := c.planNode(c.planner, name, hints)
	if cause := c.roll.whyNotBesideOthers(n); cause != "" && len(others) > 0 {
		return n, refuseBeside(name, others, cause, isShortOfRoom(n))
	}
	if len(others) > 0 && couldBeBetter(n) {
		alone := c.planAlone(name, hints)
		if alone.Blocked() {
			n = alone // Its own blockers are the ones to report.
		} else if worse := worseThan(n, alone); worse != "" {
			c.roll.drainableAlone.Insert(name)
			return n, refuseBeside(name, others, worse, isShortOfRoom(n))
		}
	}
	if blockers := n.Report().AllBlockers(); len(blockers) > 0 {
		refusal := refuse(name, blockers[0].Reason, "it is blocked: %s", describeBlocker(blockers[0], name))
		refusal.Plan = n
		return n, refusal
	}
	return n, c.roll.refuseIfLate(name, n.Timing.End)
}

// refuseBeside refuses a node until some others are back.
func refuseBeside(name string, others []string, cause string, lacksRoom bool) *Refusal {
	refusal := refuse(name, report.ReasonOthersOut, "it cannot go beside %s: %s", text.ShortList(others), cause)
	refusal.lacksRoom = lacksRoom
	return refusal
}

// isShortOfRoom reports whether a plan finds no node for a VM as things stand, or takes the room of a later one or of
// the failover margin.
func isShortOfRoom(n *plan.Node) bool {
	hasNoNode := func(vm *plan.VM) bool { return foundNoNode(vm.VM) }
	losesMargin := n.Failover != nil && !n.Failover.Holds
	return n.TakesRoom != "" || losesMargin || len(n.MakeRoom) > 0 || slices.ContainsFunc(n.VMs, hasNoNode)
}

// whyNoRoomYet says, if that is plain without a plan, why a pending node lacks room until the others are back. In a
// full cluster, that is why most nodes are refused.
func (c nodeCheck) whyNoRoomYet(name string, hints plan.RollHints) string {
	if len(c.roll.out) == 0 || c.roll.indexOfOut(name) >= 0 {
		return ""
	}
	return c.planner.WithHints(plan.Hints{RollHints: hints}).WhyNoRoomYet(name)
}

// whyNotBesideOthers returns a cause for a node to wait until the others are back that needs no second plan, or "".
func (r *Roll) whyNotBesideOthers(n *plan.Node) string {
	blockers := n.Report().AllBlockers()
	if len(blockers) == 0 {
		return cmp.Or(n.ShutdownConflict, n.TakesRoom)
	}
	hasOtherCause := slices.ContainsFunc(blockers, func(f report.Finding) bool {
		return f.Reason != report.ReasonNoTargetNode && f.Reason != report.ReasonFailover
	})
	// In a full cluster, most nodes are refused for lack of room at every choice.
	if r.drainableAlone.Has(n.Name) && !hasOtherCause {
		return describeBlocker(blockers[0], n.Name)
	}
	return ""
}

// couldBeBetter reports whether a node is worth planning again as if no other were out: its plan is blocked, has to
// wait, or does harm, such as shutting a VM down, leaving a pod with nowhere to run, or opening a budget.
func couldBeBetter(n *plan.Node) bool {
	mayBeAvoidable := func(h harm) bool { return !h.certain }
	return n.Blocked() || n.WaitsBecause != "" || slices.ContainsFunc(harmsOf(n), mayBeAvoidable)
}

// planAlone plans a node as if the others that are out had returned.
func (c nodeCheck) planAlone(name string, hints plan.RollHints) *plan.Node {
	hints.RestoredFirst = append(hints.RestoredFirst, hints.OtherNodes()...)
	hints.OutEarlier = nil
	hints.OutLater = nil
	return c.planNode(c.allBack(), name, hints)
}

// planNode plans a node's drain. Since the roll also restores the node, a record that would make that fail blocks
// it too.
func (c nodeCheck) planNode(p *plan.Planner, name string, hints plan.RollHints) *plan.Node {
	n := p.WithHints(plan.Hints{RollHints: hints}).Drain(name)[0]
	node := p.Snapshot().Node(name)
	if _, unreadable := undo.ReadRoll(node); unreadable != nil && c.roll.ID != "" {
		n.Block(unreadable.Why("node", node))
	}
	c.roll.warnOfEarlierMaintenance(n, node)
	if !n.Blocked() {
		n.Blockers = p.FindProblems(name).Certain
	}
	return n
}

// refuseWithoutPlan returns the refusal of a node for any cause that is cheap to find, or nil.
func (c nodeCheck) refuseWithoutPlan(name string) *Refusal {
	s := c.planner.Snapshot()
	node := s.Node(name)
	if node == nil {
		refusal := refuse(name, report.ReasonNodeUnreachable, "it has been deleted")
		refusal.Plan = &plan.Node{Name: name, Blockers: []report.Finding{refusal.Finding}}
		return refusal
	}
	if why := c.roll.DrainedByOther(node); why != nil {
		refusal := refuse(name, why.Reason, "%s", why.Message)
		refusal.Remedies = why.Remedies
		refusal.Plan = &plan.Node{Name: name, Blockers: []report.Finding{refusal.Finding}, InMaintenance: true}
		return refusal
	}
	if refusal := c.roll.refuseIfLate(name, estimate.Range{}); refusal != nil {
		return refusal
	}
	return cmp.Or(c.roll.refuseForOutNodes(s, name), c.roll.lackingRoom[name])
}

// refuseForOutNodes refuses a node while an earlier one is waiting, or a VM is arriving on it. Otherwise it returns
// nil.
func (r *Roll) refuseForOutNodes(s *cluster.Snapshot, name string) *Refusal {
	if len(r.out) == 0 {
		// Nothing would make the roll choose again, so it is left to the drain to wait for a VM that is arriving.
		return nil
	}
	for i, o := range r.out {
		if o.Node == name {
			return nil // It is out already, and need not yield to those that came after it.
		}
		if r.isWaiting(i) {
			return refuse(name, report.ReasonOthersOut, "%s is out, and waits for other nodes itself", o.Node)
		}
		if vm := r.asOfNow(o).VMMovingTo(name); vm != "" {
			return refuse(name, report.ReasonArriving, "VM %s is on its way there", vm)
		}
	}
	if vm := arrivingVM(s, name); vm != "" {
		return refuse(name, report.ReasonArriving, "VM %s is on its way there", vm)
	}
	return nil
}

// arrivingVM names a VM that is starting on a node or migrating to it, or returns "".
func arrivingVM(s *cluster.Snapshot, node string) string {
	for _, pod := range s.PodsOn(node) {
		if !cluster.IsLauncher(pod) || cluster.Finished(pod) {
			continue
		}
		vmi := s.VMIOf(pod)
		if vmi == nil || vmi.IsFinal() {
			continue
		}
		migration := s.ActiveMigration(vmi)
		migratingHere := migration != nil && vmi.Status.NodeName != node && s.TargetPod(vmi, migration) == pod
		if migratingHere || !vmi.IsRunning() {
			return cluster.Key(vmi)
		}
	}
	return ""
}

// refuseIfLate refuses a node that, with a drain of this length, would not be back within the window. Otherwise it
// returns nil.
func (r *Roll) refuseIfLate(name string, drain estimate.Range) *Refusal {
	if r.Window == nil {
		return nil
	}
	reboot := r.rebootTime()
	needs := drain.Plus(reboot).Plus(estimate.Overhead()).Seconds()
	left := r.Window.Seconds() - r.now.Seconds()
	switch {
	case left <= 0:
		return refuse(name, report.ReasonDeadline, "the window has closed")
	case needs > left:
		return refuse(name, report.ReasonDeadline, "it needs %s or more, and the window has %s left",
			text.Duration(needs), text.Duration(left))
	}
	return nil
}
