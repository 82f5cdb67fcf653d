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
	"github.com/vmdrain/kubectl-vmdrain/test/lab/knob"
	"github.com/vmdrain/kubectl-vmdrain/test/lab/kubelet"
)

// syncLauncher plays the process in a launcher pod, which exits when it has
// no guest, and keeps the pod's hotplug attachment pod.
func (s *StandIn) syncLauncher(ctx context.Context, key control.Key) error {
	pod := s.pods.Get(key)
	if pod == nil {
		return nil
	}
	if control.PodEnded(pod) {
		return s.deletePods(ctx, s.podsOwnedBy(string(pod.UID))...)
	}
	if pod.Status.Phase != corev1.PodRunning || !kubeletIsUp(s.nodes.Get(control.Key{Name: pod.Spec.NodeName})) {
		return nil
	}
	vmi := s.vmis.Get(owningVMI(pod))
	hasVMI := vmi != nil && vmi.UID == ownerOf(pod).UID
	if hasVMI && !hasNoGuest(pod, vmi) {
		return s.attachHotplugVolumes(ctx, pod, vmi)
	}
	if hasVMI {
		// A launcher outlives its guest, and deleting the pod does not shorten that.
		if left := s.timers.Left(pod.UID, "linger", knob.LauncherLingers.Of(vmi, defaultLinger)); left > 0 {
			s.launcherLoop.AddAfter(key, left)
			return s.attachHotplugVolumes(ctx, pod, vmi)
		}
	}
	completed := pod.DeepCopy()
	kubelet.SetPodStatus(completed, corev1.PodSucceeded, false)
	return s.pods.Wrote(s.kube.CoreV1().Pods(pod.Namespace).UpdateStatus(ctx, completed, metav1.UpdateOptions{}))
}

// defaultLinger stands for the 8 s by which every real launcher outlives its guest.
const defaultLinger = 50 * time.Millisecond

// hasNoGuest reports whether a launcher has no guest, and expects none.
func hasNoGuest(pod *corev1.Pod, vmi *instance) bool {
	state := ptr.Deref(vmi.Status.MigrationState, virtv1.VirtualMachineInstanceMigrationState{})
	switch {
	case vmi.IsFinal(), pod.Name == state.SourcePod && hasDiedInTransit(vmi):
		return true
	case vmi.IsRunning() && pod.Spec.NodeName == vmi.Status.NodeName:
		return false
	case pod.Name == state.TargetPod && state.StartTimestamp != nil:
		return state.Failed // A copy goes on into a pod that has been deleted.
	}
	isFormerSource := pod.Name == state.SourcePod
	isFailedTarget := pod.Name == state.TargetPod && state.Failed
	return pod.DeletionTimestamp != nil || isFormerSource || isFailedTarget
}

// attachHotplugVolumes creates a launcher's attachment pod, if it needs one and has none.
func (s *StandIn) attachHotplugVolumes(ctx context.Context, launcher *corev1.Pod, vmi *instance) error {
	volumes := claimVolumes(vmi, true)
	needsPod := len(volumes) > 0 && len(s.podsOwnedBy(string(launcher.UID))) == 0
	if !needsPod || !s.isUp(appController) {
		return nil
	}
	_, err := s.kube.CoreV1().Pods(launcher.Namespace).Create(ctx, &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Name:   "hp-volume-" + suffix(launcher.UID),
			Labels: map[string]string{virtv1.AppLabel: appHotplug},
			OwnerReferences: []metav1.OwnerReference{
				*metav1.NewControllerRef(launcher, corev1.SchemeGroupVersion.WithKind("Pod")),
			},
		},
		Spec: corev1.PodSpec{
			NodeName:                      launcher.Spec.NodeName,
			Containers:                    []corev1.Container{{Name: appHotplug, Image: appLauncher}},
			Volumes:                       append(volumes, emptyDirs("hotplug-disks")...),
			Tolerations:                   vmi.Spec.Tolerations,
			TerminationGracePeriodSeconds: ptr.To[int64](0),
		},
	}, metav1.CreateOptions{})
	return control.IgnoreAlreadyExists(err)
}

// hasHotplugVolumes reports whether a launcher has all that its VMI has hotplugged.
func (s *StandIn) hasHotplugVolumes(launcher *corev1.Pod, vmi *instance) bool {
	return len(claimVolumes(vmi, true)) == 0 ||
		slices.ContainsFunc(s.podsOwnedBy(string(launcher.UID)), control.PodReady)
}
