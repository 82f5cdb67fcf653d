package cluster

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	schedulinghelpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/storage/ephemeral"
	"k8s.io/klog/v2"
	virtv1 "kubevirt.io/api/core/v1"
)

// Finished reports whether a pod's containers have ended for good.
func Finished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// Terminating reports whether an object's deletion has begun.
func Terminating(o Object) bool { return o.GetDeletionTimestamp() != nil }

// PodCondition returns a condition of a pod, or nil.
func PodCondition(pod *corev1.Pod, kind corev1.PodConditionType) *corev1.PodCondition {
	for i := range pod.Status.Conditions {
		if pod.Status.Conditions[i].Type == kind {
			return &pod.Status.Conditions[i]
		}
	}
	return nil
}

// Ready reports whether a pod is Ready and is not being deleted.
func Ready(pod *corev1.Pod) bool {
	ready := PodCondition(pod, corev1.PodReady)
	return ready != nil && ready.Status == corev1.ConditionTrue && !Terminating(pod)
}

// Unschedulable returns the scheduler's reason for refusing a pod, if it did.
func Unschedulable(pod *corev1.Pod) (message string, refused bool) {
	c := PodCondition(pod, corev1.PodScheduled)
	refused = c != nil && c.Reason == corev1.PodReasonUnschedulable
	if !refused || pod.Spec.NodeName != "" {
		return "", false
	}
	return c.Message, true
}

// ControlledBy reports whether an object's controller is of the given kind.
func ControlledBy(o Object, kind Kind) bool {
	owner := metav1.GetControllerOfNoCopy(o)
	return owner != nil && owner.Kind == string(kind)
}

// IsLauncher reports whether a pod runs, ran or will run a guest. Either its label or its
// owner is enough: mistaking a launcher for an ordinary pod would power off a VM.
func IsLauncher(pod *corev1.Pod) bool {
	return pod.Labels[virtv1.AppLabel] == "virt-launcher" || ControlledBy(pod, KindVMI)
}

// IsRenamedLauncher reports whether a pod looks like the launcher of a KubeVirt
// that a vendor has given other names, as Deckhouse has.
func IsRenamedLauncher(pod *corev1.Pod) bool {
	if IsLauncher(pod) {
		return false
	}
	for key, value := range pod.Labels {
		if value == "virt-launcher" && strings.HasPrefix(key, "kubevirt.") {
			return true
		}
	}
	owner := metav1.GetControllerOfNoCopy(pod)
	return owner != nil && strings.HasSuffix(owner.Kind, string(KindVMI))
}

// IsHotplug reports whether a pod holds a launcher's hotplugged volumes.
func IsHotplug(pod *corev1.Pod) bool { return pod.Labels[virtv1.AppLabel] == "hotplug-disk" }

// ToleratesCordon reports whether the scheduler may put a pod on a cordoned node.
func ToleratesCordon(pod *corev1.Pod) bool {
	cordon := &corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule}
	return schedulinghelpers.TolerationsTolerateTaint(klog.Logger{}, pod.Spec.Tolerations, cordon, true)
}

// FailingContainer returns the state of a container of a pod that keeps failing to run, or nil.
func FailingContainer(pod *corev1.Pod) *corev1.ContainerStateWaiting {
	for _, c := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if c.State.Waiting == nil {
			continue
		}
		switch c.State.Waiting.Reason {
		case "CrashLoopBackOff", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName",
			"CreateContainerConfigError", "CreateContainerError":
			return c.State.Waiting
		}
	}
	return nil
}

// ClaimsOf returns the names of the PersistentVolumeClaims that a pod mounts.
func ClaimsOf(pod *corev1.Pod) []string {
	var names []string
	for _, volume := range pod.Spec.Volumes {
		switch {
		case volume.PersistentVolumeClaim != nil:
			names = append(names, volume.PersistentVolumeClaim.ClaimName)
		case volume.Ephemeral != nil:
			names = append(names, ephemeral.VolumeClaimName(pod, &volume))
		}
	}
	return names
}
