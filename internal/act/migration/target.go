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

// reviewTargets finds, once for each Step, the nodes that are to get no more guests.
func (m *Migrator) reviewTargets(s *cluster.Snapshot) {
	m.paused = lifecycle.PausedArrivals(s)
	maps.DeleteFunc(m.unprepared, func(_ string, seen time.Time) bool { return s.Now.Sub(seen) > unpreparedMemory })
}

// unfitTarget says why a migration must not go on to the node on which its target pod has landed, or returns "".
// That happens where KubeVirt cannot be steered, and where the node has become unfit since.
func (m *Migrator) unfitTarget(s *cluster.Snapshot, name string, state *copyState) string {
	_, unprepared := m.unprepared[name]
	node := s.Node(name)
	switch {
	case node == nil:
	case undo.InMaintenance(s, node):
		return "which is in maintenance"
	case m.paused[name] != nil:
		return "where an I/O error has paused VM " + cluster.Key(m.paused[name])
	case unprepared && !handedOff(state):
		return "whose virt-handler has left another migration unprepared"
	}
	return ""
}

// headsForUnfitNode reports whether a migration that has no target pod yet may get one on a node that has become unfit
// since it was created. KubeVirt hands a target over within moments, so to wait and see would be too late.
func (m *Migrator) headsForUnfitNode(s *cluster.Snapshot, move Move, migration *cluster.Migration) bool {
	unfit := slices.Concat(slices.Collect(maps.Keys(m.unprepared)), slices.Collect(maps.Keys(m.paused)))
	if len(unfit) == 0 {
		return false
	}
	hostname, steered := migration.Spec.AddedNodeSelector[corev1.LabelHostname]
	if !steered {
		return move.Steer[corev1.LabelHostname] != "" && s.CanSteer()
	}
	return slices.ContainsFunc(unfit, func(name string) bool {
		return s.Node(name) != nil && s.Node(name).Labels[corev1.LabelHostname] == hostname
	})
}

// barredByTarget returns the hold of a move that would, or might, take its guest to a node that is to get no more.
func (m *Migrator) barredByTarget(s *cluster.Snapshot, move Move) (reconcile.Wait, bool) {
	if _, unprepared := m.unprepared[move.Target]; unprepared {
		// It is quiet since the next plan looks for another target.
		return reconcile.WaitFor(move.ref(), reconcile.Failed, report.ReasonTargetStuck,
			"it is not sent to %s, whose virt-handler has left another migration unprepared", move.Target).
			Quiet().
			WithRemedy(handlerOn(move.Target)), true
	}
	for _, name := range slices.Sorted(maps.Keys(m.paused)) {
		node := s.Node(name)
		if node == nil || node.Spec.Unschedulable || name == move.source() {
			continue
		}
		if move.Target == name || move.Target == "" || !s.CanSteer() {
			return reconcile.WaitFor(move.ref(), reconcile.Failed, report.ReasonIOError,
				"it is not migrated while it could land on %s, where an I/O error has paused VM %s",
				name, cluster.Key(m.paused[name])).
				WithRemedy(remedy.Say("mend the storage on %s, or keep VMs off it", name).Kubectl("cordon", name)), true
		}
	}
	return reconcile.Wait{}, false
}

// avoid lists, for each VMI, the nodes that it has failed to reach or that prepare no target.
func (m *Migrator) avoid() map[types.UID][]string {
	avoid := map[types.UID][]string{}
	unprepared := slices.Sorted(maps.Keys(m.unprepared))
	for vmi, h := range m.histories {
		if len(h.avoid)+len(unprepared) > 0 {
			avoid[vmi] = slices.Concat(h.avoid, unprepared)
		}
	}
	return avoid
}
