package lifecycle

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
)

// HostDisk names a disk of a guest's next boot that is an unshared file on its node, or returns "". The scheduler
// knows nothing of such a disk. Either the VM or the VMI may be nil.
func HostDisk(vm *cluster.VM, vmi *cluster.VMI) string {
	for _, volume := range cluster.NextBoot(vm, vmi).Spec.Volumes {
		if disk := volume.HostDisk; disk != nil && !ptr.Deref(disk.Shared, false) {
			return volume.Name
		}
	}
	return ""
}

// MayStartElsewhere reports whether a VM may be started while its node is out: whether it has no hostDisk.
func MayStartElsewhere(vm *cluster.VM) bool {
	return HostDisk(vm, nil) == ""
}

// NeedsPin reports whether a VM has a hostDisk on a node, and nothing yet that keeps it from starting on another.
func NeedsPin(s *cluster.Snapshot, vm *cluster.VM, node string) bool {
	if MayStartElsewhere(vm) || undo.IsPinned(vm, node) {
		return false
	}
	hostname := node
	if object := s.Node(node); object != nil {
		hostname = object.Labels[corev1.LabelHostname]
	}
	selected, found := vm.Spec.Template.Spec.NodeSelector[corev1.LabelHostname]
	return !found || selected != hostname
}

// WithPin returns a VM, which must have an undo record, as it will be started: pinned to a node, if it needs that.
func WithPin(s *cluster.Snapshot, vm *cluster.VM, node string) *cluster.VM {
	if !NeedsPin(s, vm, node) {
		return vm
	}
	pinned := vm.DeepCopy()
	undo.Pin(pinned)
	return pinned
}
