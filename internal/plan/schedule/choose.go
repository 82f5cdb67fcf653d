package schedule

import (
	"fmt"
	"slices"
	"sync"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/estimate"
	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// lookahead bounds the plans that one choice makes in vain while a node is out. Its return will bring another choice.
const lookahead = 8

// Choice is what a roll does next.
type Choice struct {
	// Taken are now out.
	Taken []*plan.Node
	// Refused say why no more are. If no node is out, each is blocked or late.
	Refused []Refusal
}

// Refusal is why a node is not taken now.
type Refusal struct {
	report.Finding
	// Plan is set if the node is blocked, even with no other node out.
	Plan *plan.Node
}

// Late reports whether the node would not be back in time.
func (r Refusal) Late() bool { return r.Reason == report.ReasonDeadline }

func refuse(node string, reason report.Reason, format string, args ...any) *Refusal {
	return &Refusal{Finding: report.Finding{
		Object: report.Object{Kind: report.KindNode, Name: node}, Why: report.Why{
			Reason:  reason,
			Message: fmt.Sprintf(format, args...),
		},
	}}
}

// AfterLateNode is the refusal of a node that has to follow one which is late.
func AfterLateNode(node string) Refusal {
	return *refuse(node, report.ReasonDeadline, "it comes after a node that does not fit the window")
}

// admission judges nodes on one snapshot.
type admission struct {
	*Roll
	planner *plan.Planner
	// allBack plans as if the nodes that are out had returned.
	allBack func() *plan.Planner
}

func (r *Roll) newAdmission(s *cluster.Snapshot) admission {
	a := admission{Roll: r, planner: plan.New(s, r.options, plan.Hints{})}
	a.allBack = sync.OnceValue(func() *plan.Planner {
		var nodes []*plan.Node
		for _, o := range r.out {
			nodes = append(nodes, &plan.Node{Name: o.Node})
		}
		if back := after(s, nodes...); back != s {
			return plan.New(back, r.options, plan.Hints{})
		}
		return a.planner
	})
	return a
}

// Take takes out as many more nodes as the rules and the cluster allow.
func (r *Roll) Take(s *cluster.Snapshot) (c Choice) {
	a := r.newAdmission(s)
	queue := r.queue(a.planner)
	var waiting *plan.Node
	for planned, rest := 0, queue; len(rest) > 0 && (len(r.out) == 0 || planned < lookahead); rest = rest[1:] {
		name := rest[0]
		if !r.hasRoomFor(s, name) {
			continue
		}
		r.prefer = r.preferences(s, slices.Concat(rest[1:], r.among(queue[:len(queue)-len(rest)])),
			r.Width-len(r.out)-1)
		n, refusal := a.admit(name)
		switch {
		case refusal != nil:
			c.Refused = append(c.Refused, *refusal)
			if n != nil {
				planned++
			}
			if r.InOrder && (refusal.Plan == nil || !r.SkipBlocked || len(r.out) > 0) {
				rest = rest[len(rest)-1:]
			} else if refusal.Plan != nil || refusal.Late() {
				r.deferred = append(slices.DeleteFunc(r.deferred, func(other string) bool { return other == name }),
					name)
			}
		case n.Awaits != "" && !r.InOrder:
			// It would only move its VMs, so any node that can go all the way comes first.
			planned++
			if waiting == nil {
				waiting = n
			}
		default:
			c.Taken = append(c.Taken, r.take(n))
		}
	}
	if waiting != nil && r.hasRoomFor(s, waiting.Name) {
		r.prefer = r.preferences(s,
			slices.DeleteFunc(r.among(queue), func(name string) bool { return name == waiting.Name }), 0)
		if n, refusal := a.admit(waiting.Name); refusal == nil {
			c.Taken = append(c.Taken, r.take(n))
		}
	}
	r.prefer = r.preferences(s, r.among(queue), r.Width-len(r.out))
	return c
}

// Confirm judges afresh a node that has been taken, but not touched, and reports whether it may still go.
func (r *Roll) Confirm(s *cluster.Snapshot, node string) bool {
	n, refusal := r.newAdmission(s).admit(node)
	if refusal != nil {
		return false
	}
	r.Update(n)
	return true
}

// among returns those of some nodes that are pending.
func (r *Roll) among(names []string) []string {
	return cluster.Filter(names, func(name string) bool { return slices.Contains(r.pending, name) })
}

func (r *Roll) take(n *plan.Node) *plan.Node {
	r.drop(n.Name)
	r.out = append(r.out, Outage{Node: n.Name})
	r.Update(n)
	return n
}

func (r *Roll) drop(node string) {
	is := func(name string) bool { return name == node }
	r.pending = slices.DeleteFunc(r.pending, is)
	r.deferred = slices.DeleteFunc(r.deferred, is)
}

// hasRoomFor counts against the width the pending nodes that are in maintenance already, unless they are being
// left out.
func (r *Roll) hasRoomFor(s *cluster.Snapshot, name string) bool {
	if len(r.out) >= r.Width || inMaintenance(s, name) {
		return len(r.out) < r.Width
	}
	return len(r.out)+len(cluster.Filter(r.pending, func(other string) bool {
		return inMaintenance(s, other) && (!r.SkipBlocked || !slices.Contains(r.deferred, other))
	})) < r.Width
}

func inMaintenance(s *cluster.Snapshot, name string) bool {
	return s.Node(name) != nil && undo.InMaintenance(s, s.Node(name))
}

// admit plans a node, and says why it may not go now, if so. The plan is nil if none was needed to tell.
func (a admission) admit(name string) (*plan.Node, *Refusal) {
	if refusal := a.refuseUnplanned(name); refusal != nil {
		return nil, refusal
	}
	hints := a.Hints(name)
	n := a.planNode(a.planner, name, hints)
	if others := hints.OtherNodes(); len(others) > 0 &&
		(n.Blocked() || n.Awaits != "" || len(costsOf(n)) > 0) {
		hints.Earlier = nil
		hints.Later = nil
		hints.Rolled = append(hints.Rolled, others...)
		if alone := a.planNode(a.allBack(), name, hints); alone.Blocked() {
			n = alone
		} else if worse := worseThan(n, alone); worse != "" {
			return n, refuse(name, report.ReasonOthersOut, "it cannot go beside %s: %s", text.Some(others), worse)
		}
	}
	if blockers := n.Report().AllBlockers(); len(blockers) > 0 {
		refusal := refuse(name, blockers[0].Reason, "it is blocked: %s", describe(blockers[0], name))
		refusal.Plan = n
		return n, refusal
	}
	return n, a.refuseLate(name, n.Timing.End)
}

func (a admission) refuseUnplanned(name string) *Refusal {
	s := a.planner.Snapshot()
	if s.Node(name) == nil {
		refusal := refuse(name, report.ReasonNodeUnreachable, "it has been deleted")
		refusal.Plan = &plan.Node{Name: name, Blockers: []report.Finding{refusal.Finding}}
		return refusal
	}
	if why := a.DrainedByOther(s.Node(name)); why != nil {
		refusal := refuse(name, why.Reason, "%s", why.Message)
		refusal.Remedies = why.Remedies
		refusal.Plan = &plan.Node{Name: name, Blockers: []report.Finding{refusal.Finding}, InMaintenance: true}
		return refusal
	}
	if refusal := a.refuseLate(name, estimate.Range{}); refusal != nil {
		return refusal
	}
	for i, o := range a.out {
		switch vm := a.aged(o).VMMovingTo(name); {
		case o.Node == name:
			return nil // It has had its turn at the rest.
		case a.waits(i):
			return refuse(name, report.ReasonOthersOut, "%s is out, and waits for other nodes itself", o.Node)
		case vm != "":
			return refuse(name, report.ReasonArriving, "VM %s is on its way there", vm)
		}
	}
	// With no node out nothing would bring another choice, so the drain itself waits for such a VM.
	if vm := arriving(s, name); vm != "" && len(a.out) > 0 {
		return refuse(name, report.ReasonArriving, "VM %s is on its way there", vm)
	}
	return nil
}

// arriving names a VM that is starting on a node or migrating to it, or returns "".
func arriving(s *cluster.Snapshot, node string) string {
	for _, pod := range s.PodsOn(node) {
		if vmi := s.VMIOf(pod); vmi != nil && cluster.IsLauncher(pod) && !cluster.Finished(pod) && !vmi.IsFinal() {
			if migration := s.ActiveMigration(vmi); !vmi.IsRunning() ||
				migration != nil && vmi.Status.NodeName != node && s.TargetPod(vmi, migration) == pod {
				return cluster.Key(vmi)
			}
		}
	}
	return ""
}

// refuseLate refuses a node that, with a drain of this length, would not be back in time.
func (r *Roll) refuseLate(name string, drain estimate.Range) *Refusal {
	if r.Window == nil {
		return nil
	}
	reboot, _ := r.reboot()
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

// planNode adds the records at which a node's turn would end.
func (a admission) planNode(p *plan.Planner, name string, hints plan.RollHints) *plan.Node {
	n := p.WithHints(plan.Hints{RollHints: hints}).Drain(name)[0]
	node := p.Snapshot().Node(name)
	if _, unreadable := undo.ReadRoll(node); unreadable != nil && a.ID != "" {
		n.Block(unreadable.Why("node", node))
	}
	a.warnOfEarlierMaintenance(n, node)
	if !n.Blocked() {
		n.Blockers = undo.FindProblems(p.Snapshot(), name).Certain
	}
	return n
}

// describe words a node's blocker for a sentence about that node.
func describe(f report.Finding, node string) string {
	if f.Kind == report.KindNode && f.Name == node {
		return f.Message
	}
	return f.String()
}
