package kubelet

import (
	"fmt"
	"hash/crc32"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/vmdrain/kubectl-vmdrain/test/lab/internal/control"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/knob"
)

// SetPodStatus fills in the status that a kubelet would report for a pod that has started.
func SetPodStatus(pod *corev1.Pod, phase corev1.PodPhase, ready bool) {
	now := metav1.Now()
	if knob.NeverReady.Of(pod) || knob.CrashLoop.Of(pod) {
		now.Time = now.Add(-time.Hour)
	}
	status := &pod.Status
	status.Phase = phase
	if status.StartTime == nil {
		// Endpoints need an address. This range is for documentation, and leads nowhere.
		status.StartTime = &now
		status.PodIP = fmt.Sprintf("192.0.2.%d", 1+crc32.ChecksumIEEE([]byte(pod.UID))%254)
	}
	setPodCondition(status, corev1.PodScheduled, true, now)
	setPodCondition(status, corev1.PodInitialized, true, now)
	setPodCondition(status, corev1.ContainersReady, ready, now)
	setPodCondition(status, corev1.PodReady, ready, now)

	status.ContainerStatuses = nil
	for _, container := range pod.Spec.Containers {
		status.ContainerStatuses = append(status.ContainerStatuses, containerStatus(pod, container, ready))
	}
}

func containerStatus(pod *corev1.Pod, container corev1.Container, ready bool) corev1.ContainerStatus {
	status := corev1.ContainerStatus{Name: container.Name, Image: container.Image, Ready: ready}
	crashed := &corev1.ContainerStateTerminated{ExitCode: 1, Reason: "Error"}
	switch {
	case pod.Status.Phase == corev1.PodSucceeded:
		status.State.Terminated = &corev1.ContainerStateTerminated{Reason: "Completed", FinishedAt: metav1.Now()}
	case pod.Status.Phase == corev1.PodFailed:
		status.State.Terminated = crashed
	case knob.CrashLoop.Of(pod):
		status.State.Waiting = &corev1.ContainerStateWaiting{Reason: "CrashLoopBackOff"}
		status.LastTerminationState.Terminated = crashed
		status.RestartCount = 17
	default:
		status.State.Running = &corev1.ContainerStateRunning{StartedAt: *pod.Status.StartTime}
	}
	return status
}

func setPodCondition(status *corev1.PodStatus, kind corev1.PodConditionType, value bool, now metav1.Time) {
	condition := corev1.PodCondition{Type: kind, Status: control.ConditionStatus(value), LastTransitionTime: now}
	i := slices.IndexFunc(status.Conditions, func(c corev1.PodCondition) bool { return c.Type == kind })
	if i < 0 {
		status.Conditions = append(status.Conditions, condition)
	} else if status.Conditions[i].Status != condition.Status {
		status.Conditions[i] = condition
	}
}
