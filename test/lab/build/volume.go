package build

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/vmdrain/kubectl-vmdrain/test/lab/knob"
)

// A VolumeBuilder builds a CSI PersistentVolume and the claim bound to it.
type VolumeBuilder struct {
	volume corev1.PersistentVolume
	claim  metav1.ObjectMeta
}

// Volume begins a ReadWriteMany volume and a claim, which share the name.
func Volume(name string) *VolumeBuilder {
	return &VolumeBuilder{claim: named(name), volume: corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: corev1.PersistentVolumeSpec{
			Capacity:               corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("10Gi")},
			AccessModes:            []corev1.PersistentVolumeAccessMode{corev1.ReadWriteMany},
			PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: "lab.vmdrain.test", VolumeHandle: name}},
		},
	}}
}

// Objects implements Builder.
func (b *VolumeBuilder) Objects() []Object {
	volume := b.volume.DeepCopy()
	return List{volume, &corev1.PersistentVolumeClaim{ObjectMeta: b.claim, Spec: corev1.PersistentVolumeClaimSpec{
		VolumeName:  volume.Name,
		AccessModes: volume.Spec.AccessModes,
		Resources:   corev1.VolumeResourceRequirements{Requests: volume.Spec.Capacity},
	}}}
}

// In sets the claim's namespace.
func (b *VolumeBuilder) In(namespace string) *VolumeBuilder {
	b.claim.Namespace = namespace
	return b
}

// With sets a knob.
func (b *VolumeBuilder) With(setting knob.Setting) *VolumeBuilder {
	setting.Apply(&b.volume.ObjectMeta)
	return b
}

// ReadWriteOnce makes the volume unshared, so that a VM that uses it cannot migrate.
func (b *VolumeBuilder) ReadWriteOnce() *VolumeBuilder {
	b.volume.Spec.AccessModes = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}
	return b
}

// OnlyOn confines the volume to the nodes that have a label with one of the values.
func (b *VolumeBuilder) OnlyOn(label string, values ...string) *VolumeBuilder {
	term := corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{{Key: label, Operator: corev1.NodeSelectorOpIn, Values: values}}}
	b.volume.Spec.NodeAffinity = &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{term}}}
	return b
}
