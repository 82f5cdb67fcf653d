package lifecycle

import (
	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
)

// MayHaveLostPower returns the VMIs that a shutdown had yet to stop, and that still say that they run, on a node that
// has gone down or rebooted since. KubeVirt fails them once the node is back, and they do not start by themselves.
func MayHaveLostPower(s *cluster.Snapshot, name string) []*cluster.VMI {
	node := s.Node(name)
	record := undo.OfNode(s, name)
	if node == nil || record == nil || record.PowerCut == nil {
		return nil
	}
	// A control plane that has just started still shows every node as Ready.
	isSilent := s.Now.Sub(cluster.Heartbeat(node)) > cluster.HeartbeatLimit
	hasRebooted := node.Status.NodeInfo.BootID != record.PowerCut.BootID
	if cluster.NodeReady(node) && !isSilent && !hasRebooted {
		return nil
	}
	return cluster.Filter(ResidentVMIs(s, name), func(vmi *cluster.VMI) bool {
		return record.AwaitedPowerCut(vmi.UID) && vmi.Status.NodeName == name && !vmi.IsFinal()
	})
}
