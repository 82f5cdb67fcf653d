package lifecycle

import (
	"k8s.io/apimachinery/pkg/types"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
)

// IsReplica reports whether a VMI, which may be nil, belongs to a replica set that will replace it.
func IsReplica(vmi *cluster.VMI) bool {
	return vmi != nil && cluster.ControlledBy(vmi, "VirtualMachineInstanceReplicaSet")
}

// ReplicasOf counts the running and the Ready VMIs of a replica set, but for those that have been told to go.
func ReplicasOf(s *cluster.Snapshot, namespace string, set types.UID) undo.Replicas {
	count := undo.Replicas{Set: set}
	for _, vmi := range s.VMIs.In(namespace) {
		if cluster.ControllerUID(vmi) != set || !staysUp(s, vmi) {
			continue
		}
		count.Running++
		if cluster.GuestReady(vmi) {
			count.Ready++
		}
	}
	return count
}

// staysUp reports whether a VMI runs, and its launcher is not being deleted.
func staysUp(s *cluster.Snapshot, vmi *cluster.VMI) bool {
	pod := s.Launcher(vmi)
	return vmi.IsRunning() && pod != nil && !cluster.Terminating(pod)
}

// AwaitsReplacement reports whether a resident is a VMI of a replica set that is short of what it had before
// that VMI's restart.
func AwaitsReplacement(s *cluster.Snapshot, resident undo.Resident) bool {
	before := resident.Replicas
	if before.Set == "" {
		return false
	}
	if vmi := s.VMIs.Get(resident.Namespace, resident.Name); vmi != nil && staysUp(s, vmi) {
		return false
	}
	now := ReplicasOf(s, resident.Namespace, before.Set)
	return now.Running < before.Running || now.Ready < before.Ready
}
