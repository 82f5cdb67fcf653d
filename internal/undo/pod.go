package undo

import (
	"errors"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
	"github.com/vmdrain/kubectl-vmdrain/pkg/report"
)

// SurgeLabel is the one label by which a Deployment's ReplicaSet holds a pod, and a Service or a budget as a
// rule does not.
const SurgeLabel = appsv1.DefaultDeploymentUniqueLabelKey

// Pod is the record of a surged pod: one taken out of its ReplicaSet, which then starts another.
type Pod struct {
	Header
	// UID is that of the pod, since a copy made for debugging may have the annotation.
	UID        types.UID       `json:"pod"`
	ReplicaSet types.UID       `json:"replicaSet"`
	Label      Change[*string] `json:"label"`
}

func (r Pod) validate() error {
	complete := r.UID != "" && r.ReplicaSet != "" && r.Label.Original != nil
	if !complete {
		return errors.New("it names no pod, no ReplicaSet or no label")
	}
	return nil
}

// ReadPod returns a pod's record. It is nil if there is none, or only a copy of another pod's.
func ReadPod(pod *corev1.Pod) (*Pod, *UnreadableError) {
	if cluster.IsLauncher(pod) {
		return nil, nil // It has the annotations of its VMI, and is never surged.
	}
	record, unreadable := read[Pod](pod, Annotation)
	if record != nil && record.UID != pod.UID {
		return nil, nil
	}
	return record, unreadable
}

// Surged reports whether the maintenance of a pod's node has taken it out of its ReplicaSet.
func Surged(s *cluster.Snapshot, pod *corev1.Pod) bool {
	record, _ := ReadPod(pod)
	return record != nil && VoucherOf(s, pod.Spec.NodeName).MustUndo(pod)
}

// SurgedPods returns a node's surged pods that are not terminating.
func SurgedPods(s *cluster.Snapshot, node string) []*corev1.Pod {
	return cluster.Filter(s.PodsOn(node), func(pod *corev1.Pod) bool {
		return !cluster.Terminating(pod) && Surged(s, pod)
	})
}

// Surge takes a pod out of its ReplicaSet, and stores the record on it.
func Surge(pod *corev1.Pod) {
	record := Pod{Header: For(pod.Spec.NodeName), UID: pod.UID, ReplicaSet: cluster.ControllerUID(pod)}
	record.Label.Original = new(pod.Labels[SurgeLabel])
	delete(pod.Labels, SurgeLabel)
	write(&pod.ObjectMeta, record)
}

// Owner returns the ReplicaSet that a pod was taken from, or nil if that is gone.
func (r *Pod) Owner(s *cluster.Snapshot, pod *corev1.Pod) *appsv1.ReplicaSet {
	for _, set := range s.ReplicaSets.In(pod.Namespace) {
		if set.UID == r.ReplicaSet {
			return set
		}
	}
	return nil
}

// PutBack gives a pod its label again and drops the record. If someone else has set the label, it leaves the
// pod alone and says so.
func (r *Pod) PutBack(pod *corev1.Pod) *report.Why {
	if current, found := pod.Labels[SurgeLabel]; found && current != *r.Label.Original {
		patch := fmt.Sprintf(`{"metadata":{"labels":{%q:%s}}}`, SurgeLabel, encode(r.Label.Original))
		return editedByOther("pod", pod, r.Node, "its label "+SurgeLabel, patch)
	}
	metav1.SetMetaDataLabel(&pod.ObjectMeta, SurgeLabel, *r.Label.Original)
	Drop(pod)
	return nil
}
