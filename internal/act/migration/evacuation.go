package migration

import (
	"cmp"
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
		if m == nil || !isEvacuation(m) || cluster.Terminating(m) {
			continue
		}
		if target := s.TargetPod(vmi, m); target != nil && target.Status.Phase == corev1.PodPending {
			found = append(found, m)
		}
	}
	return found
}

// FreeSlots withdraws the evacuations that are stuck. Each holds one of the node's
// slots for minutes, and KubeVirt then begins another, for ever.
func (m *Migrator) FreeSlots(ctx context.Context, s *cluster.Snapshot, node string) {
	for _, migration := range Evacuations(s, node) {
		vmi := s.VMIs.Get(migration.Namespace, migration.Spec.VMIName)
		ref := VMOf(migration)
		cause := launcher.NotStarted(s, s.TargetPod(vmi, migration), m.events(ctx))
		if !cause.Stuck {
			delete(m.stuckSince, migration.UID)
			continue
		}
		m.log.For(node).WarnOnce(ref, "someone else's evacuation, %s, holds a migration slot, and its target pod %s",
			migration.Name, cause.Text)
		m.stuckSince[migration.UID] = cmp.Or(m.stuckSince[migration.UID], s.Now)
		if s.Now.Sub(m.stuckSince[migration.UID]) < m.stuckLimit() {
			continue
		}
		evacuation := reconcile.Ref(string(cluster.KindMigration), migration)
		wait, ok := m.backoff.Try(evacuation, "withdrawing its evacuation", func() error {
			return m.withdraw(ctx, node, vmi, migration)
		})
		if ok {
			// Until the watch shows it.
			m.backoff.Delay(reconcile.WaitFor(evacuation, reconcile.Waiting, report.ReasonCancelling, ""))
		} else if wait.State == reconcile.Failed {
			m.log.For(node).WarnOnce(ref, "%s", wait.Message)
		}
	}
}

// withdraw clears the mark first, or KubeVirt would replace the migration at once.
func (m *Migrator) withdraw(ctx context.Context, node string, vmi *cluster.VMI, migration *cluster.Migration) error {
	switch withdrawn, err := m.client.CancelEvacuation(ctx, vmi, node); {
	case err != nil:
		return err
	case !withdrawn:
		return apierrors.NewBadRequest("KubeVirt allows that only from 1.7")
	}
	_, err := m.cancel(ctx, node, migration)
	return err
}
