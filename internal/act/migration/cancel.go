package migration

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/internal/undo"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// cancelTimeout bounds the wait for a cancellation, which is only a request.
const cancelTimeout = 20 * time.Second

// Unfinished returns the migrations in flight that a node's maintenance started.
func Unfinished(s *cluster.Snapshot, node string) []*cluster.Migration {
	return slices.DeleteFunc(startedFor(s, node), func(m *cluster.Migration) bool {
		vmi := s.VMIs.Get(m.Namespace, m.Spec.VMIName)
		vmiEnded := vmi == nil || vmi.IsFinal()
		return m.IsFinal() || vmiEnded
	})
}

// startedFor returns all the migrations that a node's maintenance started.
func startedFor(s *cluster.Snapshot, node string) []*cluster.Migration {
	return cluster.Filter(s.Migrations, func(m *cluster.Migration) bool {
		return isOurs(m) && undo.IsMigrationFor(m, node)
	})
}

// Cancel cancels those of the migrations that can safely be cancelled. It
// returns a Wait for each whose end is worth waiting for.
func (m *Migrator) Cancel(
	ctx context.Context, s *cluster.Snapshot, node string, migrations []*cluster.Migration,
) []reconcile.Wait {
	m.mu.Lock()
	defer m.mu.Unlock()
	var waits []reconcile.Wait
	for _, migration := range migrations {
		wait, waiting := m.cancelOne(ctx, s, node, migration)
		if waiting {
			waits = append(waits, wait)
		}
	}
	return waits
}

// cancelOne cancels a migration, unless that has been done or it is too late.
// It reports true, with the reason, while the migration's end is worth waiting for.
func (m *Migrator) cancelOne(
	ctx context.Context, s *cluster.Snapshot, node string, migration *cluster.Migration,
) (reconcile.Wait, bool) {
	ref := VMOf(migration)
	vmi := s.VMIs.Get(migration.Namespace, migration.Spec.VMIName)
	state := stateOf(vmi, migration)
	postCopy := state.Mode == virtv1.MigrationPostCopy
	cancelling := reconcile.WaitFor(ref, reconcile.Waiting, report.ReasonCancelling,
		"migration %s is being cancelled", migration.Name).Quiet()

	aboutToFinish := switchedOver(vmi, state) && !state.Failed && !postCopy
	if aboutToFinish {
		if m.uncancellableSince[migration.UID].IsZero() {
			m.uncancellableSince[migration.UID] = s.Now
		}
		finishing := reconcile.WaitFor(ref, reconcile.Waiting, report.ReasonLeaving,
			"it runs on %s already, so its migration is left to finish", state.TargetNode)
		return finishing.Quiet(), s.Now.Sub(m.uncancellableSince[migration.UID]) <= cancelTimeout
	}
	if cluster.Terminating(migration) {
		overdue := s.Now.Sub(migration.DeletionTimestamp.Time) > cancelTimeout
		// KubeVirt heeds the deletion only when the copy begins, and on such a node it may never.
		neverBegins := m.isUnprepared(state.TargetNode) && awaitsHandlers(state)
		if overdue || neverBegins {
			m.log.For(node).WarnOnce(ref, "KubeVirt has yet to act on the cancellation of migration %s", migration.Name)
			return reconcile.Wait{}, false
		}
		return cancelling, true
	}

	var tooLate bool
	migrationRef := reconcile.Ref(string(cluster.KindMigration), migration)
	failed, ok := m.backoff.Try(migrationRef, "cancelling it", func() (err error) {
		tooLate, err = m.cancelUnlessTooLate(ctx, node, migration)
		return err
	})
	if !ok {
		failed.Object = ref
		return failed, true
	}
	if tooLate {
		// Post-copy has no limit, so it is not waited for. Nor is a copy that has ended already.
		return cancelling, !postCopy && !state.Completed
	}
	return cancelling, true
}

// cancelUnlessTooLate deletes a migration, unless a fresh read shows that it has completed, has switched over or is
// in post-copy. There the guest is split between two nodes, and anything but letting it finish could lose it.
func (m *Migrator) cancelUnlessTooLate(
	ctx context.Context, node string, migration *cluster.Migration,
) (tooLate bool, err error) {
	vmi, err := m.client.GetVMI(ctx, migration.Namespace, migration.Spec.VMIName)
	if err != nil {
		return false, err
	}
	state := stateOf(vmi, migration)
	switch {
	case state.Completed:
		return true, nil
	case state.Mode == virtv1.MigrationPostCopy:
		m.log.For(node).WarnOnce(VMOf(migration), "left to finish: it is in post-copy to %s", state.TargetNode)
		return true, nil
	case switchedOver(vmi, state):
		return true, nil
	}
	if err := m.client.DeleteMigration(ctx, migration); err != nil {
		return false, err
	}
	if awaitsHandlers(state) {
		m.log.For(node).Did(VMOf(migration), "cancelled migration %s, which takes effect once its copy begins",
			migration.Name)
	} else {
		m.log.For(node).Did(VMOf(migration), "cancelled migration %s", migration.Name)
	}
	return false, nil
}

// Copying reports whether a migration has begun to move memory.
func Copying(s *cluster.Snapshot, migration *cluster.Migration) bool {
	vmi := s.VMIs.Get(migration.Namespace, migration.Spec.VMIName)
	return vmi != nil && stateOf(vmi, migration).StartTimestamp != nil
}

// ResetAttempts labels the failed migrations of the chosen VMs as settled, so that the next run does not count them.
func (m *Migrator) ResetAttempts(
	ctx context.Context, s *cluster.Snapshot, node string, chosen func(report.Object) bool,
) error {
	var errs []error
	for _, migration := range startedFor(s, node) {
		if !countsAsFailure(migration) || !chosen(VMOf(migration)) {
			continue
		}
		err := m.client.LabelMigration(ctx, migration, undo.SettledLabel)
		if err != nil && !apierrors.IsNotFound(err) {
			errs = append(errs, fmt.Errorf("marking migration %s as settled: %w", cluster.Key(migration), err))
		}
	}
	return errors.Join(errs...)
}

// Exhausted returns a function that reports whether the waits show a VM as having no attempt left.
func Exhausted(waits []reconcile.Wait) func(report.Object) bool {
	return func(vm report.Object) bool {
		return slices.ContainsFunc(waits, func(wait reconcile.Wait) bool {
			return wait.Object == vm && IsExhausted(wait)
		})
	}
}

// IsExhausted reports whether a Wait is that of a VM whose migrations have all failed.
func IsExhausted(wait reconcile.Wait) bool {
	return wait.State == reconcile.Failed && wait.Reason == report.ReasonMigrationFailed
}
