package virt

import (
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/test/lab/internal/control"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/knob"
)

// copyCounter lists, for each VMI, the migrations that have copied to the end.
type copyCounter map[types.UID][]types.UID

// add counts a migration, unless it has been counted before, and returns how many copies the VMI has had.
func (c copyCounter) add(vmi, migration types.UID) int {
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
	if err := s.advanceTransfer(ctx, updated); err != nil {
		return err
	}
	return s.saveVMI(ctx, vmi, updated)
}

// advanceTransfer takes the VMI's migration one step further. It changes the VMI, which the caller saves.
func (s *StandIn) advanceTransfer(ctx context.Context, vmi *instance) error {
	state := vmi.Status.MigrationState
	ended := state.Failed || hasMigrated(vmi)
	if ended || !s.handlerIsUp(state.TargetNode) {
		return nil
	}
	switch {
	case state.TargetNodeAddress == "":
		return s.prepareTarget(ctx, vmi)
	case state.TargetNodeDomainReadyTimestamp != nil:
		s.switchOver(vmi)
	case hasDiedInTransit(vmi):
		s.failAfterDeathInTransit(vmi)
	case s.handlerIsUp(state.SourceNode):
		s.sendMemory(vmi)
	}
	return nil
}

// sendMemory is the source's part: it begins the copy, aborts it if asked to, or else continues it.
func (s *StandIn) sendMemory(vmi *instance) {
	state := vmi.Status.MigrationState
	switch {
	case state.StartTimestamp == nil:
		state.StartTimestamp = new(metav1.Now())
		state.TargetNodeDomainDetected = true // This marks the start of a copy, and not its end.
		state.Mode = virtv1.MigrationPreCopy
		if knob.PostCopy.Of(vmi) {
			state.Mode = virtv1.MigrationPostCopy
		}
	case state.AbortRequested && state.Mode == virtv1.MigrationPreCopy:
		s.abort(vmi, "Live migration aborted")
	case state.AbortRequested && state.AbortStatus == "":
		state.AbortStatus = virtv1.MigrationAbortFailed
	default:
		s.continueCopy(vmi)
	}
}

// prepareTarget complains, as the real virt-handler does in nearly every migration, until the launcher has
// opened its socket.
func (s *StandIn) prepareTarget(ctx context.Context, vmi *instance) error {
	state := vmi.Status.MigrationState
	if knob.HandlerStuck.Of(s.nodes.Get(control.Key{Name: state.TargetNode})) {
		return nil
	}
	complaint := "unable to create virt-launcher client connection: No command socket found for vmi " + string(vmi.UID)
	if err := s.syncFailed(ctx, "no-socket."+string(state.MigrationUID), vmi, complaint); err != nil {
		return err
	}
	if left := s.timers.Left(state.MigrationUID, "socket", knob.TargetStartTime.Of(vmi, 0)); left > 0 {
		s.transferLoop.AddAfter(control.KeyOf(vmi), left)
		return nil
	}
	state.TargetNodeAddress = "127.0.0.1"
	return nil
}

// continueCopy ends a copy that is complete or out of time, and otherwise logs its progress.
func (s *StandIn) continueCopy(vmi *instance) {
	state := vmi.Status.MigrationState
	c := copyOf(vmi)
	settings := settingsOf(vmi)
	elapsed := time.Since(s.timers.Began(state.MigrationUID, "copy"))
	// Despite its name, the limit is for each decimal gigabyte that is begun.
	gigabytes := int64(math.Ceil(c.memory / 1e9))
	allowed := time.Duration(gigabytes*ptr.Deref(settings.CompletionTimeoutPerGiB, defaultTimeout)) * time.Second
	progressTimeout := time.Duration(ptr.Deref(settings.ProgressTimeout, defaultTimeout)) * time.Second
	overdue := elapsed > allowed && state.Mode == virtv1.MigrationPreCopy

	p, copying := c.at(elapsed)
	stalled := knob.NetworkStalled.Of(s.nodes.Get(control.Key{Name: state.TargetNode}))
	if stalled {
		c.bandwidth = 0
		p = pass{number: 1, ends: elapsed + logInterval}
		copying = true
	}
	switch {
	case !copying, state.Mode == virtv1.MigrationPaused:
		s.finishCopy(vmi, c, elapsed)
	case stalled && elapsed > progressTimeout:
		stuck := fmt.Sprintf("stuck for %.0f seconds", progressTimeout.Seconds())
		s.logCopy(vmi, `{"component":"virt-launcher","level":"warning","msg":"Aborting migration: `+stuck+`"}`)
		s.abort(vmi, "Live migration "+stuck+" and has been aborted")
	case overdue && ptr.Deref(settings.AllowWorkloadDisruption, false):
		state.Mode = virtv1.MigrationPaused // The VMI gets no Paused condition, and the mode outlasts the migration.
	case overdue:
		seconds := fmt.Sprintf("%.0f seconds", allowed.Seconds())
		s.abort(vmi, "Live migration is not completed after "+seconds+" and has been aborted")
	default:
		untilLog := s.timers.Left(state.MigrationUID, "log", logInterval)
		if untilLog <= 0 {
			s.logCopy(vmi, c.logLine(vmi, elapsed, p, "ExpectedDowntime:300ms"))
			s.timers.Reset(state.MigrationUID, "log")
			untilLog = s.timers.Left(state.MigrationUID, "log", logInterval)
		}
		s.transferLoop.AddAfter(control.KeyOf(vmi), min(p.ends-elapsed, untilLog))
	}
}

// logCopy adds a line to the log of the source launcher.
func (s *StandIn) logCopy(vmi *instance, line string) {
	s.logs.Append(control.Key{Namespace: vmi.Namespace, Name: vmi.Status.MigrationState.SourcePod}, line)
}

// abort fails a copy. Only the older generation says why.
func (s *StandIn) abort(vmi *instance, reason string) {
	switch {
	case knob.TargetHangsUp.Of(vmi):
		reason = "virError(Code=1, Domain=7, Message='internal error: client socket is closed')"
	case s.profile == Current:
		reason = "Live migration has been aborted"
	}
	vmi.Status.MigrationState.AbortStatus = virtv1.MigrationAbortSucceeded
	failTransfer(vmi, reason)
}

// failTransfer marks the VMI's migration as failed.
func failTransfer(vmi *instance, reason string) {
	state := vmi.Status.MigrationState
	state.Completed = true
	state.Failed = true
	state.FailureReason = reason
	state.EndTimestamp = ptr.To(metav1.Now())
	if state.Mode == virtv1.MigrationPostCopy { // Neither side has all of the guest's memory.
		setPhase(vmi, virtv1.Failed)
	}
}
