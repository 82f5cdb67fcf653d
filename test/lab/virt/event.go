package virt

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/test/lab/internal/control"
)

// warn raises a Warning Event, once for each name.
func (s *StandIn) warn(
	ctx context.Context, name string, about metav1.Object, kind schema.GroupVersionKind, reason, message string,
) error {
	_, err := s.kube.CoreV1().Events(about.GetNamespace()).Create(ctx, &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		InvolvedObject: corev1.ObjectReference{
			APIVersion: kind.GroupVersion().String(),
			Kind:       kind.Kind,
			Namespace:  about.GetNamespace(),
			Name:       about.GetName(),
			UID:        about.GetUID(),
		},
		Type:          corev1.EventTypeWarning,
		Reason:        reason,
		Message:       message,
		LastTimestamp: metav1.Now(),
	}, metav1.CreateOptions{})
	return control.IgnoreAlreadyExists(err)
}

// syncFailed is a virt-handler's complaint about a VMI.
func (s *StandIn) syncFailed(ctx context.Context, name string, vmi *instance, message string) error {
	return s.warn(ctx, name, vmi, virtv1.VirtualMachineInstanceGroupVersionKind, virtv1.SyncFailed.String(), message)
}
