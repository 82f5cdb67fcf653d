package schedule

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
)

// lookahead bounds the plans that one choice makes in vain while a node is out. Its return will bring another choice.
const lookahead = 8

// Choice is what a roll does next.
type Choice struct {
	// TakenOut are the plans of the nodes that are now out.
	TakenOut []*plan.Node
	// Refused say why no more are. If no node is out, each is blocked or late.
	Refused []Refusal
}

// TakeOutNext takes out as many more nodes as the rules and the cluster allow, looking at the pending ones in
// their order.
func (r *Roll) TakeOutNext(s *cluster.Snapshot) Choice {
	return r.takeOutNext(plan.New(s, r.options, plan.Hints{}))
}

// takeOutNext is TakeOutNext for a snapshot that has a planner already.
func (r *Roll) takeOutNext(planner *plan.Planner) Choice {
	var choice Choice
	s := planner.Snapshot()
	check := r.newNodeCheck(planner)
	queue := r.queue(planner)
	// fallback is the first node that may go, but had better not yet. Any other that may go comes first.
	var fallback string
	plansInVain := 0
	for i, name := range queue {
		if len(r.out) > 0 && plansInVain >= lookahead {
			break
		}
		if !r.widthAllows(s, name) {
			continue
		}
		others := slices.Concat(queue[i+1:], r.stillPending(queue[:i]))
		r.prefer = r.preferredTargets(s, others, r.Width-len(r.out)-1)
		n, refusal := check.judge(name)

		canGoNow := refusal == nil && !r.letsOthersGoFirst(n)
		if canGoNow {
			r.takeOut(n)
			choice.TakenOut = append(choice.TakenOut, n)
			continue
		}
		if n != nil {
			plansInVain++
		}
		if refusal == nil {
			fallback = cmp.Or(fallback, name)
			r.deferIfTakingRoom(n)
			continue
		}
		choice.Refused = append(choice.Refused, *refusal)
		if r.holdsUpTheRest(refusal) {
			break
		}
		if refusal.isBlocked() || refusal.Late() {
			r.deferred = append(without(r.deferred, name), name)
		}
	}

	if fallback != "" && r.widthAllows(s, fallback) {
		r.prefer = r.preferredTargets(s, without(r.stillPending(queue), fallback), 0)
		n, refusal := check.judge(fallback)
		if refusal == nil {
			r.takeOut(n)
			choice.TakenOut = append(choice.TakenOut, n)
		}
	}
	r.prefer = r.preferredTargets(s, r.stillPending(queue), r.Width-len(r.out))
	return choice
}

// letsOthersGoFirst reports whether a node is taken only if no other can be: it could only move its VMs for now, or
// it would take the room that a later node needs.
func (r *Roll) letsOthersGoFirst(n *plan.Node) bool {
	return !r.InOrder && (n.WaitsBecause != "" || wouldTakeRoom(n))
}

// deferIfTakingRoom has a node looked at last from now on, if it would take the room that a later node needs.
func (r *Roll) deferIfTakingRoom(n *plan.Node) {
	if wouldTakeRoom(n) {
		r.deferred = append(without(r.deferred, n.Name), n.Name)
	}
}

// wouldTakeRoom reports whether a node that is still in service takes the room that a later node needs. One that is
// in maintenance already counts against the width, so the later node may be unable to go before it.
func wouldTakeRoom(n *plan.Node) bool { return n.TakesRoom != "" && !n.InMaintenance }

// holdsUpTheRest reports whether no node may overtake one that is refused. That is so in a roll that keeps its order,
// unless the node is blocked with no other out, and blocked nodes are skipped.
func (r *Roll) holdsUpTheRest(refusal *Refusal) bool {
	skipped := r.SkipBlocked && refusal.isBlocked() && len(r.out) == 0
	return r.InOrder && !skipped
}

// Recheck judges afresh a node that is out, but has not been touched, and reports whether it may still go.
func (r *Roll) Recheck(s *cluster.Snapshot, node string) bool {
	n, refusal := r.newNodeCheck(plan.New(s, r.options, plan.Hints{})).judge(node)
	if refusal != nil {
		return false
	}
	r.Update(n)
	return true
}

// stillPending returns those of some nodes that are pending.
func (r *Roll) stillPending(names []string) []string {
	if len(names) == 0 {
		return nil
	}
	return cluster.Filter(names, sets.New(r.pending...).Has)
}

// widthAllows reports whether one more node may go out. The pending nodes that are in maintenance already count as
// out, unless they are being skipped. To take one of those adds nothing, so for it they do not count.
func (r *Roll) widthAllows(s *cluster.Snapshot, name string) bool {
	if len(r.out) >= r.Width {
		return false
	}
	if inMaintenance(s, name) {
		return true
	}
	unavailable := len(r.out)
	for _, other := range r.pending {
		if !inMaintenance(s, other) {
			continue
		}
		skipped := r.SkipBlocked && slices.Contains(r.deferred, other)
		if !skipped {
			unavailable++
		}
	}
	return unavailable < r.Width
}

// inMaintenance reports whether a node exists, and a drain has taken it out.
func inMaintenance(s *cluster.Snapshot, name string) bool {
	node := s.Node(name)
	return node != nil && undo.InMaintenance(s, node)
}
