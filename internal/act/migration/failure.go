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

type failure struct {
	kind failureKind
	text string
	// remedies say where to look, if one program is to blame.
	remedies report.Remedies
}

// review counts the attempts that have failed since the last step, or in an earlier run.
func (m *Migrator) review(ctx context.Context, s *cluster.Snapshot, move Move, h *history, active *cluster.Migration) {
	if a := h.current; a != nil && (active == nil || active.UID != a.migration.UID) {
		h.current = nil
		ended := s.Migrations.Get(a.migration.Namespace, a.migration.Name)
		gone := ended == nil || ended.UID != a.migration.UID
		switch {
		case !gone && ended.Status.Phase == virtv1.MigrationFailed:
			m.count(ctx, s, move, h, ended, a)
		case gone && !cluster.Landed(move.VMI):
			a.failure = cmp.Or(a.failure, cancelledByOther(a.migration))
			m.count(ctx, s, move, h, a.migration, a)
		}
	}
	earlier := cluster.Filter(s.MigrationsOf(move.VMI), func(migration *cluster.Migration) bool {
		return leaves(migration, move.Launcher) && countsAsFailure(migration)
	})
	slices.SortFunc(earlier, func(a, b *cluster.Migration) int { return cmp.Compare(attemptOf(a), attemptOf(b)) })
	for _, migration := range earlier {
		m.count(ctx, s, move, h, migration, &attempt{})
	}
}

func cancelledByOther(migration *cluster.Migration) failure {
	return failure{kind: failedOtherwise, text: "migration " + migration.Name + " was cancelled by someone else"}
}

func (m *Migrator) count(
	ctx context.Context, s *cluster.Snapshot, move Move, h *history, failed *cluster.Migration, a *attempt,
) {
	if h.counted.Has(failed.UID) {
		return
	}
	a.progress.close()
	h.counted.Insert(failed.UID)
	h.failures = max(h.failures+1, attemptOf(failed))
	h.retryAt = s.Now.Add(min(firstBackoff<<min(h.failures-1, 10), longestBackoff))
	h.last = m.explainFailure(ctx, s, move.VMI, failed, a)

	state := stateOf(move.VMI, failed)
	h.overrun = nil
	switch h.last.kind {
	case failedOverrun:
		h.hardToMove = true
		// The limits may have been changed since an earlier run.
		if a.state != nil {
			h.overrun = &overrun{throttled: a.throttled || throttles(state), limits: limits(state)}
		}
	case failedStalled:
		h.stalled.Insert(failed.UID)
		if isOurs(failed) && !cluster.Terminating(failed) && !a.timedOut && !stalled(move.VMI, failed) {
			// Without the label, all that is lost is that a later run may throttle the guest in vain.
			_ = m.client.LabelMigration(ctx, failed, undo.StalledLabel)
		}
	}

	if pod := s.TargetPod(move.VMI, failed); pod != nil {
		a.target = pod.Spec.NodeName
	}
	where := ""
	if target := cmp.Or(state.TargetNode, a.target); target != "" {
		h.avoid = append(h.avoid, target)
		where = " to " + target
	}
	m.log.For(move.Node).Say(report.EventWarning, move.ref(), "attempt %d%s failed: %s", h.failures, where, h.last.text)
}

// explainFailure prefers what was done to a copy to the reason in its state. That is libvirt's,
// which may call an abort "client socket is closed".
func (m *Migrator) explainFailure(
	ctx context.Context, s *cluster.Snapshot, vmi *cluster.VMI, failed *cluster.Migration, a *attempt,
) failure {
	state := stateOf(vmi, failed)
	ranOut := a.timedOut || abortedByKubeVirt(state)
	switch {
	case stalled(vmi, failed), ranOut && a.progress.stalled():
		ender := "KubeVirt gave it up"
		if a.timedOut {
			ender = "--migration-timeout ended it"
		}
		return failure{
			kind: failedStalled,
			text: "its copy moved no data, and " + ender + ": the migration network has stalled",
		}
	case a.timedOut:
		return overrunFailure(a,
			fmt.Sprintf("its copy ran out of time, at the --migration-timeout of %s", m.options.MigrationTimeout))
	case ranOut:
		return overrunFailure(a, "its copy ran out of time, and KubeVirt gave it up")
	}
	if pod := s.TargetPod(vmi, failed); pod != nil && state.StartTimestamp == nil {
		if cause := launcher.NotStarted(s, pod, launcher.NoEvents); cause.Stuck {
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
	warning := launcher.Failure(failed.CreationTimestamp, m.events(ctx), failed)
	return failure{kind: failedOtherwise, text: cmp.Or(warning, "KubeVirt gives no reason for migration "+failed.Name)}
}

func overrunFailure(a *attempt, message string) failure {
	if last, _ := a.progress.current(); last != nil {
		message += fmt.Sprintf("; in pass %d %s", last.Pass, rates(*last))
	}
	return failure{kind: failedOverrun, text: message}
}

// abortedByKubeVirt reports whether KubeVirt itself gave a copy up. From 1.9 it words
// that as it does a cancellation, and all that differs is that nobody asked for one.
func abortedByKubeVirt(state *copyState) bool {
	says := func(words string) bool { return strings.Contains(state.FailureReason, words) }
	aborted := state.AbortStatus == virtv1.MigrationAbortSucceeded || says("has been aborted")
	return state.Failed && (says("is not completed after") || says("stuck for") || aborted && !state.AbortRequested)
}

// stalled reports whether the objects alone show that a copy was given up for moving no data.
func stalled(vmi *cluster.VMI, migration *cluster.Migration) bool {
	return migration.Labels[undo.StalledLabel] != "" || stalledCopy(vmi, stateOf(vmi, migration))
}

func stalledCopy(vmi *cluster.VMI, state *copyState) bool {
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

// ranOutBefore reports whether a copy of a VMI has run out of time before, in whichever run. One that
// --migration-timeout ended leaves no trace but in the VMI, where it looks like any cancellation.
func (h *history) ranOutBefore(s *cluster.Snapshot, vmi *cluster.VMI) bool {
	knownStalls := h.stalled.Clone()
	for _, m := range s.MigrationsOf(vmi) {
		switch {
		case knownStalls.Has(m.UID), stalled(vmi, m):
			knownStalls.Insert(m.UID)
		case m.IsFinal() && abortedByKubeVirt(stateOf(vmi, m)):
			return true
		}
	}
	last := vmi.Status.MigrationState
	// The state of an attempt in hand is judged when it ends, with its log.
	if last == nil || knownStalls.Has(last.MigrationUID) ||
		h.current != nil && h.current.migration.UID == last.MigrationUID {
		return false
	}
	cancelledInMidCopy := last.Failed && last.AbortRequested && last.StartTimestamp != nil
	return cancelledInMidCopy || abortedByKubeVirt(last) && !stalledCopy(vmi, last)
}

// spent reports whether a VM gets no further attempt. A copy that ran out of time
// would do so again, so it is repeated only with a change, or if the user has asked for retries.
func (m *Migrator) spent(move Move, h *history) bool {
	hopeless := h.overrun != nil && m.options.Attempts == 0 && (h.overrun.throttled || !m.mayThrottle(move))
	return hopeless || h.failures >= m.options.MostAttempts()
}

func (m *Migrator) exhausted(move Move, h *history) reconcile.Wait {
	wait := reconcile.WaitFor(move.ref(), reconcile.Failed, report.ReasonMigrationFailed,
		"it still runs on %s after %s: %s", move.source(), text.Count(h.failures, "failed migration"), h.last.text)
	switch {
	case h.last.kind == failedStalled:
		return wait.WithRemedy(remedy.Say("check the network between the virt-handlers on %s and %s, and that both run",
			move.source(), text.Some(slices.Compact(slices.Sorted(slices.Values(h.avoid))))))
	case h.last.remedies != "":
		wait.Remedies = h.last.remedies
		return wait
	case h.overrun == nil:
		return wait.WithRemedy(remedy.Kubectl("describe", "vmim", "-n", move.VMI.Namespace, "-l",
			virtv1.MigrationSelectorLabel+"="+move.VMI.Name))
	case !h.overrun.throttled && !move.requested && !m.options.AutoConverge:
		wait.Flag = "--auto-converge"
		wait.Remedies = remedy.Of(remedy.Say("to let KubeVirt slow the guest's CPUs until the copy ends").
			With(wait.Flag))
	}
	wait.Remedies = remedy.Append(wait.Remedies,
		remedy.Say("quieten the guest, or raise the limits in force, which come %s", h.overrun.limits))
	return wait
}

// TargetNeverStarted reports whether a VMI's last migration failed because its target pod did not start.
func (m *Migrator) TargetNeverStarted(vmi types.UID) bool {
	return m.history(vmi).last.kind == failedToStart
}
