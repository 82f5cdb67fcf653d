package schedule

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
)

// standing says how far into maintenance a node is, furthest first.
type standing int

const (
	// emptied is a node that a drain has verified. It may be in the middle of a reboot.
	emptied standing = iota
	// begun is a node at which an earlier run stopped.
	begun
	begunByHand
	inService
)

// load is what a node's drain has to move.
type load struct {
	vms, memory int64
	seconds     float64
}

func loadOf(p *plan.Planner, node string) (l load) {
	for _, vmi := range p.Snapshot().VMIsOn(node) {
		if !vmi.IsFinal() {
			takes, _ := p.MigrationModel().Migration(vmi)
			l.vms = l.vms + 1
			l.memory = l.memory + cluster.GuestMemory(vmi)
			l.seconds = l.seconds + takes.Seconds()
		}
	}
	return l
}

// standingOf also returns the turn that an earlier run gave the node. One that waited for another's storage
// must do so again.
func (r *Roll) standingOf(s *cluster.Snapshot, name string) (_ standing, turn int) {
	node := s.Node(name)
	if node == nil || node.Annotations[undo.Annotation] == "" {
		return inService, 0
	}
	stands := begunByHand
	if place := undo.PlaceIn(node, r.ID); place != nil {
		stands = begun
		turn = place.Turn
	}
	if record, _ := undo.ReadNode(node); record != nil && record.Drained && undo.InMaintenance(s, node) {
		stands = emptied
	}
	return stands, turn
}

// queue returns the pending nodes in the order in which they are looked at. Those that are
// in maintenance already come first. Then the emptiest, since the VMs of the first nodes move
// twice. Once a node is finished, a wide roll takes the longest first, so that the last ones end together.
func (r *Roll) queue(p *plan.Planner) []string {
	type rank struct {
		load
		deferred, turn int
		standing       standing
	}
	ranks := map[string]rank{}
	for _, name := range r.pending {
		stands, turn := r.standingOf(p.Snapshot(), name)
		ranks[name] = rank{loadOf(p, name), slices.Index(r.deferred, name), turn, stands}
	}
	return slices.SortedStableFunc(slices.Values(r.pending), func(a, b string) int {
		x := ranks[a]
		y := ranks[b]
		first := cmp.Or(cmp.Compare(x.deferred, y.deferred), cmp.Compare(x.standing, y.standing),
			cmp.Compare(x.turn, y.turn))
		switch {
		case first != 0, r.InOrder:
			return first
		case r.Width > 1 && len(r.finished) > 0:
			return cmp.Or(cmp.Compare(y.seconds, x.seconds), cmp.Compare(a, b))
		}
		return cmp.Or(cmp.Compare(x.vms, y.vms), cmp.Compare(x.memory, y.memory), cmp.Compare(a, b))
	})
}

// preferences returns where VMs should go, given the nodes that are to come and how many of those could be taken now.
// Best is a node that the roll will not touch again. Worst is the next in line, which a VM on its way there
// would hold up.
func (r *Roll) preferences(s *cluster.Snapshot, queue []string, free int) [][]string {
	var done []string
	busy := sets.New(r.pending...).Insert(nodesOf(r.out)...)
	for _, node := range s.Nodes {
		if !busy.Has(node.Name) {
			done = append(done, node.Name)
		}
	}
	next := queue[:min(max(free, 0), len(queue))]
	rest := queue[min(max(free, 0), len(queue)):]
	// Where the rest do not divide by the width, some have time to spare. The VMs that
	// have to move twice go to the fullest of them, which are then the first to be taken.
	spare := 0
	if len(r.finished) == 0 && !r.InOrder && len(rest) > r.Width {
		spare = (r.Width - len(rest)%r.Width) % r.Width
	}
	groups := [][]string{done, rest[len(rest)-spare:], rest[:len(rest)-spare]}
	for _, name := range slices.Backward(next) {
		groups = append(groups, []string{name})
	}
	return groups
}
