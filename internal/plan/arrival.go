package plan

import (
	"slices"
	"time"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
)

// arrivalWindow is how soon after its arrival a guest's pause is blamed on its new node.
const arrivalWindow = 10 * time.Minute

// PausedArrivals returns, by node, a guest that a drain sent there and that an error has kept paused since.
// Such a node may not reach the storage, so it gets no more. The next run finds the same nodes.
func PausedArrivals(s *cluster.Snapshot) map[string]*cluster.VMI {
	found := map[string]*cluster.VMI{}
	for _, vmi := range s.VMIs {
		if found[vmi.Status.NodeName] == nil && pausedOnArrival(s, vmi) {
			found[vmi.Status.NodeName] = vmi
		}
	}
	return found
}

func pausedOnArrival(s *cluster.Snapshot, vmi *cluster.VMI) bool {
	state := vmi.Status.MigrationState
	if state == nil || state.TargetNode != vmi.Status.NodeName || !vmi.IsRunning() {
		return false
	}
	paused := cluster.PausedByError(vmi)
	if paused == nil {
		return false
	}
	if state.EndTimestamp != nil && paused.LastTransitionTime.Sub(state.EndTimestamp.Time) > arrivalWindow {
		return false
	}
	return movedByUs(s, vmi) || undo.OfNode(s, state.SourceNode).Resident(vmi.Namespace, vmi.Name) != nil
}

// movedByUs reports whether the last migration of a VMI that has had one is one of ours.
func movedByUs(s *cluster.Snapshot, vmi *cluster.VMI) bool {
	return slices.ContainsFunc(s.MigrationsOf(vmi), func(m *cluster.Migration) bool {
		return m.UID == vmi.Status.MigrationState.MigrationUID && m.Labels[undo.SourcePodLabel] != ""
	})
}

func pausedGuestNames(s *cluster.Snapshot) map[string]string {
	names := map[string]string{}
	for node, vmi := range PausedArrivals(s) {
		names[node] = cluster.Key(vmi)
	}
	return names
}

// finalizingFrom returns the VMIs that have left a node, and whose migration has yet to complete.
func finalizingFrom(s *cluster.Snapshot, node string) []*cluster.VMI {
	var vmis []*cluster.VMI
	for _, m := range s.Migrations {
		if m.IsFinal() {
			continue
		}
		vmi := s.VMIs.Get(m.Namespace, m.Spec.VMIName)
		if vmi != nil && vmi.IsRunning() && cluster.Finalizing(vmi) && vmi.Status.MigrationState.SourceNode == node {
			vmis = append(vmis, vmi)
		}
	}
	return vmis
}

// awaitRoom holds back the restarts that may count on the room or the quota of a launcher which is about to
// end, in case it never does.
func (d *drain) awaitRoom(n *Node) {
	for _, vm := range n.VMs {
		if !vm.ShutsDown() || vm.Target == "" {
			continue
		}
		hasQuota := len(d.snapshot.Quotas.In(vm.Namespace)) > 0
		for _, pod := range d.exiting {
			if pod.Spec.NodeName == vm.Target || hasQuota && pod.Namespace == vm.Namespace {
				vm.AfterPod = cluster.Key(pod)
			}
		}
	}
}

// foreseeBackups says which VMs have to wait for a backup.
func (d *drain) foreseeBackups(n *Node) {
	for _, vm := range n.VMs {
		if vm.VMI == nil || vm.Underway {
			continue
		}
		backup := cluster.BackupInProgress(vm.VMI)
		switch {
		case backup == "":
		case vm.Migrates():
			n.warn("VM %s has to wait for its backup %s: KubeVirt begins no migration until that has ended",
				vm.Ref(), backup)
		case vm.ShutsDown() && vm.After == "" && !vm.Threatened():
			vm.After = "backup " + backup
			vm.Message += "; the drain first waits for its " + vm.After
		}
	}
}
