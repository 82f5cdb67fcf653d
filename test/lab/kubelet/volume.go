package kubelet

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/vmdrain/kubectl-vmdrain/test/lab/internal/control"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/knob"
)

const defaultDetachTime = 100 * time.Millisecond

// syncVolumes keeps a VolumeAttachment for each CSI volume in use on a node.
func (k *kubelet) syncVolumes(ctx context.Context, node control.Key) error {
	needed := k.volumesInUse(node.Name)
	var errs []error
	for _, attachment := range k.attachmentsOn(node.Name) {
		name := ptr.Deref(attachment.Spec.Source.PersistentVolumeName, "")
		if needed[name] == nil {
			errs = append(errs, k.detach(ctx, attachment, k.volumes.Get(control.Key{Name: name})))
			continue
		}
		delete(needed, name)
		k.timers.Reset(attachment.UID, "detach")
		if !attachment.Status.Attached {
			attached := attachment.DeepCopy()
			attached.Status.Attached = true
			client := k.client.StorageV1().VolumeAttachments()
			errs = append(errs, k.attachments.Wrote(client.UpdateStatus(ctx, attached, metav1.UpdateOptions{})))
		}
	}
	for _, volume := range needed {
		errs = append(errs, k.attach(ctx, volume, node.Name))
	}
	return errors.Join(errs...)
}

func (k *kubelet) volumesInUse(node string) map[string]*corev1.PersistentVolume {
	volumes := map[string]*corev1.PersistentVolume{}
	for _, pod := range k.podsOn(node) {
		for _, key := range claimsOf(pod) {
			claim := k.claims.Get(key)
			if claim == nil || control.PodEnded(pod) {
				continue
			}
			volume := k.volumes.Get(control.Key{Name: claim.Spec.VolumeName})
			if volume != nil && volume.Spec.CSI != nil {
				volumes[volume.Name] = volume
			}
		}
	}
	return volumes
}

func (k *kubelet) attach(ctx context.Context, volume *corev1.PersistentVolume, node string) error {
	csi := volume.Spec.CSI
	_, err := k.client.StorageV1().VolumeAttachments().Create(ctx, &storagev1.VolumeAttachment{
		ObjectMeta: metav1.ObjectMeta{
			Name: fmt.Sprintf("csi-%x", sha256.Sum256([]byte(csi.VolumeHandle+csi.Driver+node))),
		},
		Spec: storagev1.VolumeAttachmentSpec{
			Attacher: csi.Driver,
			NodeName: node,
			Source:   storagev1.VolumeAttachmentSource{PersistentVolumeName: &volume.Name},
		},
	}, metav1.CreateOptions{})
	return control.IgnoreAlreadyExists(err)
}

func (k *kubelet) detach(
	ctx context.Context, attachment *storagev1.VolumeAttachment, volume *corev1.PersistentVolume,
) error {
	if volume == nil { // A test made this attachment, and will remove it.
		return nil
	}
	if left := k.timers.Left(attachment.UID, "detach", knob.DetachTime.Of(volume, defaultDetachTime)); left > 0 {
		k.volumeLoop.AddAfter(control.Key{Name: attachment.Spec.NodeName}, left)
		return nil
	}
	err := k.client.StorageV1().VolumeAttachments().Delete(ctx, attachment.Name, control.Exactly(attachment))
	return control.IgnoreNotFound(err)
}

func claimsOf(pod *corev1.Pod) []control.Key {
	var claims []control.Key
	for _, volume := range pod.Spec.Volumes {
		if claim := volume.PersistentVolumeClaim; claim != nil {
			claims = append(claims, control.Key{Namespace: pod.Namespace, Name: claim.ClaimName})
		}
	}
	return claims
}
