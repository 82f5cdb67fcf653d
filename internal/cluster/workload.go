package cluster

import (
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
)

// Workload is a Deployment, ReplicaSet, StatefulSet or ReplicationController, as seen from one of its pods.
type Workload struct {
	Kind     Kind
	Name     string
	UID      types.UID
	Replicas int
	// Deployment is nil for the other kinds.
	Deployment *appsv1.Deployment
	// Template is what the pod's own controller makes a new pod from.
	Template *corev1.PodTemplateSpec

	// controller is the UID of the pod's own controller, and controllerReplicas how many pods that wants.
	controller         types.UID
	controllerReplicas int
}

// WorkloadOf returns the workload behind a pod, or nil if its size is unknown.
func (s *Snapshot) WorkloadOf(pod *corev1.Pod) *Workload {
	if set := controllerOf(pod, s.StatefulSets); set != nil {
		return newWorkload(KindStatefulSet, set, set.Spec.Replicas, &set.Spec.Template)
	}
	if rc := controllerOf(pod, s.Replications); rc != nil && rc.Spec.Template != nil {
		return newWorkload(KindReplication, rc, rc.Spec.Replicas, rc.Spec.Template)
	}
	set := controllerOf(pod, s.ReplicaSets)
	if set == nil {
		return nil
	}
	w := newWorkload(KindReplicaSet, set, set.Spec.Replicas, &set.Spec.Template)
	if d := s.DeploymentOf(set); d != nil {
		w.Kind = KindDeployment
		w.Name = d.Name
		w.UID = d.UID
		w.Replicas = int(ptr.Deref(d.Spec.Replicas, 1))
		w.Deployment = d
	}
	return w
}

// DeploymentOf returns the Deployment that owns a ReplicaSet. Either may be nil.
func (s *Snapshot) DeploymentOf(set *appsv1.ReplicaSet) *appsv1.Deployment {
	if set == nil {
		return nil
	}
	return controllerOf(set, s.Deployments)
}

// newWorkload describes the direct controller of some pods.
func newWorkload(kind Kind, o Object, replicas *int32, template *corev1.PodTemplateSpec) *Workload {
	wanted := int(ptr.Deref(replicas, 1))
	return &Workload{
		Kind:               kind,
		Name:               o.GetName(),
		UID:                o.GetUID(),
		Replicas:           wanted,
		Template:           template,
		controller:         o.GetUID(),
		controllerReplicas: wanted,
	}
}

// MissingPods returns how many pods the controller from which a workload was found has yet to create.
func (s *Snapshot) MissingPods(w *Workload) int {
	missing := w.controllerReplicas
	for _, pod := range s.PodsOf(w.controller) {
		if !Finished(pod) && !Terminating(pod) {
			missing--
		}
	}
	return max(missing, 0)
}

// ControllerUID returns the UID of an object's controller, or "".
func ControllerUID(o Object) types.UID {
	if owner := metav1.GetControllerOfNoCopy(o); owner != nil {
		return owner.UID
	}
	return ""
}

// comparableObject is an Object that can be compared with nil.
type comparableObject interface {
	Object
	comparable
}

// controllerOf finds an object's controller among candidates, or returns nil. It compares UIDs
// because a restarted VM's new VMI has the old one's name.
func controllerOf[T comparableObject](o Object, candidates List[T]) T {
	var none T
	owner := metav1.GetControllerOfNoCopy(o)
	if owner == nil {
		return none
	}
	if found := candidates.Get(o.GetNamespace(), owner.Name); found != none && found.GetUID() == owner.UID {
		return found
	}
	return none
}
