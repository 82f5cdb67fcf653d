package virt

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/test/lab/internal/control"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/knob"
)

const (
	// legacyLag is how long after its migration succeeds a VMI names its new node.
	legacyLag = 250 * time.Millisecond
	// defaultHandlerLag is the time between the writes with which a target's virt-handler takes a guest over.
	defaultHandlerLag = 20 * time.Millisecond
	// deadTargetNoticed stands for the 55 s after which a target with no guest gives up.
	deadTargetNoticed = 5 * time.Second
	usualDowntime     = 125 * time.Millisecond
)

// finishCopy is called once the last page is sent. Unless a knob says otherwise, the guest now runs on the target.
func (s *StandIn) finishCopy(vmi *instance, copied memoryCopy, elapsed time.Duration) {
	state := vmi.Status.MigrationState
	copies := s.copies.add(vmi.UID, state.MigrationUID)
	if copies <= knob.FailedCopies.Of(vmi) {
		failTransfer(vmi, "Live migration failed: connection to the target was reset")
		return
	}
	downtime := knob.Downtime.Of(vmi, usualDowntime)
	downtimeFields := fmt.Sprintf("Downtime:%[1]dms DowntimeNet:%[1]dms", downtime.Milliseconds())
	s.logCopy(vmi, copied.logLine(vmi, elapsed, pass{number: 1}, downtimeFields))
	if knob.DiesInTransit.Of(vmi) {
		metav1.SetMetaDataAnnotation(&vmi.ObjectMeta, diedInTransit, string(state.MigrationUID))
		return
	}
	now := new(metav1.Now())
	state.TargetNodeDomainReadyTimestamp = now
	if s.profile == Legacy {
		state.Completed = true
		state.EndTimestamp = now
	}
}

// diedInTransit holds, on a VMI, the UID of the migration in which its guest left the source and died on the target.
const diedInTransit = knob.Prefix + "died-in-transit"

func hasDiedInTransit(vmi *instance) bool {
	state := vmi.Status.MigrationState
	return state != nil && vmi.Annotations[diedInTransit] == string(state.MigrationUID)
}

// failAfterDeathInTransit fails, after a while, a migration whose guest runs at neither end. Until then the
// VMI is Running on its source.
func (s *StandIn) failAfterDeathInTransit(vmi *instance) {
	if left := s.timers.Left(vmi.Status.MigrationState.MigrationUID, "death", deadTargetNoticed); left > 0 {
		s.transferLoop.AddAfter(control.KeyOf(vmi), left)
		return
	}
	failTransfer(vmi, "Target pod is down")
}

// switchOver makes the next write for a guest that runs on its target. From KubeVirt 1.6, one write
// names the new node and another completes the migration. Before, they come in the opposite order.
func (s *StandIn) switchOver(vmi *instance) {
	state := vmi.Status.MigrationState
	moved := vmi.Status.NodeName == state.TargetNode
	var left time.Duration
	switch {
	case s.profile == Legacy:
		left = s.timers.Left(state.MigrationUID, "lag", legacyLag)
	case !moved:
		left = s.timers.Left(state.MigrationUID, "switch-over", knob.SwitchOverTime.Of(vmi, defaultHandlerLag))
	default:
		left = s.timers.Left(state.MigrationUID, "finalize", knob.FinalizeTime.Of(vmi, defaultHandlerLag))
	}
	switch {
	case left > 0:
		s.transferLoop.AddAfter(control.KeyOf(vmi), left)
	case s.profile == Legacy:
		s.moveToTarget(vmi)
	case !moved:
		state.EndTimestamp = new(metav1.Now())
		s.moveToTarget(vmi)
	default:
		state.Completed = true
	}
}

// moveToTarget makes the VMI name its new node, where its guest pauses if it cannot reach its storage.
func (s *StandIn) moveToTarget(vmi *instance) {
	setNode(vmi, vmi.Status.MigrationState.TargetNode)
	vmi.Status.EvacuationNodeName = ""
	if knob.StorageUnreachable.Of(s.nodes.Get(control.Key{Name: vmi.Status.NodeName})) {
		setCondition(vmi, condition{
			Type:               virtv1.VirtualMachineInstancePaused,
			Status:             corev1.ConditionTrue,
			Reason:             "PausedIOError",
			LastTransitionTime: metav1.Now(),
		})
	}
}
