package migration

import (
	"cmp"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// slots counts the migrations in flight against the limits for one node and for all.
type slots struct {
	perNode, left int
	taken         map[string]int
	// elsewhere counts those that the moves of other Steps hold.
	elsewhere int
}

func (s *slots) free(node string) bool { return s.left > 0 && s.taken[node] < s.perNode }

func (s *slots) take(node string) {
	s.left--
	s.taken[node]++
}

// countSlots starts from KubeVirt's limits. A parallelism that the user chose is for all the nodes together.
func (m *Migrator) countSlots(s *cluster.Snapshot, moves []Move) *slots {
	_, perCluster := s.MigrationLimits()
	count := &slots{
		perNode: s.OutboundSlots(),
		left:    cmp.Or(m.options.Parallel, max(perCluster, 1)),
		taken:   map[string]int{},
	}
	nodes := sets.New[string]()
	vmis := sets.New[types.UID]()
	for _, move := range moves {
		nodes.Insert(move.source())
		vmis.Insert(move.VMI.UID)
	}
	if sources := max(len(nodes), m.Sources); sources > 0 {
		count.perNode = max(count.perNode, (m.options.Parallel+sources-1)/sources)
	}
	for uid, h := range m.histories {
		if h.current != nil && !vmis.Has(uid) && m.holdsSlot(s, h.current) {
			count.take(h.current.source)
			count.elsewhere++
		}
	}
	return count
}

// holdsSlot is for an attempt that the Step in hand does not follow.
func (m *Migrator) holdsSlot(s *cluster.Snapshot, a *attempt) bool {
	migration, vmi := s.Migrations.Get(a.migration.Namespace, a.migration.Name), s.VMIs.Get(a.migration.Namespace,
		a.migration.Spec.VMIName)
	switch {
	case migration == nil:
		return a.seen.Equal(s.Now)
	case vmi == nil || vmi.IsFinal() || migration.IsFinal():
		return false
	case stateOf(vmi, migration).TargetNode == vmi.Status.NodeName:
		// One whose VM has left holds its slot until KubeVirt ends it. Before 1.9, one that finds none
		// free is not looked at again for 5 s. From 1.9 it is woken, so queueing it gains time.
		// KubeVirt knows nothing of the user's own limit, though, and would not queue it for that.
		return m.options.Parallel > 0 || !s.KubeVirtRelease().Since(1, 9, 0)
	}
	return takesSlot(s, vmi, migration)
}

// takesSlot leaves out the migrations that may lie idle for long, or the others would starve.
func takesSlot(s *cluster.Snapshot, vmi *cluster.VMI, migration *cluster.Migration) bool {
	return s.TargetPod(vmi, migration) != nil || isOurs(migration) && heldBy(migration) == nil
}
