package launcher

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

const (
	// stateClaimPrefix begins the name of the claim that holds a guest's TPM or EFI state.
	stateClaimPrefix = "persistent-state-for-"
	// stateClaimSize is what KubeVirt asks for. CDI may round it up.
	stateClaimSize = "10Mi"
)

// copiedStateClaim predicts the claim that a migration creates for TPM or EFI state that
// is not on shared storage, under the name of the present one. It is nil if none is created.
func (r *renderer) copiedStateClaim() *corev1.PersistentVolumeClaim {
	present := r.stateClaim()
	if present == nil || r.stateClaimCopied() {
		return nil
	}
	modes := slices.Concat(present.Spec.AccessModes, present.Status.AccessModes)
	if len(modes) == 0 || slices.Contains(modes, corev1.ReadWriteMany) {
		return nil
	}
	class := cmp.Or(r.snapshot.KubeVirtConfig().VMStateStorageClass, ptr.Deref(present.Spec.StorageClassName, ""))
	return &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Namespace: r.vmi.Namespace, Name: present.Name},
		Spec: corev1.PersistentVolumeClaimSpec{
			StorageClassName: &class,
			Resources: corev1.VolumeResourceRequirements{
				Requests: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse(stateClaimSize)},
			},
		},
	}
}

// stateClaim returns the claim with the guest's TPM or EFI state, or nil. If the snapshot lacks that claim,
// it makes one from what the VMI's status says.
func (r *renderer) stateClaim() *corev1.PersistentVolumeClaim {
	for _, name := range cluster.ClaimsOf(r.launcher) {
		claim := r.snapshot.Claims.Get(r.vmi.Namespace, name)
		if claim != nil && strings.HasPrefix(name, stateClaimPrefix) {
			return claim
		}
	}
	for _, volume := range r.vmi.Status.VolumeStatus {
		info := volume.PersistentVolumeClaimInfo
		if info == nil || !strings.HasPrefix(info.ClaimName, stateClaimPrefix) {
			continue
		}
		if claim := r.snapshot.Claims.Get(r.vmi.Namespace, info.ClaimName); claim != nil {
			return claim
		}
		return &corev1.PersistentVolumeClaim{
			ObjectMeta: metav1.ObjectMeta{Name: info.ClaimName},
			Status:     corev1.PersistentVolumeClaimStatus{AccessModes: info.AccessModes},
		}
	}
	return nil
}

// stateClaimCopied reports whether a migration under way has its new claim, which the quota then counts already.
func (r *renderer) stateClaimCopied() bool {
	migration := r.snapshot.ActiveMigration(r.vmi)
	if migration == nil || migration.Status.MigrationState == nil {
		return false
	}
	return migration.Status.MigrationState.TargetPersistentStatePVCName != ""
}
