package kubelet

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/vmdrain/kubectl-vmdrain/test/lab/internal/control"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/knob"
)

const defaultStopTime = 20 * time.Millisecond

func (k *kubelet) syncPod(ctx context.Context, key control.Key) error {
	pod := k.pods.Get(key)
	if pod == nil {
		return nil
	}
	node := k.nodes.Get(control.Key{Name: pod.Spec.NodeName})
	switch {
	case node == nil:
		return nil
	case isFenced(node) && pod.DeletionTimestamp != nil:
		return k.remove(ctx, pod) // The real garbage collector looks only every 20 s.
	case isDown(node):
		return k.interrupt(ctx, pod, node)
	case pod.DeletionTimestamp != nil:
		return k.stop(ctx, pod)
	case control.PodEnded(pod):
		return nil
	case pod.Status.Phase == corev1.PodPending:
		return k.mountAndRun(ctx, pod, node)
	default:
		return k.run(ctx, pod)
	}
}

// run reports a pod as Running, and as Ready if it is.
func (k *kubelet) run(ctx context.Context, pod *corev1.Pod) error {
	if knob.NeverReady.Of(pod) || knob.CrashLoop.Of(pod) {
		return k.setStatus(ctx, pod, corev1.PodRunning, false)
	}
	if left := k.timers.Left(pod.UID, "start", knob.StartTime.Of(pod, 0)); left > 0 {
		k.podLoop.AddAfter(control.KeyOf(pod), left)
		return k.setStatus(ctx, pod, corev1.PodRunning, false)
	}
	if leaseOf(pod).Name == "" {
		return k.setStatus(ctx, pod, corev1.PodRunning, true)
	}
	leads, err := k.contendForLeader(ctx, pod)
	if err != nil {
		return err
	}
	return k.setStatus(ctx, pod, corev1.PodRunning, leads)
}

// interrupt shows what an outage of its node does to a pod.
func (k *kubelet) interrupt(ctx context.Context, pod *corev1.Pod, node *corev1.Node) error {
	switch {
	case pod.Status.Phase != corev1.PodRunning:
		return nil
	case isRebooting(node) && pod.Spec.RestartPolicy == corev1.RestartPolicyNever:
		return k.setStatus(ctx, pod, corev1.PodFailed, false)
	default:
		return k.setStatus(ctx, pod, corev1.PodRunning, false)
	}
}

// stop removes a pod that is being deleted, once its containers have had their time to end.
func (k *kubelet) stop(ctx context.Context, pod *corev1.Pod) error {
	if pod.Status.Phase == corev1.PodRunning {
		delay := time.Duration(ptr.Deref(pod.DeletionGracePeriodSeconds, 0)) * time.Second
		if !knob.ExitsItself.Of(pod) {
			delay = min(delay, knob.StopTime.Of(pod, defaultStopTime))
		}
		if left := k.timers.Left(pod.UID, "stop", delay); left > 0 {
			k.podLoop.AddAfter(control.KeyOf(pod), left)
			return nil
		}
	}
	if len(pod.Finalizers) > 0 && !control.PodEnded(pod) {
		// The object will outlast the containers, so it must show their end.
		return k.setStatus(ctx, pod, corev1.PodFailed, false)
	}
	waits, err := k.awaitsBudget(ctx, pod)
	if waits || err != nil {
		return err
	}
	return k.remove(ctx, pod)
}

// awaitsBudget keeps an evicted pod of a StatefulSet until the disruption controller has seen it go, as the
// seconds that a real pod takes to end would. Otherwise a busy controller takes its successor, which has the
// same name, for it, and ignores that for 2 minutes.
func (k *kubelet) awaitsBudget(ctx context.Context, pod *corev1.Pod) (bool, error) {
	const (
		longestWait = 5 * time.Second
		interval    = 50 * time.Millisecond
	)
	owner := metav1.GetControllerOfNoCopy(pod)
	if owner == nil || owner.Kind != "StatefulSet" {
		return false, nil
	}
	if left := k.timers.Left(pod.UID, "stop", longestWait); left < 0 {
		return false, nil
	}
	budgets, err := k.client.PolicyV1().PodDisruptionBudgets(pod.Namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return false, err
	}
	for _, pdb := range budgets.Items {
		if _, listed := pdb.Status.DisruptedPods[pod.Name]; listed {
			k.podLoop.AddAfter(control.KeyOf(pod), interval)
			return true, nil
		}
	}
	return false, nil
}

func (k *kubelet) remove(ctx context.Context, pod *corev1.Pod) error {
	options := control.Exactly(pod)
	options.GracePeriodSeconds = ptr.To[int64](0)
	return control.IgnoreNotFound(k.client.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, options))
}

func (k *kubelet) setStatus(ctx context.Context, pod *corev1.Pod, phase corev1.PodPhase, ready bool) error {
	updated := pod.DeepCopy()
	SetPodStatus(updated, phase, ready)
	if equality.Semantic.DeepEqual(pod.Status, updated.Status) {
		return nil
	}
	return k.pods.Wrote(k.client.CoreV1().Pods(pod.Namespace).UpdateStatus(ctx, updated, metav1.UpdateOptions{}))
}
