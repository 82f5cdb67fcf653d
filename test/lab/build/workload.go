package build

import (
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/vmdrain/kubectl-vmdrain/test/lab/knob"
)

// AppLabel is on every workload's pods, with the workload's name as its value.
const AppLabel = "app"

// A WorkloadBuilder builds a pod, or a controller of pods.
type WorkloadBuilder struct {
	meta     metav1.ObjectMeta
	template corev1.PodTemplateSpec
	wrap     wrapper
}

// A wrapper makes the object that carries a pod template.
type wrapper func(metav1.ObjectMeta, corev1.PodTemplateSpec) Object

func workload(name string, wrap wrapper) *WorkloadBuilder {
	b := &WorkloadBuilder{meta: named(name), wrap: wrap}
	b.template.Spec.Containers = []corev1.Container{{Name: "main", Image: name}}
	return b.Label(AppLabel, name)
}

func selectApp(name string) *metav1.LabelSelector {
	return &metav1.LabelSelector{MatchLabels: map[string]string{AppLabel: name}}
}

// Deployment begins a Deployment.
func Deployment(name string, replicas int32) *WorkloadBuilder {
	return workload(name, func(meta metav1.ObjectMeta, pod corev1.PodTemplateSpec) Object {
		return &appsv1.Deployment{ObjectMeta: meta, Spec: appsv1.DeploymentSpec{Replicas: &replicas, Selector: selectApp(name), Template: pod}}
	})
}

// StatefulSet begins a StatefulSet whose pods do not wait for one another.
func StatefulSet(name string, replicas int32) *WorkloadBuilder {
	return workload(name, func(meta metav1.ObjectMeta, pod corev1.PodTemplateSpec) Object {
		return &appsv1.StatefulSet{ObjectMeta: meta, Spec: appsv1.StatefulSetSpec{
			Replicas: &replicas, Selector: selectApp(name), Template: pod, PodManagementPolicy: appsv1.ParallelPodManagement,
		}}
	})
}

// DaemonSet begins a DaemonSet.
func DaemonSet(name string) *WorkloadBuilder {
	return workload(name, func(meta metav1.ObjectMeta, pod corev1.PodTemplateSpec) Object {
		return &appsv1.DaemonSet{ObjectMeta: meta, Spec: appsv1.DaemonSetSpec{Selector: selectApp(name), Template: pod}}
	})
}

// Job begins a Job that never completes.
func Job(name string) *WorkloadBuilder {
	return workload(name, func(meta metav1.ObjectMeta, pod corev1.PodTemplateSpec) Object {
		pod.Spec.RestartPolicy = corev1.RestartPolicyOnFailure
		return &batchv1.Job{ObjectMeta: meta, Spec: batchv1.JobSpec{Template: pod}}
	})
}

// Pod begins a pod with no controller.
func Pod(name string) *WorkloadBuilder {
	return workload(name, func(meta metav1.ObjectMeta, pod corev1.PodTemplateSpec) Object {
		pod.Namespace, pod.Name = meta.Namespace, meta.Name
		return &corev1.Pod{ObjectMeta: pod.ObjectMeta, Spec: pod.Spec}
	})
}

// Objects implements Builder.
func (b *WorkloadBuilder) Objects() []Object { return List{b.wrap(b.meta, *b.template.DeepCopy())} }

// Edit makes any change to the pods.
func (b *WorkloadBuilder) Edit(edit func(*corev1.PodTemplateSpec)) *WorkloadBuilder {
	edit(&b.template)
	return b
}

// In sets the namespace.
func (b *WorkloadBuilder) In(namespace string) *WorkloadBuilder {
	b.meta.Namespace = namespace
	return b
}

// With sets a knob on the pods.
func (b *WorkloadBuilder) With(setting knob.Setting) *WorkloadBuilder {
	setting.Apply(&b.template.ObjectMeta)
	return b
}

// Label sets a label on the pods.
func (b *WorkloadBuilder) Label(key, value string) *WorkloadBuilder {
	metav1.SetMetaDataLabel(&b.template.ObjectMeta, key, value)
	return b
}

// Memory sets each pod's request.
func (b *WorkloadBuilder) Memory(quantity string) *WorkloadBuilder {
	b.template.Spec.Containers[0].Resources.Requests = corev1.ResourceList{corev1.ResourceMemory: resource.MustParse(quantity)}
	return b
}

// TolerateAll lets the pods run on any node, cordoned ones included.
func (b *WorkloadBuilder) TolerateAll() *WorkloadBuilder {
	b.template.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
	return b
}

// EmptyDir gives the pods local storage.
func (b *WorkloadBuilder) EmptyDir() *WorkloadBuilder {
	return b.addVolume("scratch", corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}})
}

// HostPath gives the pods a folder of their node.
func (b *WorkloadBuilder) HostPath() *WorkloadBuilder {
	return b.addVolume("host", corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/data"}})
}

// Claim gives the pods a PVC.
func (b *WorkloadBuilder) Claim(name string) *WorkloadBuilder {
	return b.addVolume(name, corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name}})
}

func (b *WorkloadBuilder) addVolume(name string, source corev1.VolumeSource) *WorkloadBuilder {
	b.template.Spec.Volumes = append(b.template.Spec.Volumes, corev1.Volume{Name: name, VolumeSource: source})
	return b
}
