package fit

import (
	"cmp"
	"slices"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// occupants has the launchers that a search for room might move. A large cluster has thousands, of which a search
// tries few, so each is looked into only when its turn comes.
type occupants struct {
	forecast *Forecast
	movable  Movable
	onNode   cache[int, []*occupant]
	bySize   cache[nodeResource, []sizedOccupant]
}

// occupant is a launcher on a node that a pod might go to.
type occupant struct {
	*placedPod
	// successor is the pod that it would migrate into. It is nil until that has been asked for, and if it must stay.
	successor *roomPod
	mustStay  bool
	// unavailable is set while a search has moved it, or has tried all that follows from moving it.
	unavailable bool
}

// sizedOccupant is an occupant, and how much it holds of one resource.
type sizedOccupant struct {
	*occupant
	amount int64
}

// nodeResource is one resource of one node.
type nodeResource struct{ node, column int }

func newOccupants(f *Forecast, movable Movable) *occupants {
	return &occupants{
		forecast: f,
		movable:  movable,
		onNode:   cache[int, []*occupant]{},
		bySize:   cache[nodeResource, []sizedOccupant]{},
	}
}

// launchersOn returns the launchers of the snapshot that still hold room on node n.
func (f *Forecast) launchersOn(n int) []*placedPod {
	var launchers []*placedPod
	for _, pod := range f.model.snapshot.PodsOn(f.model.nodes[n].Name) {
		if !cluster.IsLauncher(pod) {
			continue
		}
		if placed := f.placedPodFor(pod); placed != nil {
			launchers = append(launchers, placed)
		}
	}
	return launchers
}

// largestFirst returns the occupants that hold some of a resource on a node.
func (all *occupants) largestFirst(r nodeResource) []sizedOccupant {
	return all.bySize.get(r, func() []sizedOccupant {
		var sized []sizedOccupant
		for _, o := range all.on(r.node) {
			if i := slices.IndexFunc(o.needs, func(need resourceNeed) bool { return need.column == r.column }); i >= 0 {
				sized = append(sized, sizedOccupant{occupant: o, amount: o.needs[i].amount})
			}
		}
		slices.SortStableFunc(sized, func(a, b sizedOccupant) int { return cmp.Compare(b.amount, a.amount) })
		return sized
	})
}

func (all *occupants) on(n int) []*occupant {
	return all.onNode.get(n, func() []*occupant {
		var found []*occupant
		for _, launcher := range all.forecast.launchersOn(n) {
			found = append(found, &occupant{placedPod: launcher})
		}
		return found
	})
}

// mayMove reports whether an occupant can be moved, and gives it its successor if so. One whose migration might not
// fit where the forecast says is of no use in making room.
func (all *occupants) mayMove(o *occupant) bool {
	if o.successor != nil || o.mustStay {
		return !o.mustStay
	}
	f := all.forecast
	request, movable := all.movable(o.pod)
	if !movable {
		o.mustStay = true
		return false
	}
	pod := f.newRoomPod(request)
	pod.nodes = cluster.Filter(pod.nodes, func(n int) bool { return f.model.uncertaintyOn(pod.pendingPod, n) == "" })
	o.successor = pod
	o.mustStay = len(pod.nodes) == 0
	return !o.mustStay
}

// fewestToFree returns the fewest occupants whose going could free an amount of a resource, or unlimited.
func (all *occupants) fewestToFree(r nodeResource, amount int64) int {
	count := 0
	for _, o := range all.largestFirst(r) {
		if o.mustStay || o.unavailable {
			continue
		}
		count++
		amount -= o.amount
		if amount <= 0 {
			return count
		}
	}
	return unlimited
}

// inOrderToTry returns the occupants that could help to free an amount of a resource. First come those that would
// free it alone, from the smallest, since that is the easiest to place. The others follow from the largest.
func (all *occupants) inOrderToTry(r nodeResource, amount int64) []*occupant {
	var enough, others []*occupant
	for _, o := range all.largestFirst(r) {
		switch {
		case o.mustStay || o.unavailable:
			continue
		case o.amount >= amount:
			enough = append(enough, o.occupant)
		default:
			others = append(others, o.occupant)
		}
	}
	slices.Reverse(enough)
	return append(enough, others...)
}
