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
	// Missing is how many pods the pod's own controller has yet to create.
	Missing int
	// Template is what that controller makes a new pod from.
	Template *corev1.PodTemplateSpec
}

// WorkloadOf returns the workload behind a pod, or nil if its size is unknown.
func (s *Snapshot) WorkloadOf(pod *corev1.Pod) *Workload {
	if set := controllerOf(pod, s.StatefulSets); set != nil {
		return s.workload(KindStatefulSet, set, set.Spec.Replicas, &set.Spec.Template)
	}
	if rc := controllerOf(pod, s.Replications); rc != nil && rc.Spec.Template != nil {
		return s.workload(KindReplication, rc, rc.Spec.Replicas, rc.Spec.Template)
	}
	set := controllerOf(pod, s.ReplicaSets)
	if set == nil {
		return nil
	}
	w := s.workload(KindReplicaSet, set, set.Spec.Replicas, &set.Spec.Template)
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

// workload describes the direct controller of some pods, and counts those that it lacks.
func (s *Snapshot) workload(kind Kind, o Object, replicas *int32, template *corev1.PodTemplateSpec) *Workload {
	w := &Workload{
		Kind:     kind,
		Name:     o.GetName(),
		UID:      o.GetUID(),
		Replicas: int(ptr.Deref(replicas, 1)),
		Template: template,
	}
	w.Missing = w.Replicas
	for _, pod := range s.PodsOf(w.UID) {
		active := !Finished(pod) && !Terminating(pod)
		if active && w.Missing > 0 {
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
