package migration

import (
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// slots counts, for one Step, the migrations in flight against the limits for one node, for all, and for a namespace.
type slots struct {
	perNode int
	// left is how many more may begin in the whole cluster.
	left        int
	takenByNode map[string]int
	// takenByOtherSteps counts the migrations of VMIs that are not among this Step's moves.
	takenByOtherSteps int
	// podsToCome counts, by namespace, the target pods that its quota does not show yet.
	podsToCome map[string]int
	// ranOut is set once a move has had to wait for a slot.
	ranOut bool
}

func (s *slots) hasFree(node string) bool { return s.left > 0 && s.takenByNode[node] < s.perNode }

func (s *slots) take(node string) {
	s.left--
	s.takenByNode[node]++
}

func (s *slots) hasQuota(move Move) bool { return s.podsToCome[move.VMI.Namespace] < move.QuotaSlots }

func (s *slots) takeQuota(move Move) { s.podsToCome[move.VMI.Namespace]++ }

// countSlots returns the slots that a Step begins with: KubeVirt's limits, or the user's --parallel shared
// among the source nodes, less what the migrations of other Steps take.
func (m *Migrator) countSlots(s *cluster.Snapshot, moves []Move) *slots {
	count := &slots{
		perNode:     s.OutboundSlots(),
		left:        m.options.Parallel,
		takenByNode: map[string]int{},
		podsToCome:  map[string]int{},
	}
	if m.options.Parallel == 0 {
		_, perCluster := s.MigrationLimits()
		count.left = max(perCluster, 1)
	}
	nodes := sets.New[string]()
	vmis := sets.New[types.UID]()
	for _, move := range moves {
		nodes.Insert(move.source())
		vmis.Insert(move.VMI.UID)
	}
	if sources := max(len(nodes), m.Sources); sources > 0 {
		shareRoundedUp := (m.options.Parallel + sources - 1) / sources
		count.perNode = max(count.perNode, shareRoundedUp)
	}
	for uid, h := range m.histories {
		ofOtherStep := h.current != nil && !vmis.Has(uid)
		if ofOtherStep && m.attemptTakesSlot(s, h.current) {
			count.take(h.current.source)
			count.takenByOtherSteps++
		}
	}
	return count
}

// attemptTakesSlot reports whether an attempt that another Step follows still takes a slot.
func (m *Migrator) attemptTakesSlot(s *cluster.Snapshot, a *attempt) bool {
	migration := s.Migrations.Get(a.migration.Namespace, a.migration.Name)
	if migration == nil {
		createdInThisRound := a.seen.Equal(s.Now)
		return createdInThisRound
	}
	vmi := s.VMIs.Get(a.migration.Namespace, a.migration.Spec.VMIName)
	vmiEnded := vmi == nil || vmi.IsFinal()
	if vmiEnded || migration.IsFinal() {
		return false
	}
	if stateOf(vmi, migration).TargetNode == vmi.Status.NodeName {
		// One whose VM has left keeps its slot until KubeVirt ends it. Before 1.9, one that finds none
		// free is not looked at again for 5 s. From 1.9 it is woken, so queueing it gains time.
		// KubeVirt knows nothing of the user's own limit, though, and would not queue it for that.
		return m.options.Parallel > 0 || !s.KubeVirtRelease().Since(1, 9, 0)
	}
	return takesSlot(s, vmi, migration)
}

// takesSlot reports whether a migration has a target pod, or is ours and about to get one.
// Any other may lie idle for long, and to count it would starve the rest.
func takesSlot(s *cluster.Snapshot, vmi *cluster.VMI, migration *cluster.Migration) bool {
	if s.TargetPod(vmi, migration) != nil {
		return true
	}
	return isOurs(migration) && blockingCondition(migration) == nil
}
