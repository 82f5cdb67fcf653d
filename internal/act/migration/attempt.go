package migration

import (
	"cmp"
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// stuckLimit is how long a migration that gets nowhere may hold a slot, and how long any step before
// its copy may take unremarked. KubeVirt itself would wait for 5 or 15 minutes, or for ever.
const stuckLimit = 15 * time.Second

// attempt is what has been seen of one migration. KubeVirt keeps no reason for a
// failure before the copy, so it has to be caught while the target pod exists.
type attempt struct {
	source string
	// seen is the time of the last snapshot that a Step had it in. One that it was created from does not show it.
	seen      time.Time
	migration *cluster.Migration
	target    string

	// step is the one that it waits for, since stepSince.
	step      step
	stepSince time.Time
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
		h.current = &attempt{source: move.source()}
		h.latest = h.current
		h.failures = max(h.failures, attemptOf(migration)-1)
		if !isOurs(migration) {
			m.log.For(move.Node).Did(move.ref(), "adopted migration %s", migration.Name)
		}
	}
	a := h.current
	pod := s.TargetPod(move.VMI, migration)
	a.migration = migration
	a.noteCopy(s.Now, stateOf(move.VMI, migration))
	a.seen = s.Now
	if pod != nil {
		a.target = pod.Spec.NodeName
	}

	wait := m.examine(ctx, s, move, a, pod)
	if pod == nil && isOurs(migration) && !cluster.Terminating(migration) && m.headsForUnfitNode(s, move, migration) {
		wait = m.reroute(ctx, move, h, wait)
	}
	// KubeVirt's own evacuations would go on failing for ever.
	if !isOurs(migration) && m.spent(move, h) &&
		(wait.State != reconcile.Working || h.overrun != nil && isEvacuation(migration)) {
		return m.exhausted(move, h)
	}
	running := wait.State == reconcile.Working && copying(a.state)
	if running {
		wait = m.enforceTimeout(ctx, s, move, a, wait)
	}
	wait.Migration = &report.Migration{
		VM: move.ref(), MemoryBytes: cluster.GuestMemory(move.VMI), Target: a.target, Phase: phaseOf(migration),
		Since: time.Now().Add(migration.CreationTimestamp.Sub(s.Now)), // By the reader's clock.
	}
	if !preCopy(a.state) {
		wait.Migration.Phase = string(a.state.Mode)
	}
	if running {
		m.addProgress(ctx, s, move, a, &wait)
	}
	return wait
}

// reroute cancels a migration that has yet to begin, so that the next can be steered elsewhere. That is no failure.
func (m *Migrator) reroute(ctx context.Context, move Move, h *history, wait reconcile.Wait) reconcile.Wait {
	migration := h.current.migration
	if h.counted.Has(migration.UID) {
		return wait
	}
	setback, ok := m.backoff.Try(move.ref(), "cancelling a migration to steer it elsewhere", func() error {
		_, err := m.cancel(ctx, move.Node, migration)
		return err
	})
	if !ok {
		return setback
	}
	h.counted.Insert(migration.UID)
	return wait
}

// examine adds time to a diagnosis: a step that lasts too long is named, and a migration that stays stuck is cancelled.
func (m *Migrator) examine(
	ctx context.Context, s *cluster.Snapshot, move Move, a *attempt, pod *corev1.Pod,
) reconcile.Wait {
	inFlight := subject{snapshot: s, vmi: move.VMI, migration: a.migration, target: pod, events: m.events(ctx)}
	if pod != nil && isOurs(a.migration) {
		inFlight.unfit = m.unfitTarget(s, pod.Spec.NodeName, a.state)
	}
	found := inFlight.diagnose()
	if found.step != a.step {
		if a.step == stepPrepareTarget && a.state.TargetNodeAddress != "" {
			delete(m.unprepared, a.target)
		}
		a.step = found.step
		a.stepSince = s.Now
	}
	overdue := found.step != stepNone && s.Now.Sub(a.stepSince) >= m.stuckLimit()
	if overdue && found.Routine {
		found = inFlight.overdue(found.step)
		a.stuckSince = a.stepSince
	}
	if overdue && found.step == stepPrepareTarget {
		m.unprepared[a.target] = s.Now
	}

	if found.Reason != report.ReasonTargetStuck {
		if !cluster.Terminating(a.migration) && (pod == nil || !cluster.Terminating(pod)) {
			a.stuckSince = time.Time{}
			if pod != nil {
				a.failure = failure{}
			}
		}
		return found.Wait
	}
	a.failure = failure{kind: failedOtherwise, text: found.Message}
	if found.step != stepNone {
		a.failure.remedies = found.Remedies
	}
	if pod != nil && pod.Status.Phase != corev1.PodRunning && inFlight.unfit == "" {
		a.failure.kind = failedToStart
	}
	a.stuckSince = cmp.Or(a.stuckSince, s.Now)
	// If something that it needs is gone, the next plan says so and spares it further attempts.
	m.client.Recheck(ctx, cluster.Query{References: s.References(move.VMI)})
	// Once the handlers have a migration, KubeVirt heeds its deletion only when the copy has begun.
	losesSlot := s.Now.Sub(a.stuckSince) >= m.stuckLimit() && !handedOff(a.state)
	if !isOurs(a.migration) || cluster.Terminating(a.migration) || !losesSlot && inFlight.unfit == "" {
		return found.Wait
	}
	setback, ok := m.backoff.Try(move.ref(), "cancelling a stuck migration", func() error {
		_, err := m.cancel(ctx, move.Node, a.migration)
		return err
	})
	if !ok {
		return setback
	}
	return found.Wait
}

func (m *Migrator) stuckLimit() time.Duration {
	if stall := m.options.StallTimeout; stall > 0 {
		return min(stuckLimit, stall/2)
	}
	return stuckLimit
}
