package lifecycle

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
)

// NotedState is what has become of a VM that is on a node's note.
type NotedState int

const (
	// NotedRunning means that it still runs on the node, as far as the cluster knows.
	NotedRunning NotedState = iota
	// NotedEnding means that it is on its way down.
	NotedEnding
	// NotedLost means that it went down against its owner's wish, and needs a record to be brought back by.
	NotedLost
	// NotedSettled means that it has moved, has been stopped by its owner, or has that record.
	NotedSettled
)

// StateOfNoted judges a noted VM.
func StateOfNoted(s *cluster.Snapshot, node string, noted undo.NotedVM) NotedState {
	vm := s.VMs.Get(noted.Namespace, noted.Name)
	vmi := s.VMIs.Get(noted.Namespace, noted.Name)
	pod := podByUID(s.PodsOn(node), noted.Pod)
	record := undo.OfNode(s, node)
	same := vmi != nil && vmi.UID == noted.VMI
	// Only a recovery asks about a node that has been deleted.
	fenced := s.Node(node) == nil || record != nil && record.Fence != nil
	cause := s.EndingOf(noted.VMI).Cause
	// On a dead node, people delete a VMI to get its VM going.
	byOwner := !fenced && (cause == cluster.EndStopped || cause == cluster.EndPoweredOff)
	switch {
	case vm == nil || vm.UID != noted.VM || WantedOff(vm) || hasOwnRecord(s, vm, node, noted),
		same && vmi.Status.NodeName != node:
		return NotedSettled
	case same && vmi.Status.Phase == virtv1.Failed && !cluster.Terminating(vmi):
		return NotedLost // An owner's stop would have deleted it.
	case byOwner,
		vmi != nil && !same && (vmi.IsFinal() || cluster.TrueCondition(vmi, virtv1.VirtualMachineInstanceReady) != nil):
		return NotedSettled
	case same && !vmi.IsFinal() && pod != nil && !cluster.Terminating(pod):
		return NotedRunning
	// Until the pod ends too, nothing tells an eviction from a guest that has shut itself down.
	case same && !vmi.IsFinal(), pod != nil && !cluster.Terminating(pod) && !cluster.GuestContainerEnded(pod):
		return NotedEnding
	case fenced:
		return NotedLost
	case RunStrategy(vm) == virtv1.RunStrategyManual && (vmi == nil || cluster.Terminating(vmi)) &&
		len(vm.Status.StateChangeRequests) == 0:
		return NotedSettled // KubeVirt keeps the VMI of such a VM until it is asked to stop it.
	}
	return NotedLost
}

func podByUID(pods []*corev1.Pod, uid types.UID) *corev1.Pod {
	if i := slices.IndexFunc(pods, func(pod *corev1.Pod) bool { return pod.UID == uid }); i >= 0 {
		return pods[i]
	}
	return nil
}

// hasOwnRecord does not count a restart of ours, which the other tool's eviction may have overtaken.
func hasOwnRecord(s *cluster.Snapshot, vm *cluster.VM, node string, noted undo.NotedVM) bool {
	record, unreadable := undo.ReadVM(vm)
	switch {
	case record == nil:
		return unreadable != nil
	case record.Node != node:
		return undo.VoucherOf(s, record.Node).Owes(vm)
	}
	return record.Intent == undo.Stop || record.Intent == undo.Start && record.VMI == noted.VMI
}

// VMsToNote returns those of a node's VMs that another tool's drain could leave off.
func VMsToNote(s *cluster.Snapshot, node string) (noted []undo.NotedVM) {
	for _, vmi := range s.VMIsOn(node) {
		vm := s.VMOf(vmi)
		pod := s.Launcher(vmi)
		if vm == nil || pod == nil || vmi.IsFinal() || cluster.Terminating(vmi) {
			continue
		}
		if strategy := RunStrategy(vm); strategy == virtv1.RunStrategyManual ||
			strategy == virtv1.RunStrategyRerunOnFailure && shutsDownOnEviction(s, vmi) {
			noted = append(noted, undo.NotedVM{
				Namespace: vmi.Namespace,
				Name:      vmi.Name,
				VM:        vm.UID,
				VMI:       vmi.UID,
				Pod:       pod.UID,
			})
		}
	}
	return noted
}
