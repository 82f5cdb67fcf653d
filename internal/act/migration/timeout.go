package migration

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

type copyState = virtv1.VirtualMachineInstanceMigrationState

// overrun is a copy that ran out of time in this run.
type overrun struct {
	// throttled is set if auto-converge was allowed, and did not suffice.
	throttled bool
	limits    string
}

// ranOutOfTime reports whether KubeVirt itself gave a copy up. From 1.9 it words
// that as it does a cancellation, and all that differs is that nobody asked for one.
func ranOutOfTime(state *copyState) bool {
	says := func(words string) bool { return strings.Contains(state.FailureReason, words) }
	return state.Failed && (says("is not completed after") || says("stuck for") || says("has been aborted") && !state.AbortRequested)
}

// hardToMove reports whether a copy of a VMI has run out of time before, in whichever run. One that
// --migration-timeout ended leaves no trace but in the VMI, where it looks like any cancellation.
func hardToMove(s *cluster.Snapshot, vmi *cluster.VMI) bool {
	last := cmp.Or(vmi.Status.MigrationState, &copyState{})
	return ranOutOfTime(last) || last.Failed && last.AbortRequested && last.StartTimestamp != nil ||
		slices.ContainsFunc(s.MigrationsOf(vmi), func(m *cluster.Migration) bool { return ranOutOfTime(stateOf(vmi, m)) })
}

func copying(state *copyState) bool {
	return state.StartTimestamp != nil && !state.Completed && !state.Failed
}

func preCopy(state *copyState) bool {
	return state.Mode != virtv1.MigrationPostCopy && state.Mode != virtv1.MigrationPaused
}

// noteCopy notes when the copy began. That is a node's word, so it is kept within what the API server's clock allows.
func (a *attempt) noteCopy(now time.Time, state *copyState) {
	if a.state = state; a.copyBegan.IsZero() && state.StartTimestamp != nil {
		earliest := slices.MaxFunc([]time.Time{state.StartTimestamp.Time, a.migration.CreationTimestamp.Time, a.seen}, time.Time.Compare)
		a.copyBegan = slices.MinFunc([]time.Time{earliest, now}, time.Time.Compare)
	}
}

// enforceTimeout cancels a copy that has taken too long, and returns the hold for it.
func (m *Migrator) enforceTimeout(ctx context.Context, s *cluster.Snapshot, move Move, a *attempt, hold reconcile.Hold) reconcile.Hold {
	limit := m.options.MigrationTimeout
	// Deleting a volume migration does not end it: KubeVirt begins it again.
	if limit == 0 || a.timedOut || s.Now.Sub(a.copyBegan) < limit || a.state.Mode == virtv1.MigrationPostCopy || move.VMI.Status.MigratedVolumes != nil {
		return hold
	}
	setback, ok := m.backoff.Try(move.ref(), "cancelling a copy that has taken too long", func() error {
		tooLate, err := m.cancel(ctx, move.Node, a.migration)
		a.timedOut = err == nil && !tooLate
		return err
	})
	if !ok {
		return setback
	}
	return hold
}

// noteOverrun is for an attempt that has failed. It returns how to word the failure, or "" if time was not the cause.
func (m *Migrator) noteOverrun(h *history, a *attempt, state *copyState) (failure string) {
	h.overrun = nil
	switch {
	case a.timedOut:
		failure = fmt.Sprintf("its copy ran out of time, at the --migration-timeout of %s", m.options.MigrationTimeout)
	case ranOutOfTime(state):
		failure = fmt.Sprintf("its copy ran out of time, and KubeVirt gave it up (%s)", strings.TrimSpace(state.FailureReason))
	default:
		return ""
	}
	// The limits may have been changed since an earlier run.
	if h.hardToMove = true; a.state != nil {
		h.overrun = &overrun{throttled: a.throttled || throttles(state), limits: limits(state)}
	}
	if last, _ := a.progress.current(); last != nil {
		failure += fmt.Sprintf("; in pass %d %s", last.Pass, rates(*last))
	}
	return failure
}

func configOf(state *copyState) *virtv1.VMIMConfigurationOptions {
	return cmp.Or(state.VMIMConfigurationOptions, &virtv1.VMIMConfigurationOptions{})
}

func throttles(state *copyState) bool { return ptr.Deref(configOf(state).AllowAutoConverge, false) }

// limits words the settings that KubeVirt gave a copy, and where they come from.
func limits(state *copyState) string {
	config, bandwidth, source := configOf(state), "unlimited", "the KubeVirt object"
	if limit := config.BandwidthPerMigration; limit != nil && !limit.IsZero() {
		bandwidth = text.Size(limit.Value()) + "/s"
	}
	if name := ptr.Deref(state.MigrationPolicyName, ""); name != "" {
		source = "MigrationPolicy " + name + " and " + source
	}
	const defaultTimeout = 150
	return fmt.Sprintf("from %s: completionTimeoutPerGiB %d s, progressTimeout %d s, bandwidthPerMigration %s, allowAutoConverge %t", source,
		ptr.Deref(config.CompletionTimeoutPerGiB, defaultTimeout), ptr.Deref(config.ProgressTimeout, defaultTimeout), bandwidth, throttles(state))
}

// outlook says what will become of a copy that does not converge.
func (m *Migrator) outlook(move Move, a *attempt) string {
	config, limit := configOf(a.state), m.options.MigrationTimeout
	perGiB := ptr.Deref(config.CompletionTimeoutPerGiB, 0)
	allowed := text.Duration(float64(perGiB) * float64(cluster.CopySize(move.VMI)) / (1 << 30))
	switch {
	case throttles(a.state):
		return "auto-converge will slow the guest until it does"
	case limit > 0:
		return fmt.Sprintf("--migration-timeout ends it after %s", limit)
	case perGiB > 0 && (ptr.Deref(config.AllowPostCopy, false) || ptr.Deref(config.AllowWorkloadDisruption, false)):
		return "KubeVirt forces it to an end after about " + allowed
	case perGiB > 0:
		return "KubeVirt may go on for about " + allowed + ", unless --migration-timeout is given"
	}
	return "--migration-timeout would end it"
}

// spent reports whether a VM gets no further attempt. A copy that ran out of time
// would do so again, so it is repeated only with a change, or if the user has asked for retries.
func (m *Migrator) spent(move Move, h *history) bool {
	hopeless := h.overrun != nil && m.options.Attempts == 0 && (h.overrun.throttled || !m.mayThrottle(move))
	return hopeless || h.failures >= m.options.MostAttempts()
}

func (m *Migrator) exhausted(move Move, h *history) reconcile.Hold {
	hold := reconcile.On(move.ref(), reconcile.Failed, report.ReasonMigrationFailed, "it still runs on %s after %s: %s", move.source(), text.Count(h.failures, "failed migration"), h.lastError)
	if h.overrun == nil {
		return hold.Remedied(remedy.Kubectl("describe", "vmim", "-n", move.VMI.Namespace, "-l", virtv1.MigrationSelectorLabel+"="+move.VMI.Name))
	}
	if !h.overrun.throttled && !move.requested && !m.options.AutoConverge {
		hold.Flag = "--auto-converge"
		hold.Ways = remedy.Of(remedy.Say("to let KubeVirt slow the guest's CPUs until the copy ends").With(hold.Flag))
	}
	hold.Ways = hold.Ways.And(remedy.Say("quieten the guest, or raise the limits in force, which come %s", h.overrun.limits))
	return hold
}
