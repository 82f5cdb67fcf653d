package cluster

import (
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
)

// Workload is a Deployment, ReplicaSet or StatefulSet, as seen from one of its pods.
type Workload struct {
	Kind     Kind
	Name     string
	UID      types.UID
	Replicas int
	// Deployment is nil for the other kinds.
	Deployment *appsv1.Deployment
	// Missing is how many pods the pod's own controller has yet to create.
	Missing int
	// Labels are those that a new pod starts with.
	Labels map[string]string
}

// WorkloadOf returns the workload behind a pod, or nil if its size is unknown.
func (s *Snapshot) WorkloadOf(pod *corev1.Pod) *Workload {
	if set := controllerOf(pod, s.StatefulSets); set != nil {
		return s.workload(KindStatefulSet, set, set.Spec.Replicas, &set.Spec.Template)
	}
	set := controllerOf(pod, s.ReplicaSets)
	if set == nil {
		return nil
	}
	w := s.workload(KindReplicaSet, set, set.Spec.Replicas, &set.Spec.Template)
	if d := controllerOf(set, s.Deployments); d != nil {
		w.Kind, w.Name, w.UID, w.Replicas, w.Deployment = KindDeployment, d.Name, d.UID, int(ptr.Deref(d.Spec.Replicas, 1)), d
	}
	return w
}

func (s *Snapshot) workload(kind Kind, o Object, replicas *int32, template *corev1.PodTemplateSpec) *Workload {
	w := &Workload{Kind: kind, Name: o.GetName(), UID: o.GetUID(), Replicas: int(ptr.Deref(replicas, 1)), Labels: template.Labels}
	w.Missing = w.Replicas
	for _, pod := range s.PodsOf(w.UID) {
		if w.Missing > 0 && !Finished(pod) && !Terminating(pod) {
			w.Missing--
		}
	}
	return w
}

// ControllerUID returns the UID of an object's controller, or "".
func ControllerUID(o Object) types.UID {
	if owner := metav1.GetControllerOfNoCopy(o); owner != nil {
		return owner.UID
	}
	return ""
}

// Failing returns the reason why a container of a pod keeps failing to run, or "".
func Failing(pod *corev1.Pod) string {
	for _, c := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if c.State.Waiting == nil {
			continue
		}
		switch reason := c.State.Waiting.Reason; reason {
		case "CrashLoopBackOff", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "CreateContainerConfigError", "CreateContainerError":
			return reason
		}
	}
	return ""
}

// ClaimsOf returns the names of the PersistentVolumeClaims that a pod mounts.
func ClaimsOf(pod *corev1.Pod) []string {
	var names []string
	for _, volume := range pod.Spec.Volumes {
		switch {
		case volume.PersistentVolumeClaim != nil:
			names = append(names, volume.PersistentVolumeClaim.ClaimName)
		case volume.Ephemeral != nil:
			names = append(names, pod.Name+"-"+volume.Name)
		}
	}
	return names
}
