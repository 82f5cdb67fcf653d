package plan

import (
	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/lifecycle"
)

func pausedGuestNames(s *cluster.Snapshot) map[string]string {
	names := map[string]string{}
	for node, vmi := range lifecycle.PausedArrivals(s) {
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
			n.Warn("VM %s has to wait for its backup %s: KubeVirt begins no migration until that has ended",
				vm.Ref(), backup)
		case vm.ShutsDown() && vm.After == "" && !vm.Threatened():
			vm.After = "backup " + backup
			vm.Message += "; the drain first waits for its " + vm.After
		}
	}
}
