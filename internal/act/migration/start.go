package migration

import (
	"context"
	"errors"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/launcher"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/remedy"
	"github.com/vmdrain/kubectl-vmdrain/internal/text"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// errVMIChanged means that a fresh read of a VMI shows that the snapshot is behind.
var errVMIChanged = errors.New("the VMI has changed")

// startIfPossible starts a migration for a VMI that has none, and takes a slot for it, or says why it has to wait.
func (m *Migrator) startIfPossible(ctx context.Context, s *cluster.Snapshot, move Move, slots *slots) reconcile.Wait {
	h := m.history(move.VMI.UID)
	if wait, mustWait := m.mustWait(s, move, h); mustWait {
		return wait
	}
	if s.Now.Before(m.haltedUntil) {
		return reconcile.WaitFor(move.ref(), reconcile.Queued, report.ReasonQueued,
			"no migration starts while a guest may be running twice")
	}
	if !slots.hasFree(move.source()) {
		slots.ranOut = true
		return reconcile.WaitFor(move.ref(), reconcile.Queued, report.ReasonQueued, "waiting for a free migration slot")
	}
	if !slots.hasQuota(move) {
		return reconcile.WaitFor(move.ref(), reconcile.Waiting, report.ReasonQuota,
			"waiting for quota for its target pod").Quiet().
			WithRemedy(remedy.Kubectl("describe", "resourcequota", "-n", move.VMI.Namespace))
	}
	// A request that fails may still land, so it takes its slot for this round.
	slots.take(move.source())
	slots.takeQuota(move)
	return m.start(ctx, s, move, h)
}

// mustWait reports whether, and why, a VMI with no migration in flight may not get one even if a slot is free.
func (m *Migrator) mustWait(s *cluster.Snapshot, move Move, h *history) (reconcile.Wait, bool) {
	succeeded := slices.ContainsFunc(s.MigrationsOf(move.VMI), func(migration *cluster.Migration) bool {
		return migration.Status.Phase == virtv1.MigrationSucceeded && isOursFrom(migration, move.Launcher)
	})
	switch {
	case succeeded || cluster.CopiedToTarget(move.VMI):
		return reconcile.WaitFor(move.ref(), reconcile.Waiting, report.ReasonLeaving,
			"copied; waiting for KubeVirt to record its new node").Quiet(), true
	case move.singleAttempt && (h.latest != nil || h.failures > 0):
		return reconcile.WaitFor(move.ref(), reconcile.Queued, report.ReasonMigrationFailed,
			"it is left to its node's drain"), true
	case m.outOfAttempts(move, h):
		return m.outOfAttemptsWait(move, h), true
	case move.Barred != nil:
		return reconcile.WaitBecause(move.ref(), reconcile.Failed, *move.Barred), true
	case s.Now.Before(h.retryAt):
		return reconcile.WaitFor(move.ref(), reconcile.Waiting, report.ReasonMigrationFailed,
			"about to try again after: %s", h.lastFailure.text).Quiet(), true
	}
	if wait, barred := m.barredByTarget(s, move); barred {
		return wait, true
	}
	// KubeVirt would wait for that pod too, while the migration took one of our slots.
	if exiting := launcher.ExitingOf(s, move.VMI); len(exiting) > 0 {
		return leftoverPodWait(move.VMI, exiting[0]), true
	}
	return m.backoff.Delayed(move.ref())
}

// start creates a VMI's next migration, after its auto-converge policy if it is due one, and says how that stands.
func (m *Migrator) start(ctx context.Context, s *cluster.Snapshot, move Move, h *history) reconcile.Wait {
	if h.autoConverge {
		if err := m.allowAutoConverge(ctx, s, move); err != nil {
			return m.backoff.Delay(reconcile.RequestFailed(move.ref(), "allowing auto-converge", err))
		}
	}
	created, err := m.createIfUnchanged(ctx, move, New(s, move, h.failures+1))
	if meansStaleSnapshot(err) {
		return m.backoff.Delay(reconcile.WaitFor(move.ref(), reconcile.Waiting, report.ReasonQueued,
			"it has changed; looking again").Quiet())
	}
	if err != nil {
		return m.backoff.Delay(reconcile.RequestFailed(move.ref(), "starting a migration", err))
	}

	log := m.log.For(move.Node)
	if len(created.Spec.AddedNodeSelector) < len(move.NodeSelector) {
		log.WarnOnce(reconcile.NodeRef(move.source()),
			"this KubeVirt cannot send a migration to a chosen node: the scheduler picks the targets")
	}
	size := text.Size(cluster.GuestMemory(move.VMI))
	if h.failures == 0 {
		log.Say(report.EventMigrating, move.ref(), "migrating %s from %s", size, move.source())
	} else {
		log.Say(report.EventMigrating, move.ref(), "migrating %s from %s, attempt %d of %d",
			size, move.source(), h.failures+1, m.options.MostAttempts())
	}
	wait := m.follow(ctx, s, move, h, created)
	h.current.throttled = h.autoConverge
	return wait
}

// createIfUnchanged creates a migration unless a fresh read shows that the VMI has changed. A migration names
// no source node, so one that is made from an old snapshot would move a VM that has already left.
func (m *Migrator) createIfUnchanged(
	ctx context.Context, move Move, migration *cluster.Migration,
) (*cluster.Migration, error) {
	vmi, err := m.client.GetVMI(ctx, move.VMI.Namespace, move.VMI.Name)
	if err != nil {
		return nil, err
	}
	sameVMIOnSource := vmi.UID == move.VMI.UID && vmi.Status.NodeName == move.source()
	running := vmi.IsRunning() && !cluster.Terminating(vmi)
	beganToMigrate := cluster.MigrationInProgress(vmi) && vmi.ResourceVersion != move.VMI.ResourceVersion
	unchanged := sameVMIOnSource && running && !beganToMigrate && !cluster.CopiedToTarget(vmi)
	if !unchanged {
		return nil, errVMIChanged
	}
	return m.client.CreateMigration(ctx, migration)
}

// meansStaleSnapshot reports whether the creation of a migration failed only because our snapshot was behind.
func meansStaleSnapshot(err error) bool {
	if errors.Is(err, errVMIChanged) || apierrors.IsAlreadyExists(err) {
		return true
	}
	// KubeVirt sends all its refusals as a plain 400, so only the words tell them apart.
	if !apierrors.IsBadRequest(err) {
		return false
	}
	phrases := []string{"in-flight migration", "does not exist", "finalized state"}
	return slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(err.Error(), phrase) })
}
