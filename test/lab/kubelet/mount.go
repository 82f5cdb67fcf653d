package kubelet

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/vmdrain/kubectl-vmdrain/test/lab/internal/control"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/knob"
)

const mountRetry = 500 * time.Millisecond

// mountAndRun starts a new pod once its volumes can be mounted. As with a real
// kubelet, the pod's status says only ContainerCreating, and an Event says why.
func (k *kubelet) mountAndRun(ctx context.Context, pod *corev1.Pod, node *corev1.Node) error {
	failure, err := k.mountFailure(ctx, pod, node)
	if err != nil {
		return err
	}
	if failure == "" {
		return k.run(ctx, pod)
	}
	k.podLoop.AddAfter(control.KeyOf(pod), mountRetry)
	if len(pod.Status.ContainerStatuses) > 0 {
		return nil
	}
	_, err = k.client.CoreV1().Events(pod.Namespace).Create(ctx, &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{Name: "failed-mount." + string(pod.UID)},
		InvolvedObject: corev1.ObjectReference{
			APIVersion: "v1",
			Kind:       "Pod",
			Namespace:  pod.Namespace,
			Name:       pod.Name,
			UID:        pod.UID,
		},
		Type:          corev1.EventTypeWarning,
		Reason:        "FailedMount",
		Message:       failure,
		LastTimestamp: metav1.Now(),
	}, metav1.CreateOptions{})
	if control.IgnoreAlreadyExists(err) != nil {
		return err
	}
	creating := pod.DeepCopy()
	for _, container := range pod.Spec.Containers {
		state := corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "ContainerCreating"}}
		creating.Status.ContainerStatuses = append(creating.Status.ContainerStatuses, corev1.ContainerStatus{
			Name:  container.Name,
			Image: container.Image,
			State: state,
		})
	}
	return k.pods.Wrote(k.client.CoreV1().Pods(pod.Namespace).UpdateStatus(ctx, creating, metav1.UpdateOptions{}))
}

// mountFailure says why a pod's volumes cannot be mounted, or returns "".
func (k *kubelet) mountFailure(ctx context.Context, pod *corev1.Pod, node *corev1.Node) (string, error) {
	for _, volume := range pod.Spec.Volumes {
		if volume.Secret == nil {
			continue
		}
		_, err := k.client.CoreV1().Secrets(pod.Namespace).Get(ctx, volume.Secret.SecretName, metav1.GetOptions{})
		switch {
		case apierrors.IsNotFound(err):
			return fmt.Sprintf("cannot mount volume %q: %v", volume.Name, err), nil
		case err != nil:
			return "", err
		}
	}
	return knob.FailedMount.Of(node), nil
}
