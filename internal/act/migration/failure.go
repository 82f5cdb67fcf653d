package migration

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/launcher"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// The delay before the next attempt doubles with each failure.
const (
	firstRetryDelay   = time.Second
	longestRetryDelay = 30 * time.Second
)

// failureKind decides what follows a failed migration, and which remedies can work.
type failureKind int

const (
	failedOtherwise failureKind = iota
	// failedToStart means that the target pod never ran, so that a new pod for a restart may not either.
	failedToStart
	// failedStalled means that the copy moved no data. Slowing the guest cannot help that.
	failedStalled
	// failedOverrun means that the copy moved data, and ran out of time.
	failedOverrun
)

// failure is why an attempt failed.
type failure struct {
	kind failureKind
	text string
	// remedies say where to look, if one program is to blame.
	remedies report.Remedies
}

// endCurrentAttempt clears the current attempt if its migration is no longer the active one, which may be nil.
// It counts a failure if that migration has failed, or has been deleted without moving the guest.
func (m *Migrator) endCurrentAttempt(
	ctx context.Context, s *cluster.Snapshot, move Move, h *history, active *cluster.Migration,
) {
	a := h.current
	if a == nil {
		return
	}
	if active != nil && active.UID == a.migration.UID {
		return
	}
	h.current = nil
	ended := s.Migrations.Get(a.migration.Namespace, a.migration.Name)
	deleted := ended == nil || ended.UID != a.migration.UID
	switch {
	case !deleted && ended.Status.Phase == virtv1.MigrationFailed:
		m.countFailure(ctx, s, move, h, ended, a)
	case deleted && !cluster.CopiedToTarget(move.VMI):
		if a.failure == (failure{}) {
			a.failure = cancelledByOther(a.migration)
		}
		m.countFailure(ctx, s, move, h, a.migration, a)
	}
}

// countEarlierFailures counts our failed migrations out of a launcher that no Step saw, such as an earlier run's.
func (m *Migrator) countEarlierFailures(ctx context.Context, s *cluster.Snapshot, move Move, h *history) {
	earlier := cluster.Filter(s.MigrationsOf(move.VMI), func(migration *cluster.Migration) bool {
		ofThisMove := isOursFrom(migration, move.Launcher) && undo.IsMigrationFor(migration, move.Node)
		return ofThisMove && countsAsFailure(migration)
	})
	slices.SortFunc(earlier, func(a, b *cluster.Migration) int {
		return cmp.Compare(attemptNumber(a), attemptNumber(b))
	})
	for _, migration := range earlier {
		m.countFailure(ctx, s, move, h, migration, &attempt{})
	}
}

func cancelledByOther(migration *cluster.Migration) failure {
	return failure{kind: failedOtherwise, text: "migration " + migration.Name + " was cancelled by someone else"}
}

// countFailure adds a failed migration to a VMI's history, unless it is there already, and logs it.
func (m *Migrator) countFailure(
	ctx context.Context, s *cluster.Snapshot, move Move, h *history, failed *cluster.Migration, a *attempt,
) {
	if h.counted.Has(failed.UID) {
		return
	}
	a.progress.close()
	h.counted.Insert(failed.UID)
	h.failures = max(h.failures+1, attemptNumber(failed))
	h.retryAt = s.Now.Add(retryDelay(h.failures))
	h.lastFailure = m.explainFailure(ctx, s, move.VMI, failed, a)

	state := stateOf(move.VMI, failed)
	h.overrun = nil
	switch h.lastFailure.kind {
	case failedOverrun:
		h.everOverran = true
		// The limits may have been changed since an earlier run.
		seenInThisRun := a.state != nil
		if seenInThisRun {
			h.overrun = &overrun{throttled: a.throttled || allowsAutoConverge(state), limits: describeLimits(state)}
		}
	case failedStalled:
		h.stalled.Insert(failed.UID)
		mayLabel := isOurs(failed) && !cluster.Terminating(failed) && !a.timedOut
		if mayLabel && !knownToHaveStalled(move.VMI, failed) {
			// Without the label, all that is lost is that a later run may throttle the guest in vain.
			_ = m.client.LabelMigration(ctx, failed, undo.StalledLabel)
		}
	}

	if pod := s.TargetPod(move.VMI, failed); pod != nil {
		a.target = pod.Spec.NodeName
	}
	where := ""
	if target := cmp.Or(state.TargetNode, a.target); target != "" {
		h.failedTargets = append(h.failedTargets, target)
		where = " to " + target
	}
	m.log.For(move.Node).Say(report.EventWarning, move.ref(),
		"attempt %d%s failed: %s", h.failures, where, h.lastFailure.text)
}

func retryDelay(failures int) time.Duration {
	doublings := min(failures-1, 10) // More could overflow.
	return min(firstRetryDelay<<doublings, longestRetryDelay)
}

// explainFailure says why a migration failed. It prefers what was done to a copy to the reason
// in its state. That is libvirt's, which may call an abort "client socket is closed".
func (m *Migrator) explainFailure(
	ctx context.Context, s *cluster.Snapshot, vmi *cluster.VMI, failed *cluster.Migration, a *attempt,
) failure {
	state := stateOf(vmi, failed)
	ranOutOfTime := a.timedOut || abortedByKubeVirt(state)
	logShowsStall := ranOutOfTime && a.progress.stalled()
	switch {
	case knownToHaveStalled(vmi, failed) || logShowsStall:
		ending := "KubeVirt gave it up"
		if a.timedOut {
			ending = "--migration-timeout ended it"
		}
		return failure{
			kind: failedStalled,
			text: "its copy moved no data, and " + ending + ": the migration network has stalled",
		}
	case a.timedOut:
		return overrunFailure(a,
			fmt.Sprintf("its copy ran out of time, at the --migration-timeout of %s", m.options.MigrationTimeout))
	case ranOutOfTime:
		return overrunFailure(a, "its copy ran out of time, and KubeVirt gave it up")
	}
	if pod := s.TargetPod(vmi, failed); pod != nil && state.StartTimestamp == nil {
		if cause := launcher.WhyNotStarted(s, pod, launcher.NoEvents); cause.Stuck {
			return failure{kind: failedToStart, text: "its target pod " + cause.Text}
		}
	}
	switch {
	case a.failure.text != "":
		return a.failure
	case state.AbortRequested:
		return cancelledByOther(failed)
	case state.FailureReason != "":
		return failure{kind: failedOtherwise, text: state.FailureReason}
	}
	warning := launcher.LatestFailure(failed.CreationTimestamp, m.events(ctx), failed)
	return failure{kind: failedOtherwise, text: cmp.Or(warning, "KubeVirt gives no reason for migration "+failed.Name)}
}

// overrunFailure returns the failure of a copy that ran out of time, with the last rates from its launcher's log.
func overrunFailure(a *attempt, message string) failure {
	if last, _ := a.progress.current(); last != nil {
		message += fmt.Sprintf("; in pass %d %s", last.Pass, describeRates(*last))
	}
	return failure{kind: failedOverrun, text: message}
}

// abortedByKubeVirt reports whether KubeVirt itself gave a copy up. From 1.9 it words
// that as it does a cancellation, and all that differs is that nobody asked for one.
func abortedByKubeVirt(state *copyState) bool {
	says := func(words string) bool { return strings.Contains(state.FailureReason, words) }
	aborted := state.AbortStatus == virtv1.MigrationAbortSucceeded || says("has been aborted")
	abortedUnasked := aborted && !state.AbortRequested
	namesALimit := says("is not completed after") || says("stuck for")
	return state.Failed && (namesALimit || abortedUnasked)
}

// knownToHaveStalled reports whether the objects alone show that a copy was given up for moving no data.
func knownToHaveStalled(vmi *cluster.VMI, migration *cluster.Migration) bool {
	return migration.Labels[undo.StalledLabel] != "" || abortedForNoProgress(vmi, stateOf(vmi, migration))
}

// abortedForNoProgress reports whether KubeVirt gave a copy up for making no progress,
// going by its words or by how long the copy took.
func abortedForNoProgress(vmi *cluster.VMI, state *copyState) bool {
	if !abortedByKubeVirt(state) {
		return false
	}
	if strings.Contains(state.FailureReason, "stuck for") {
		return true
	}
	if state.StartTimestamp == nil || state.EndTimestamp == nil {
		return false
	}
	// Of KubeVirt's two limits, only that on progress ends a copy well before its time.
	const clockError = 5 * time.Second
	took := state.EndTimestamp.Sub(state.StartTimestamp.Time)
	return took >= progressTimeout(state) && took < timeLimit(cluster.GuestMemory(vmi), state)-clockError
}

// overranBefore reports whether a copy of a VMI has run out of time before, in whichever run. One that
// --migration-timeout ended leaves no trace but in the VMI, where it looks like any cancellation.
func (h *history) overranBefore(s *cluster.Snapshot, vmi *cluster.VMI) bool {
	knownStalls := h.stalled.Clone()
	for _, m := range s.MigrationsOf(vmi) {
		if knownStalls.Has(m.UID) || knownToHaveStalled(vmi, m) {
			knownStalls.Insert(m.UID)
			continue
		}
		if m.IsFinal() && abortedByKubeVirt(stateOf(vmi, m)) {
			return true
		}
	}
	last := vmi.Status.MigrationState
	if last == nil || knownStalls.Has(last.MigrationUID) {
		return false
	}
	// The current attempt is judged when it ends, with its log.
	if h.current != nil && h.current.migration.UID == last.MigrationUID {
		return false
	}
	cancelledInMidCopy := last.Failed && last.AbortRequested && last.StartTimestamp != nil
	hitTimeLimit := abortedByKubeVirt(last) && !abortedForNoProgress(vmi, last)
	return cancelledInMidCopy || hitTimeLimit
}

// outOfAttempts reports whether a VM gets no further attempt. A copy that ran out of time would
// do so again, so it is repeated only to add auto-converge, or if the user has asked for retries.
func (m *Migrator) outOfAttempts(move Move, h *history) bool {
	if h.failures >= m.options.MostAttempts() {
		return true
	}
	userChoseAttempts := m.options.Attempts != 0
	if h.overrun == nil || userChoseAttempts {
		return false
	}
	canAddAutoConverge := !h.overrun.throttled && m.mayThrottle(move)
	return !canAddAutoConverge
}

// outOfAttemptsWait returns the Failed Wait of a VM that gets no further attempt, with remedies for its last failure.
func (m *Migrator) outOfAttemptsWait(move Move, h *history) reconcile.Wait {
	wait := reconcile.WaitFor(move.ref(), reconcile.Failed, report.ReasonMigrationFailed,
		"it still runs on %s after %s: %s",
		move.source(), text.Count(h.failures, "failed migration"), h.lastFailure.text)
	switch {
	case h.lastFailure.kind == failedStalled:
		targets := slices.Compact(slices.Sorted(slices.Values(h.failedTargets)))
		return wait.WithRemedy(remedy.Advise("check the network between the virt-handlers on %s and %s, "+
			"and that both run",
			move.source(), text.ShortList(targets)))
	case h.lastFailure.remedies != "":
		wait.Remedies = h.lastFailure.remedies
		return wait
	case h.overrun == nil:
		selector := virtv1.MigrationSelectorLabel + "=" + move.VMI.Name
		return wait.WithRemedy(remedy.Kubectl("describe", "vmim", "-n", move.VMI.Namespace, "-l", selector))
	}
	flagWouldHelp := !h.overrun.throttled && !move.fromRequest && !m.options.AutoConverge
	if flagWouldHelp {
		wait.Flag = "--auto-converge"
		wait = wait.WithRemedy(remedy.Advise("to let KubeVirt slow the guest's CPUs until the copy ends").
			WithFlags(wait.Flag))
	}
	wait.Remedies = remedy.Append(wait.Remedies,
		remedy.Advise("quieten the guest, or raise the limits in force, which come %s", h.overrun.limits))
	return wait
}

// TargetNeverStarted reports whether a VMI's last migration failed because its target pod did not start.
func (m *Migrator) TargetNeverStarted(vmi types.UID) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.history(vmi).lastFailure.kind == failedToStart
}

// HasFailed reports whether any migration of a VMI has failed, in the move that it was last asked for.
func (m *Migrator) HasFailed(vmi types.UID) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.history(vmi).failures > 0
}
