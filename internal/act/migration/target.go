package migration

import (
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/lifecycle"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// unpreparedMemory is how long a node gets no migrations after its virt-handler left one unprepared. A roll
// lasts for hours.
const unpreparedMemory = 10 * time.Minute

// updateUnfitNodes finds the nodes that are to get no more guests: those on which an error has
// paused a guest as it arrived, and those that have lately left a migration unprepared.
func (m *Migrator) updateUnfitNodes(s *cluster.Snapshot) {
	m.pausedOnArrival = lifecycle.PausedArrivals(s)
	maps.DeleteFunc(m.unpreparedNodes, func(_ string, seen time.Time) bool {
		return s.Now.Sub(seen) > unpreparedMemory
	})
}

// isUnprepared reports whether a node's virt-handler has lately left a migration unprepared.
func (m *Migrator) isUnprepared(node string) bool {
	_, found := m.unpreparedNodes[node]
	return found
}

// whyUnfit says why a migration must not go on to the node on which its target pod has landed, or returns "".
// That happens where KubeVirt cannot be steered, and where the node has become unfit since.
func (m *Migrator) whyUnfit(s *cluster.Snapshot, name string, state *copyState) string {
	node := s.Node(name)
	if node == nil {
		return ""
	}
	switch {
	case undo.InMaintenance(s, node):
		return "which is in maintenance"
	case m.pausedOnArrival[name] != nil:
		return "where an I/O error has paused VM " + cluster.Key(m.pausedOnArrival[name])
	case m.isUnprepared(name) && !handedOff(state):
		return "whose virt-handler has left another migration unprepared"
	}
	return ""
}

// headsForUnfitNode reports whether a migration that has no target pod yet may get one on a node that has become unfit
// since it was created. KubeVirt hands a target over within moments, so to wait and see would be too late.
func (m *Migrator) headsForUnfitNode(s *cluster.Snapshot, move Move, migration *cluster.Migration) bool {
	unfit := slices.Collect(maps.Keys(m.unpreparedNodes))
	unfit = slices.AppendSeq(unfit, maps.Keys(m.pausedOnArrival))
	if len(unfit) == 0 {
		return false
	}
	hostname, steered := migration.Spec.AddedNodeSelector[corev1.LabelHostname]
	if !steered {
		// It may land anywhere, but to cancel it helps only if the next one is steered.
		return move.NodeSelector[corev1.LabelHostname] != "" && s.SupportsMigrationTarget()
	}
	return slices.ContainsFunc(unfit, func(name string) bool {
		node := s.Node(name)
		return node != nil && node.Labels[corev1.LabelHostname] == hostname
	})
}

// barredByTarget reports whether, and why, a move would or might take its guest to a node that is to get no more.
func (m *Migrator) barredByTarget(s *cluster.Snapshot, move Move) (reconcile.Wait, bool) {
	if m.isUnprepared(move.Target) {
		// It is quiet since the next plan looks for another target.
		return reconcile.WaitFor(move.ref(), reconcile.Failed, report.ReasonTargetStuck,
			"it is not sent to %s, whose virt-handler has left another migration unprepared", move.Target).
			Quiet().
			WithRemedy(virtHandlerRemedy(move.Target)), true
	}
	for _, name := range slices.Sorted(maps.Keys(m.pausedOnArrival)) {
		node := s.Node(name)
		possibleTarget := node != nil && !node.Spec.Unschedulable && name != move.source()
		if !possibleTarget {
			continue
		}
		mayLandAnywhere := move.Target == "" || !s.SupportsMigrationTarget()
		if move.Target == name || mayLandAnywhere {
			return reconcile.WaitFor(move.ref(), reconcile.Failed, report.ReasonIOError,
					"it is not migrated while it could land on %s, where an I/O error has paused VM %s",
					name, cluster.Key(m.pausedOnArrival[name])).
					WithRemedy(remedy.Advise("mend the storage on %s, or keep VMs off it", name).
						Kubectl("cordon", name)),
				true
		}
	}
	return reconcile.Wait{}, false
}

// nodesToAvoid lists, for each VMI, the nodes that it has failed to reach or that prepare no target.
func (m *Migrator) nodesToAvoid() map[types.UID][]string {
	avoid := map[types.UID][]string{}
	unprepared := slices.Sorted(maps.Keys(m.unpreparedNodes))
	for vmi, h := range m.histories {
		if len(h.failedTargets)+len(unprepared) > 0 {
			avoid[vmi] = slices.Concat(h.failedTargets, unprepared)
		}
	}
	return avoid
}
