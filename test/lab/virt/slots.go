package virt

import (
	"context"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/test/lab/internal/control"
)

const (
	defaultClusterSlots = 5
	defaultNodeSlots    = 2
	queueRetryInterval  = 5 * time.Second
	quotaRetryInterval  = 250 * time.Millisecond
)

// slots maps each unfinished migration that has a target pod to its source node.
type slots map[control.Key]string

func (s *StandIn) migrationSettings() virtv1.MigrationConfiguration {
	return ptr.Deref(s.configuration().MigrationConfiguration, virtv1.MigrationConfiguration{})
}

func (s *StandIn) hasFreeSlot(node string) bool {
	outbound := 0
	for _, source := range s.slots {
		if source == node {
			outbound++
		}
	}
	settings := s.migrationSettings()
	return len(s.slots) < int(ptr.Deref(settings.ParallelMigrationsPerCluster, defaultClusterSlots)) &&
		outbound < int(ptr.Deref(settings.ParallelOutboundMigrationsPerNode, defaultNodeSlots))
}

// releaseSlot frees a migration's slot, if it has one, and wakes those that wait for it.
func (s *StandIn) releaseSlot(key control.Key) {
	if _, held := s.slots[key]; !held {
		return
	}
	delete(s.slots, key)
	if s.profile == Legacy { // It leaves the queue to its timer.
		return
	}
	for _, m := range s.migrations.List() {
		if m.Status.Phase == virtv1.MigrationPending {
			s.migrationLoop.Add(control.KeyOf(m))
		}
	}
}

// createTarget creates the target pod of a Pending migration once the VMI, the back-off, the slots,
// the PDB and the quota allow it.
func (s *StandIn) createTarget(ctx context.Context, m *migration, vmi *instance) error {
	key := control.KeyOf(m)
	delete(s.slots, key) // It may have had a target before.
	source := s.activeLauncher(vmi)
	node := s.nodes.Get(control.Key{Name: vmi.Status.NodeName})
	if source == nil || node == nil {
		return nil
	}
	if !keepsRunning(vmi) || len(s.liveLaunchers(vmi)) > 1 {
		return nil
	}
	if left := time.Until(s.backOffEnd(m)); left > 0 {
		s.migrationLoop.AddAfter(key, left)
		return nil
	}
	if !s.hasFreeSlot(node.Name) {
		s.migrationLoop.AddAfter(key, queueRetryInterval)
		return nil
	}
	protected, err := s.expandBudget(ctx, m, vmi)
	if err != nil || !protected {
		return err
	}

	target := s.renderTarget(m, vmi, source, node)
	_, err = s.kube.CoreV1().Pods(m.Namespace).Create(ctx, target, metav1.CreateOptions{})
	overQuota := apierrors.IsForbidden(err) && strings.Contains(err.Error(), "exceeded quota")
	setMigrationCondition(m, virtv1.VirtualMachineInstanceMigrationRejectedByResourceQuota, overQuota)
	if overQuota {
		s.migrationLoop.AddAfter(key, quotaRetryInterval)
		return nil
	}
	// Even a call that failed may have created the pod, so it takes the slot.
	s.slots[key] = node.Name
	s.ledger.RecordConcurrency(len(s.slots))
	m.Status.MigrationState = &virtv1.VirtualMachineInstanceMigrationState{SourcePod: source.Name}
	return control.IgnoreAlreadyExists(err)
}
