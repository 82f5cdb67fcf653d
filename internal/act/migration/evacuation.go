package migration

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/internal/plan/launcher"
	"github.com/vmdrain/kubectl-vmdrain/internal/reconcile"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

func isEvacuation(m *cluster.Migration) bool {
	return metav1.HasAnnotation(m.ObjectMeta, virtv1.EvacuationMigrationAnnotation)
}

// Evacuations returns the migrations off a node that KubeVirt began for someone
// else's eviction, and whose target pod has yet to start.
func Evacuations(s *cluster.Snapshot, node string) []*cluster.Migration {
	var found []*cluster.Migration
	for _, vmi := range s.VMIsOn(node) {
		m := s.ActiveMigration(vmi)
		evacuating := m != nil && isEvacuation(m) && !cluster.Terminating(m)
		if !evacuating {
			continue
		}
		if target := s.TargetPod(vmi, m); target != nil && target.Status.Phase == corev1.PodPending {
			found = append(found, m)
		}
	}
	return found
}

// WithdrawStuckEvacuations withdraws the evacuations that are stuck. Each takes one of the node's
// slots for minutes, and KubeVirt then begins another, for ever.
func (m *Migrator) WithdrawStuckEvacuations(ctx context.Context, s *cluster.Snapshot, node string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, migration := range Evacuations(s, node) {
		vmi := s.VMIs.Get(migration.Namespace, migration.Spec.VMIName)
		ref := VMOf(migration)
		cause := launcher.WhyNotStarted(s, s.TargetPod(vmi, migration), m.events(ctx))
		if !cause.Stuck {
			delete(m.evacuationStuckSince, migration.UID)
			continue
		}
		m.log.For(node).WarnOnce(ref, "someone else's evacuation, %s, holds a migration slot, and its target pod %s",
			migration.Name, cause.Text)
		if m.evacuationStuckSince[migration.UID].IsZero() {
			m.evacuationStuckSince[migration.UID] = s.Now
		}
		if s.Now.Sub(m.evacuationStuckSince[migration.UID]) < m.stuckLimit() {
			continue
		}
		evacuation := reconcile.Ref(string(cluster.KindMigration), migration)
		wait, ok := m.backoff.Try(evacuation, "withdrawing its evacuation", func() error {
			return m.withdraw(ctx, node, vmi, migration)
		})
		if ok {
			// Do not ask again before the watch shows the deletion.
			m.backoff.Delay(reconcile.WaitFor(evacuation, reconcile.Waiting, report.ReasonCancelling, ""))
		} else if wait.State == reconcile.Failed {
			m.log.For(node).WarnOnce(ref, "%s", wait.Message)
		}
	}
}

// withdraw clears a VMI's mark for evacuation, and then cancels its migration.
// In the other order, KubeVirt would replace the migration at once.
func (m *Migrator) withdraw(ctx context.Context, node string, vmi *cluster.VMI, migration *cluster.Migration) error {
	supported, err := m.client.CancelEvacuation(ctx, vmi, node)
	if err != nil {
		return err
	}
	if !supported {
		return apierrors.NewBadRequest("KubeVirt allows that only from 1.7")
	}
	_, err = m.cancelUnlessTooLate(ctx, node, migration)
	return err
}
