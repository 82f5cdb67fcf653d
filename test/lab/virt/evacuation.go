package virt

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/test/lab/internal/control"
)

const firstBackOff = 20 * time.Second

// syncEvacuation migrates a VMI that was evicted or whose node has the drain taint.
func (s *StandIn) syncEvacuation(ctx context.Context, key control.Key) error {
	vmi := s.vmis.Get(key)
	if vmi == nil || !s.needsEvacuation(vmi) {
		return nil
	}
	if slices.ContainsFunc(s.migrationsOfVM(key.String()), isUnfinished) {
		return nil
	}
	// The migration that finished may be news to the cache of VMIs.
	vmi, err := s.virt.VirtualMachineInstances(key.Namespace).Get(ctx, key.Name, metav1.GetOptions{})
	if err != nil || !s.needsEvacuation(vmi) {
		return control.IgnoreNotFound(err)
	}
	_, err = s.virt.VirtualMachineInstanceMigrations(key.Namespace).Create(ctx, &migration{
		ObjectMeta: metav1.ObjectMeta{
			GenerateName: "kubevirt-evacuation-",
			Annotations:  map[string]string{virtv1.EvacuationMigrationAnnotation: vmi.Status.NodeName},
		},
		Spec: virtv1.VirtualMachineInstanceMigrationSpec{VMIName: vmi.Name},
	}, metav1.CreateOptions{})
	return err
}

func (s *StandIn) needsEvacuation(vmi *instance) bool {
	canBeEvacuated := keepsRunning(vmi) && migratesOnEviction(vmi) && vmi.IsMigratable()
	if !canBeEvacuated || len(s.liveLaunchers(vmi)) > 1 {
		return false
	}
	if vmi.Status.EvacuationNodeName == vmi.Status.NodeName {
		return true
	}
	key := ptr.Deref(s.migrationSettings().NodeDrainTaintKey, "kubevirt.io/drain")
	node := s.nodes.Get(control.Key{Name: vmi.Status.NodeName})
	return node != nil && slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool {
		return t.Key == key && t.Effect == corev1.TaintEffectNoSchedule
	})
}

// backOffEnd returns when a migration may begin. Only evacuations back off.
func (s *StandIn) backOffEnd(m *migration) time.Time {
	if !isEvacuation(m) {
		return time.Time{}
	}
	earlier := slices.DeleteFunc(s.migrationsOfVM(vmiKeyOf(m).String()), func(other *migration) bool {
		return !isEvacuation(other) || !other.IsFinal()
	})
	slices.SortFunc(earlier, func(a, b *migration) int { return b.CreationTimestamp.Compare(a.CreationTimestamp.Time) })
	failures := 0
	for failures < len(earlier) && earlier[failures].Status.Phase == virtv1.MigrationFailed {
		failures++
	}
	if failures == 0 {
		return time.Time{}
	}
	return m.CreationTimestamp.Add(firstBackOff << (failures - 1))
}

func isUnfinished(m *migration) bool { return !m.IsFinal() }

func isEvacuation(m *migration) bool {
	return metav1.HasAnnotation(m.ObjectMeta, virtv1.EvacuationMigrationAnnotation)
}

func evictionStrategy(vmi *instance) virtv1.EvictionStrategy {
	return ptr.Deref(vmi.Spec.EvictionStrategy, virtv1.EvictionStrategyNone)
}

func migratesOnEviction(vmi *instance) bool {
	strategy := evictionStrategy(vmi)
	return strategy == virtv1.EvictionStrategyLiveMigrate ||
		strategy == virtv1.EvictionStrategyLiveMigrateIfPossible && vmi.IsMigratable()
}

// isProtected reports whether KubeVirt keeps an eviction from shutting a VMI down.
func isProtected(vmi *instance) bool {
	return migratesOnEviction(vmi) || evictionStrategy(vmi) == virtv1.EvictionStrategyExternal
}
