package virt

import (
	"context"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/test/lab/internal/control"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/knob"
)

// legacyLag is how long after its migration succeeds a VMI names its new node.
const legacyLag = 250 * time.Millisecond

// copyCounter lists, for each VMI, the migrations that have copied to the end.
type copyCounter map[types.UID][]types.UID

// ordinal returns 1 for a VMI's first copy, 2 for its second, and so on.
func (c copyCounter) ordinal(vmi, migration types.UID) int {
	if !slices.Contains(c[vmi], migration) {
		c[vmi] = append(c[vmi], migration)
	}
	return len(c[vmi])
}

// syncTransfer is the virt-handlers' part in a migration, from the hand-off on.
func (s *StandIn) syncTransfer(ctx context.Context, key control.Key) error {
	vmi := s.vmis.Get(key)
	if vmi == nil || !vmi.IsRunning() || vmi.Status.MigrationState == nil {
		return nil
	}
	updated := vmi.DeepCopy()
	switch state := updated.Status.MigrationState; {
	case state.Failed || vmi.Status.NodeName == state.TargetNode || !s.handlerIsUp(state.TargetNode):
	case state.TargetNodeAddress == "":
		state.TargetNodeAddress = "127.0.0.1"
	case !s.handlerIsUp(state.SourceNode):
	case state.StartTimestamp == nil:
		state.StartTimestamp, state.Mode = ptr.To(metav1.Now()), virtv1.MigrationPreCopy
		if knob.PostCopy.Of(vmi) {
			state.Mode = virtv1.MigrationPostCopy
		}
	case state.Completed:
		if s.transferLoop.Reached(key, s.timers.Began(state.MigrationUID, "lag").Add(legacyLag)) {
			arrive(updated)
		}
	case state.AbortRequested && state.Mode == virtv1.MigrationPreCopy:
		s.abort(updated, "Live migration aborted")
	case state.AbortRequested && state.AbortStatus == "":
		state.AbortStatus = virtv1.MigrationAbortFailed
	default:
		s.copyOn(updated)
	}
	return s.saveVMI(ctx, vmi, updated)
}

// copyOn ends a copy whose time has come, and otherwise logs its progress.
func (s *StandIn) copyOn(vmi *instance) {
	state, c := vmi.Status.MigrationState, copyOf(vmi)
	elapsed := time.Since(s.timers.Began(state.MigrationUID, "copy"))
	allowed := time.Duration(float64(ptr.Deref(settingsOf(vmi).CompletionTimeoutPerGiB, defaultTimeout)) * c.memory / (1 << 30) * float64(time.Second))
	switch p, copying := c.at(elapsed); {
	case !copying:
		s.finishCopy(vmi)
	case elapsed > allowed && state.Mode == virtv1.MigrationPreCopy:
		s.abort(vmi, fmt.Sprintf("Live migration is not completed after %.0f seconds and has been aborted", allowed.Seconds()))
	default:
		if time.Since(s.timers.Began(state.MigrationUID, "log")) >= logInterval {
			s.timers.Reset(state.MigrationUID, "log")
			s.logs.Append(control.Key{Namespace: vmi.Namespace, Name: state.SourcePod}, c.logLine(vmi, elapsed, p))
		}
		s.transferLoop.AddAfter(control.KeyOf(vmi), min(p.ends-elapsed, logInterval-time.Since(s.timers.Began(state.MigrationUID, "log"))))
	}
}

// abort fails a copy. Only the older generation says why.
func (s *StandIn) abort(vmi *instance, reason string) {
	if s.profile == Current {
		reason = "Live migration has been aborted"
	}
	vmi.Status.MigrationState.AbortStatus = virtv1.MigrationAbortSucceeded
	failTransfer(vmi, reason)
}

func (s *StandIn) finishCopy(vmi *instance) {
	state := vmi.Status.MigrationState
	if s.copies.ordinal(vmi.UID, state.MigrationUID) <= knob.FailedCopies.Of(vmi) {
		failTransfer(vmi, "Live migration failed: connection to the target was reset")
		return
	}
	now := ptr.To(metav1.Now())
	state.Completed, state.EndTimestamp = true, now
	state.TargetNodeDomainDetected, state.TargetNodeDomainReadyTimestamp = true, now
	if s.profile == Current {
		arrive(vmi)
	}
}

func arrive(vmi *instance) {
	setNode(vmi, vmi.Status.MigrationState.TargetNode)
	vmi.Status.EvacuationNodeName = ""
}

func failTransfer(vmi *instance, reason string) {
	state := vmi.Status.MigrationState
	state.Completed, state.Failed, state.FailureReason, state.EndTimestamp = true, true, reason, ptr.To(metav1.Now())
	if state.Mode == virtv1.MigrationPostCopy { // Neither side has all of the guest's memory.
		setPhase(vmi, virtv1.Failed)
	}
}
