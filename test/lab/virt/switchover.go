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
	// defaultHandlerLag parts the writes with which a target's virt-handler takes a guest over.
	defaultHandlerLag = 20 * time.Millisecond
	// deadTargetNoticed stands for the 55 s after which a target with no guest gives up.
	deadTargetNoticed = 5 * time.Second
	usualDowntime     = 125 * time.Millisecond
)

// finishCopy is for a copy that has sent its last page.
func (s *StandIn) finishCopy(vmi *instance, copied memoryCopy, elapsed time.Duration) {
	state := vmi.Status.MigrationState
	if s.copies.ordinal(vmi.UID, state.MigrationUID) <= knob.FailedCopies.Of(vmi) {
		failTransfer(vmi, "Live migration failed: connection to the target was reset")
		return
	}
	downtime := knob.Downtime.Of(vmi, usualDowntime)
	s.logCopy(vmi,
		copied.logLine(vmi, elapsed, pass{number: 1},
			fmt.Sprintf("Downtime:%[1]dms DowntimeNet:%[1]dms", downtime.Milliseconds())))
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

// noticeDeath ends a migration whose guest runs at neither end. Until then the VMI is Running on its source.
func (s *StandIn) noticeDeath(vmi *instance) {
	if s.transferLoop.Reached(control.KeyOf(vmi),
		s.timers.Began(vmi.Status.MigrationState.MigrationUID, "death").Add(deadTargetNoticed)) {
		failTransfer(vmi, "Target pod is down")
	}
}

// takeOver is for a guest that runs on its target. From KubeVirt 1.6, one write
// names the new node and another completes the migration. Before, it is the other way round.
func (s *StandIn) takeOver(vmi *instance) {
	state := vmi.Status.MigrationState
	after := func(activity string, lag time.Duration) bool {
		return s.transferLoop.Reached(control.KeyOf(vmi), s.timers.Began(state.MigrationUID, activity).Add(lag))
	}
	switch {
	case s.profile == Legacy:
		if after("lag", legacyLag) {
			s.arrive(vmi)
		}
	case vmi.Status.NodeName != state.TargetNode:
		if after("switch-over", knob.SwitchOverTime.Of(vmi, defaultHandlerLag)) {
			state.EndTimestamp = new(metav1.Now())
			s.arrive(vmi)
		}
	case after("finalize", knob.FinalizeTime.Of(vmi, defaultHandlerLag)):
		state.Completed = true
	}
}

func (s *StandIn) arrive(vmi *instance) {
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
