package launcher

import (
	"maps"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// attachmentPod predicts the one pod that mounts all the hot-plugged disks on a migration's target. It
// returns the present one if it can, since that has what admission adds, and otherwise KubeVirt's defaults.
func (r *renderer) attachmentPod() *corev1.Pod {
	for _, pod := range r.snapshot.PodsOf(r.launcher.UID) {
		if cluster.IsHotplug(pod) && !cluster.Finished(pod) {
			return pod
		}
	}
	resources := corev1.ResourceRequirements{
		Requests: corev1.ResourceList{
			corev1.ResourceCPU:    resource.MustParse("10m"),
			corev1.ResourceMemory: resource.MustParse("2M"),
		},
		Limits: corev1.ResourceList{
			corev1.ResourceCPU:    resource.MustParse("100m"),
			corev1.ResourceMemory: resource.MustParse("80M"),
		},
	}
	for _, configured := range r.snapshot.KubeVirtConfig().SupportContainerResources {
		if configured.Type == virtv1.HotplugAttachment {
			maps.Copy(resources.Requests, configured.Resources.Requests)
			maps.Copy(resources.Limits, configured.Resources.Limits)
		}
	}
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: r.vmi.Namespace},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Resources: resources}}},
	}
}
