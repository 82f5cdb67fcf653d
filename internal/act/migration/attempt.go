package migration

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// longestStuck is how long a migration that gets nowhere may keep a slot, and how long any stage before
// its copy may take unreported. KubeVirt itself would wait for 5 or 15 minutes, or for ever.
const longestStuck = 15 * time.Second

// attempt is what has been seen of one migration. KubeVirt keeps no reason for a
// failure before the copy, so it has to be caught while the target pod exists.
type attempt struct {
	source string
	// seen is the time of the last snapshot that a Step had it in. One that it was created from does not show it.
	seen      time.Time
	migration *cluster.Migration
	target    string

	// stage is the one that it waits for, since stageSince.
	stage      stage
	stageSince time.Time
	// failure is why it is stuck, since stuckSince. It is zero if it is not.
	failure    failure
	stuckSince time.Time

	// state is the last that was seen of the copy.
	state     *copyState
	copyBegan time.Time
	progress  progress
	// timedOut is set once we have cancelled the copy for taking too long.
	timedOut bool
	// throttled is set if it was started with a policy of ours.
	throttled bool
}

// follow says how an unfinished migration stands, and cancels it if it is ours and stuck, or takes too long.
func (m *Migrator) follow(
	ctx context.Context, s *cluster.Snapshot, move Move, h *history, migration *cluster.Migration,
) reconcile.Wait {
	if h.current == nil {
		m.beginAttempt(move, h, migration)
	}
	a := h.current
	targetPod := s.TargetPod(move.VMI, migration)
	a.migration = migration
	a.recordCopyState(s.Now, stateOf(move.VMI, migration))
	a.seen = s.Now
	if targetPod != nil {
		a.target = targetPod.Spec.NodeName
	}

	wait := m.checkAttempt(ctx, s, move, a, targetPod)
	mayReroute := targetPod == nil && isOurs(migration) && !cluster.Terminating(migration)
	if mayReroute && m.headsForUnfitNode(s, move, migration) {
		wait = m.reroute(ctx, move, h, wait)
	}
	if !isOurs(migration) && m.outOfAttempts(move, h) {
		// KubeVirt's own evacuations would go on failing for ever.
		willOverrunAgain := h.overrun != nil && isEvacuation(migration)
		if wait.State != reconcile.Working || willOverrunAgain {
			return m.outOfAttemptsWait(move, h)
		}
	}
	copyRunning := wait.State == reconcile.Working && isCopying(a.state)
	if copyRunning {
		wait = m.enforceTimeout(ctx, s, move, a, wait)
	}
	wait.Migration = a.report(s, move)
	if copyRunning {
		m.addProgress(ctx, s, move, a, &wait)
	}
	return wait
}

// beginAttempt makes a migration the current attempt of a history, and says so if someone else created it.
func (m *Migrator) beginAttempt(move Move, h *history, migration *cluster.Migration) {
	h.current = &attempt{source: move.source()}
	h.latest = h.current
	h.failures = max(h.failures, attemptNumber(migration)-1)
	if !isOurs(migration) {
		m.log.For(move.Node).Did(move.ref(), "adopted migration %s", migration.Name)
	}
}

// report describes the attempt for the display of progress.
func (a *attempt) report(s *cluster.Snapshot, move Move) *report.Migration {
	phase := phaseOf(a.migration)
	if !isPreCopy(a.state) {
		phase = string(a.state.Mode)
	}
	age := s.Now.Sub(a.migration.CreationTimestamp.Time)
	return &report.Migration{
		VM:          move.ref(),
		MemoryBytes: cluster.GuestMemory(move.VMI),
		Target:      a.target,
		Phase:       phase,
		Since:       time.Now().Add(-age), // By the reader's clock, not the server's.
	}
}

// reroute cancels a migration that has yet to begin, so that the next can be steered elsewhere. That counts as no
// failure of the VM. It returns wait, unless the request fails.
func (m *Migrator) reroute(ctx context.Context, move Move, h *history, wait reconcile.Wait) reconcile.Wait {
	migration := h.current.migration
	if h.counted.Has(migration.UID) {
		return wait
	}
	failed, ok := m.tryCancel(ctx, move, migration, "cancelling a migration to steer it elsewhere")
	if !ok {
		return failed
	}
	h.counted.Insert(migration.UID)
	return wait
}

// tryCancel cancels a move's migration unless it is too late for that. It reports false, with
// the reason, if the request has failed or is delayed by an earlier failure.
func (m *Migrator) tryCancel(
	ctx context.Context, move Move, migration *cluster.Migration, doing string,
) (reconcile.Wait, bool) {
	return m.backoff.Try(move.ref(), doing, func() error {
		_, err := m.cancelUnlessTooLate(ctx, move.Node, migration)
		return err
	})
}

// checkAttempt diagnoses an attempt, and remembers why it is stuck if it is. It cancels a migration
// of ours that stays stuck, or whose target pod is on an unfit node. targetPod may be nil.
func (m *Migrator) checkAttempt(
	ctx context.Context, s *cluster.Snapshot, move Move, a *attempt, targetPod *corev1.Pod,
) reconcile.Wait {
	d := diagnoser{snapshot: s, vmi: move.VMI, migration: a.migration, target: targetPod, events: m.events(ctx)}
	if targetPod != nil && isOurs(a.migration) {
		d.whyUnfit = m.whyUnfit(s, targetPod.Spec.NodeName, a.state)
	}
	targetUnfit := d.whyUnfit != ""
	found := m.diagnoseOverTime(d, a)
	if found.Reason != report.ReasonTargetStuck {
		a.clearStuck(targetPod)
		return found.Wait
	}

	targetNotStarted := targetPod != nil && targetPod.Status.Phase != corev1.PodRunning
	a.recordStuck(s.Now, found, targetNotStarted && !targetUnfit)
	// If something that it needs is gone, the next plan says so and spares it further attempts.
	m.client.Recheck(ctx, cluster.Query{References: s.References(move.VMI)})

	mayCancel := isOurs(a.migration) && !cluster.Terminating(a.migration)
	// Once the handlers have a migration, KubeVirt heeds its deletion only when the copy has begun.
	stuckTooLong := s.Now.Sub(a.stuckSince) >= m.stuckLimit() && !handedOff(a.state)
	shouldCancel := stuckTooLong || targetUnfit
	if !mayCancel || !shouldCancel {
		return found.Wait
	}
	failed, ok := m.tryCancel(ctx, move, a.migration, "cancelling a stuck migration")
	if !ok {
		return failed
	}
	return found.Wait
}

// diagnoseOverTime diagnoses an attempt, and reports its stage as overdue if that has lasted too long.
// It also keeps track of the nodes whose virt-handler is overdue with preparing a target.
func (m *Migrator) diagnoseOverTime(d diagnoser, a *attempt) diagnosis {
	now := d.snapshot.Now
	found := d.diagnose()
	if found.stage != a.stage {
		targetPrepared := a.stage == stagePrepareTarget && a.state.TargetNodeAddress != ""
		if targetPrepared {
			delete(m.unpreparedNodes, a.target)
		}
		a.stage = found.stage
		a.stageSince = now
	}
	if a.stage == stageNone || now.Sub(a.stageSince) < m.stuckLimit() {
		return found
	}
	if found.Routine {
		found = d.overdue(a.stage)
		a.stuckSince = a.stageSince
	}
	if a.stage == stagePrepareTarget {
		m.unpreparedNodes[a.target] = now
	}
	return found
}

// recordStuck keeps the diagnosis of a stuck attempt as the cause, should the attempt fail.
func (a *attempt) recordStuck(now time.Time, found diagnosis, targetCannotStart bool) {
	a.failure = failure{kind: failedOtherwise, text: found.Message}
	if targetCannotStart {
		a.failure.kind = failedToStart
	}
	if found.stage != stageNone {
		a.failure.remedies = found.Remedies
	}
	if a.stuckSince.IsZero() {
		a.stuckSince = now
	}
}

// clearStuck forgets that an attempt was stuck. The cause is kept if the migration or its
// target pod is being deleted, or the pod is gone, since it then explains the coming failure.
func (a *attempt) clearStuck(targetPod *corev1.Pod) {
	targetTerminating := targetPod != nil && cluster.Terminating(targetPod)
	if cluster.Terminating(a.migration) || targetTerminating {
		return
	}
	a.stuckSince = time.Time{}
	if targetPod != nil {
		a.failure = failure{}
	}
}

// stuckLimit returns longestStuck, or half the stall timeout if that is less.
func (m *Migrator) stuckLimit() time.Duration {
	if stall := m.options.StallTimeout; stall > 0 {
		return min(longestStuck, stall/2)
	}
	return longestStuck
}
