package migration

import (
	"cmp"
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
	return slices.DeleteFunc(ofNode(s, node), func(m *cluster.Migration) bool {
		vmi := s.VMIs.Get(m.Namespace, m.Spec.VMIName)
		return m.IsFinal() || vmi == nil || vmi.IsFinal()
	})
}

func ofNode(s *cluster.Snapshot, node string) []*cluster.Migration {
	value := nodeLabelValue(node)
	return cluster.Filter(s.Migrations, func(m *cluster.Migration) bool {
		return isOurs(m) && m.Labels[undo.NodeLabel] == value
	})
}

// Cancel calls off those of the migrations that can safely be called off. It
// returns a hold for each whose end is worth waiting for.
func (m *Migrator) Cancel(
	ctx context.Context, s *cluster.Snapshot, node string, migrations []*cluster.Migration,
) []reconcile.Wait {
	var waits []reconcile.Wait
	for _, migration := range migrations {
		if wait, waiting := m.callOff(ctx, s, node, migration); waiting {
			waits = append(waits, wait)
		}
	}
	return waits
}

func (m *Migrator) callOff(
	ctx context.Context, s *cluster.Snapshot, node string, migration *cluster.Migration,
) (reconcile.Wait, bool) {
	ref := VMOf(migration)
	vmi := s.VMIs.Get(migration.Namespace, migration.Spec.VMIName)
	state := stateOf(vmi, migration)
	cancelling := reconcile.WaitFor(ref, reconcile.Waiting, report.ReasonCancelling, "migration %s is being cancelled",
		migration.Name).Quiet()

	if switchedOver(vmi, state) && !state.Failed && state.Mode != virtv1.MigrationPostCopy {
		m.finishing[migration.UID] = cmp.Or(m.finishing[migration.UID], s.Now)
		finishing := reconcile.WaitFor(ref, reconcile.Waiting, report.ReasonLeaving,
			"it runs on %s already, so its migration is left to finish", state.TargetNode)
		return finishing.Quiet(), s.Now.Sub(m.finishing[migration.UID]) <= cancelTimeout
	}
	if cluster.Terminating(migration) {
		_, unprepared := m.unprepared[state.TargetNode]
		if s.Now.Sub(migration.DeletionTimestamp.Time) <= cancelTimeout && (!unprepared || !awaitsHandlers(state)) {
			return cancelling, true
		}
		m.log.For(node).WarnOnce(ref, "KubeVirt has yet to act on the cancellation of migration %s", migration.Name)
		return reconcile.Wait{}, false
	}
	var tooLate bool
	setback, ok := m.backoff.Try(reconcile.Ref(string(cluster.KindMigration), migration), "cancelling it",
		func() (err error) {
			tooLate, err = m.cancel(ctx, node, migration)
			return err
		})
	if !ok {
		setback.Object = ref
		return setback, true
	}
	// Post-copy has no limit, so it is not waited for. Nor is a copy that has ended already.
	return cancelling, !tooLate || state.Mode != virtv1.MigrationPostCopy && !state.Completed
}

// cancel reads the VMI afresh. A guest that has switched over has all but arrived. In post-copy
// it is split between two nodes, and anything but letting the migration finish could lose it.
func (m *Migrator) cancel(ctx context.Context, node string, migration *cluster.Migration) (tooLate bool, err error) {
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

// ResetAttempts lets the attempts of the chosen VMs start afresh in the next run.
func (m *Migrator) ResetAttempts(
	ctx context.Context, s *cluster.Snapshot, node string, chosen func(report.Object) bool,
) error {
	var errs []error
	for _, migration := range ofNode(s, node) {
		if !countsAsFailure(migration) || !chosen(VMOf(migration)) {
			continue
		}
		if err := m.client.LabelMigration(ctx, migration, undo.SettledLabel); err != nil && !apierrors.IsNotFound(err) {
			errs = append(errs, fmt.Errorf("marking migration %s as settled: %w", cluster.Key(migration), err))
		}
	}
	return errors.Join(errs...)
}

// Exhausted returns a test for the VMs that holds report as having failed for good.
func Exhausted(waits []reconcile.Wait) func(report.Object) bool {
	return func(vm report.Object) bool {
		return slices.ContainsFunc(waits, func(h reconcile.Wait) bool { return h.Object == vm && IsExhausted(h) })
	}
}

// IsExhausted reports whether a hold is that of a VM whose migrations have all failed.
func IsExhausted(h reconcile.Wait) bool {
	return h.State == reconcile.Failed && h.Reason == report.ReasonMigrationFailed
}
