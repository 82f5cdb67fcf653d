package lifecycle

import (
	"slices"
	"time"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
)

// arrivalWindow is how soon after its arrival a guest's pause is blamed on its new node.
const arrivalWindow = 10 * time.Minute

// PausedArrivals returns, by node, a guest that a drain sent there and that an error has kept paused since. Such a
// node may not reach the storage, so it gets no more VMs. This reads only the cluster's state, so a later run avoids
// the same nodes.
func PausedArrivals(s *cluster.Snapshot) map[string]*cluster.VMI {
	found := map[string]*cluster.VMI{}
	for _, vmi := range s.VMIs {
		if found[vmi.Status.NodeName] == nil && pausedOnArrival(s, vmi) {
			found[vmi.Status.NodeName] = vmi
		}
	}
	return found
}

// pausedOnArrival reports whether an error has paused a guest soon after a drain migrated it to its node.
func pausedOnArrival(s *cluster.Snapshot, vmi *cluster.VMI) bool {
	state := vmi.Status.MigrationState
	migratedHere := state != nil && state.TargetNode == vmi.Status.NodeName
	if !migratedHere || !vmi.IsRunning() {
		return false
	}
	paused := cluster.PausedByError(vmi)
	if paused == nil {
		return false
	}
	if state.EndTimestamp != nil && paused.LastTransitionTime.Sub(state.EndTimestamp.Time) > arrivalWindow {
		return false
	}
	listedByDrainOfSource := undo.OfNode(s, state.SourceNode).Resident(vmi.Namespace, vmi.Name) != nil
	return movedByUs(s, vmi) || listedByDrainOfSource
}

// movedByUs reports whether vmdrain created the last migration of a VMI, which must have had one.
func movedByUs(s *cluster.Snapshot, vmi *cluster.VMI) bool {
	return slices.ContainsFunc(s.MigrationsOf(vmi), func(m *cluster.Migration) bool {
		return m.UID == vmi.Status.MigrationState.MigrationUID && m.Labels[undo.SourcePodLabel] != ""
	})
}
