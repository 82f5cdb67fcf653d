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
	state := updated.Status.MigrationState
	switch {
	case state.Failed, state.Completed && vmi.Status.NodeName == state.TargetNode, !s.handlerIsUp(state.TargetNode):
	case state.TargetNodeAddress == "":
		if err := s.prepareTarget(ctx, updated); err != nil {
			return err
		}
	case state.TargetNodeDomainReadyTimestamp != nil:
		s.takeOver(updated)
	case hasDiedInTransit(vmi):
		s.noticeDeath(updated)
	case !s.handlerIsUp(state.SourceNode):
	case state.StartTimestamp == nil:
		state.StartTimestamp = new(metav1.Now())
		state.TargetNodeDomainDetected = true // This marks the start of a copy, and not its end.
		state.Mode = virtv1.MigrationPreCopy
		if knob.PostCopy.Of(vmi) {
			state.Mode = virtv1.MigrationPostCopy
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
	if s.transferLoop.Reached(control.KeyOf(vmi),
		s.timers.Began(state.MigrationUID, "socket").Add(knob.TargetStartTime.Of(vmi, 0))) {
		state.TargetNodeAddress = "127.0.0.1"
	}
	return nil
}

// copyOn ends a copy whose time has come, and otherwise logs its progress.
func (s *StandIn) copyOn(vmi *instance) {
	state := vmi.Status.MigrationState
	c := copyOf(vmi)
	settings := settingsOf(vmi)
	elapsed := time.Since(s.timers.Began(state.MigrationUID, "copy"))
	// Despite its name, the limit is for each decimal gigabyte that is begun.
	allowed := time.Duration(
		ptr.Deref(settings.CompletionTimeoutPerGiB, defaultTimeout)*int64(math.Ceil(c.memory/1e9))) * time.Second
	patience := time.Duration(ptr.Deref(settings.ProgressTimeout, defaultTimeout)) * time.Second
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
	case stalled && elapsed > patience:
		stuck := fmt.Sprintf("stuck for %.0f seconds", patience.Seconds())
		s.logCopy(vmi,
			fmt.Sprintf(`{"component":"virt-launcher","level":"warning","msg":"Aborting migration: %s"}`, stuck))
		s.abort(vmi, "Live migration "+stuck+" and has been aborted")
	case overdue && ptr.Deref(settings.AllowWorkloadDisruption, false):
		state.Mode = virtv1.MigrationPaused // The VMI gets no Paused condition, and the mode outlasts the migration.
	case overdue:
		s.abort(vmi,
			fmt.Sprintf("Live migration is not completed after %.0f seconds and has been aborted", allowed.Seconds()))
	default:
		if time.Since(s.timers.Began(state.MigrationUID, "log")) >= logInterval {
			s.timers.Reset(state.MigrationUID, "log")
			s.logCopy(vmi, c.logLine(vmi, elapsed, p, "ExpectedDowntime:300ms"))
		}
		s.transferLoop.AddAfter(control.KeyOf(vmi),
			min(p.ends-elapsed, logInterval-time.Since(s.timers.Began(state.MigrationUID, "log"))))
	}
}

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
