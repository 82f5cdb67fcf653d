package lifecycle

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
)

// A node's note lists the VMs that ran there before another tool drained it, or before it died.

// NotedState is what has become of a VM that is on a node's note.
type NotedState int

const (
	// NotedRunning means that it still runs on the node, as far as the cluster knows.
	NotedRunning NotedState = iota
	// NotedEnding means that it is going down.
	NotedEnding
	// NotedLost means that it went down against its owner's wish, and needs an undo record to be brought back by.
	NotedLost
	// NotedSettled means that it has moved, has been stopped by its owner, or has that record.
	NotedSettled
)

// StateOfNoted says what has become of a VM that is on a node's note.
//
// It differs from JudgeEnd on an end that left no trace. A VM is noted because something is about to take it down, so
// here such an end counts as a loss.
func StateOfNoted(s *cluster.Snapshot, node string, noted undo.NotedVM) NotedState {
	vm := s.VMs.Get(noted.Namespace, noted.Name)
	if vm == nil || vm.UID != noted.VM {
		return NotedSettled // It has been deleted.
	}
	if WantedOff(vm) || hasRecordToReturnBy(s, vm, node, noted) {
		return NotedSettled
	}

	vmi := s.VMIs.Get(noted.Namespace, noted.Name)
	sameVMI := vmi != nil && vmi.UID == noted.VMI
	replaced := vmi != nil && !sameVMI
	fenced := isFencedOrDeleted(s, node)
	// On a dead node, people delete a VMI to get its VM going, and not to stop it.
	stoppedByOwner := !fenced && judgeEnding(s.ObservedEndOf(noted.VMI), podRemoval{}).Verdict == VerdictStopped
	switch {
	case sameVMI && vmi.Status.NodeName != node:
		return NotedSettled
	case sameVMI && failedUnasked(vmi):
		return NotedLost
	case stoppedByOwner:
		return NotedSettled
	case replaced && hasHadItsBoot(vmi):
		return NotedSettled
	}

	pod := podByUID(s.PodsOn(node), noted.Pod)
	podStays := pod != nil && !cluster.Terminating(pod)
	vmiRuns := sameVMI && !vmi.IsFinal()
	switch {
	case vmiRuns && podStays:
		return NotedRunning
	case vmiRuns:
		return NotedEnding
	case podStays && !cluster.GuestContainerEnded(pod):
		// Until the pod ends too, nothing tells an eviction from a guest that has shut itself down.
		return NotedEnding
	case !fenced && manualVMWasStopped(vm, vmi):
		return NotedSettled
	}
	return NotedLost
}

// isFencedOrDeleted reports whether the recover command has marked a node as powered off, or the Node has been
// deleted.
func isFencedOrDeleted(s *cluster.Snapshot, node string) bool {
	if s.Node(node) == nil {
		return true
	}
	record := undo.OfNode(s, node)
	return record != nil && record.Fence != nil
}

// hasHadItsBoot reports whether a VMI is past its start: it is Ready, or has ended.
func hasHadItsBoot(vmi *cluster.VMI) bool {
	return vmi.IsFinal() || cluster.TrueCondition(vmi, virtv1.VirtualMachineInstanceReady) != nil
}

// manualVMWasStopped reports whether a VM has the run strategy Manual, and has lost its VMI with no request pending.
// KubeVirt keeps the VMI of such a VM until it is asked to stop it. The VMI may be nil.
func manualVMWasStopped(vm *cluster.VM, vmi *cluster.VMI) bool {
	if RunStrategy(vm) != virtv1.RunStrategyManual {
		return false
	}
	deleted := vmi == nil || cluster.Terminating(vmi)
	return deleted && len(vm.Status.StateChangeRequests) == 0
}

func podByUID(pods []*corev1.Pod, uid types.UID) *corev1.Pod {
	for _, pod := range pods {
		if pod.UID == uid {
			return pod
		}
	}
	return nil
}

// hasRecordToReturnBy reports whether a noted VM has an undo record that will bring it back, or one that cannot be
// read. The record of a restart on this node does not count, since the other tool's eviction may have overtaken it.
func hasRecordToReturnBy(s *cluster.Snapshot, vm *cluster.VM, node string, noted undo.NotedVM) bool {
	record, unreadable := undo.ReadVM(vm)
	if record == nil {
		return unreadable != nil
	}
	if record.Node != node {
		return undo.VoucherOf(s, record.Node).MustUndo(vm)
	}
	startsThisGuest := record.Intent == undo.Start && record.VMI == noted.VMI
	return record.Intent == undo.Stop || startsThisGuest
}

// VMsToNote returns those of a node's running VMs that another tool's drain or a reboot could leave off. A guest
// that is shut down in good order has not failed, so that includes those with the run strategy RerunOnFailure.
func VMsToNote(s *cluster.Snapshot, node string) []undo.NotedVM {
	var noted []undo.NotedVM
	for _, vmi := range s.VMIsOn(node) {
		vm := s.VMOf(vmi)
		pod := s.Launcher(vmi)
		running := pod != nil && !vmi.IsFinal() && !cluster.Terminating(vmi)
		if running && NeedsStart(vm) {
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
