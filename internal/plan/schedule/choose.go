package schedule

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
)

// lookahead bounds the nodes that one choice passes over while another is out. Its return will bring another choice.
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
	s := planner.Snapshot()
	c := &chooser{nodeCheck: r.newNodeCheck(planner)}
	queue := r.queue(planner)
	for i, name := range queue {
		if c.hasLookedEnough(name) {
			break
		}
		if !r.widthAllows(s, name) {
			continue
		}
		others := slices.Concat(queue[i+1:], r.stillPending(queue[:i]))
		r.prefer = r.preferredTargets(s, others, r.Width-len(r.out)-1)
		refusal := c.consider(name)
		if refusal != nil && r.holdsUpTheRest(refusal) {
			break
		}
	}

	fallback := c.firstWaiting
	if len(r.out) == 0 {
		fallback = c.firstShortOfRoom
	}
	if fallback != "" && r.widthAllows(s, fallback) {
		r.prefer = r.preferredTargets(s, without(r.stillPending(queue), fallback), 0)
		if n, refusal := c.judge(fallback); refusal == nil {
			c.take(n)
		}
	}
	if len(r.out) == 0 {
		c.offerFlagsToBlocked()
	}
	r.prefer = r.preferredTargets(s, r.stillPending(queue), r.Width-len(r.out))
	return c.Choice
}

// chooser makes one choice.
type chooser struct {
	nodeCheck
	Choice
	// passedOver counts the nodes that were not taken for what a plan showed, or for lack of room.
	passedOver int
	// These may go, but any other that may comes first. The one could only move its VMs for now. The other would leave
	// a VM without room, and is taken only with no other node out.
	firstWaiting, firstShortOfRoom string
}

// hasLookedEnough reports whether the choice ends before a node. With none out, it has to find one, and looks at least
// at all that have not been deferred.
func (c *chooser) hasLookedEnough(next string) bool {
	if c.passedOver < lookahead {
		return false
	}
	canFallBack := c.firstShortOfRoom != "" && slices.Contains(c.roll.deferred, next)
	return len(c.roll.out) > 0 || canFallBack
}

// consider takes a node out, unless it had better go later, or is refused. It returns any refusal.
func (c *chooser) consider(name string) *Refusal {
	r := c.roll
	n, refusal := c.judge(name)
	switch {
	case refusal != nil:
		c.Refused = append(c.Refused, *refusal)
		r.rememberLackOfRoom(n, refusal)
		cannotGoAlone := refusal.isBlocked() || refusal.Late()
		if cannotGoAlone && !r.holdsUpTheRest(refusal) {
			r.deferNode(name)
		}
	case r.mayFindMoreRoomLater(n):
		c.firstShortOfRoom = cmp.Or(c.firstShortOfRoom, name)
		r.deferNode(name)
	case n.WaitsBecause != "" && !r.InOrder:
		c.firstWaiting = cmp.Or(c.firstWaiting, name)
	default:
		c.take(n)
		return nil
	}
	if n != nil || refusal.lacksRoom {
		c.passedOver++
	}
	return refusal
}

// offerFlagsToBlocked plans the blocked nodes again, with the flags that would help. That is worth its cost only when
// the roll can go no further.
func (c *chooser) offerFlagsToBlocked() {
	c.offersFlags = true
	for i, refusal := range c.Refused {
		if !refusal.isBlocked() {
			continue
		}
		if _, withOffers := c.judge(refusal.Name); withOffers != nil {
			c.Refused[i] = *withOffers
		}
	}
}

func (c *chooser) take(n *plan.Node) {
	c.roll.takeOut(n)
	c.TakenOut = append(c.TakenOut, n)
}

// rememberLackOfRoom spares a forecast planning a node again that can find no more room until another is back. Whether
// it takes a later node's room depends on the targets that it prefers, which may change sooner. The plan may be nil.
func (r *Roll) rememberLackOfRoom(n *plan.Node, refusal *Refusal) {
	foundNoRoom := refusal.lacksRoom && n != nil && n.TakesRoom == ""
	if foundNoRoom && r.lackingRoom != nil {
		r.lackingRoom[n.Name] = refusal
	}
}

// deferNode has a node looked at last from now on.
func (r *Roll) deferNode(name string) { r.deferred = append(without(r.deferred, name), name) }

// mayFindMoreRoomLater reports whether a node should let the others go first, since it would take the room that a
// later one needs, or move or stop VMs for lack of room. For the latter it is deferred only once: in a full cluster,
// every node would be at every choice.
func (r *Roll) mayFindMoreRoomLater(n *plan.Node) bool {
	// One that is in maintenance already counts against the width, so the others may be unable to go before it.
	if r.InOrder || n.InMaintenance {
		return false
	}
	if n.TakesRoom != "" {
		return true
	}
	lacksRoom := len(n.MakeRoom) > 0 || r.demands.StopsVMForLackOfRoom(n)
	return lacksRoom && !slices.Contains(r.deferred, n.Name)
}

// holdsUpTheRest reports whether no node may overtake one that is refused. That is so in a roll that keeps its order,
// unless the node is blocked with no other out, and blocked nodes are skipped. Where zones go in turn it is so for a
// node that waits for room, or its zone would fall behind.
func (r *Roll) holdsUpTheRest(refusal *Refusal) bool {
	if refusal.lacksRoom && r.demands.ZoneKey() != "" {
		return true
	}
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
