package fit

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"

	"github.com/vmdrain/kubectl-vmdrain/internal/cluster"
)

// A predicted pod carries in annotations what the forecast must know and a pod's
// spec cannot say. They are never written to a cluster.
const (
	annotationOrigin      = "forecast.vmdrain.io/origin"      // the node of its predecessor
	annotationMigrates    = "forecast.vmdrain.io/migrates"    // set on a migration target
	annotationHotplugged  = "forecast.vmdrain.io/hotplugged"  // claims, separated by spaces
	annotationVendor      = "forecast.vmdrain.io/cpu-vendor"  // where KubeVirt does not select it
	annotationApproximate = "forecast.vmdrain.io/approximate" // why its size is an estimate
)

// MigrationTarget predicts the pod that KubeVirt would create to receive a VMI.
// Like every predicted pod it shares memory with the snapshot: copy it to change it.
func MigrationTarget(s *cluster.Snapshot, vmi *cluster.VMI) *corev1.Pod {
	g := guest{snapshot: s, vmi: vmi, launcher: s.Launcher(vmi), spec: &vmi.Spec, labels: vmi.Labels, uid: vmi.UID, migrates: true}
	if m := vmi.Status.Machine; m != nil {
		g.machine = m.Type
	}
	if hints := vmi.Status.TopologyHints; hints != nil && hints.TSCFrequency != nil {
		g.tsc = *hints.TSCFrequency
	}
	pod := g.pod()
	pod.Annotations[annotationMigrates] = "true"
	g.keepSourceCPU(pod)
	keepApart(pod, metav1.LabelSelector{MatchLabels: map[string]string{virtv1.CreatedByLabel: string(vmi.UID)}})
	return pod
}

// ColdStart predicts the first pod of a fresh VMI made from a VM's template. vmi
// is the running one, whose launcher gives the size; without a VM, or where an
// instancetype completes the template, it gives the rest as well.
func ColdStart(s *cluster.Snapshot, vm *cluster.VM, vmi *cluster.VMI) *corev1.Pod {
	if vmi == nil {
		vmi = &cluster.VMI{ObjectMeta: metav1.ObjectMeta{Namespace: vm.Namespace, Name: vm.Name}}
	}
	g := guest{snapshot: s, vmi: vmi, launcher: s.Launcher(vmi), spec: &vmi.Spec, labels: vmi.Labels, uid: "after-" + vmi.UID}
	if vm != nil && vm.Spec.Template != nil {
		g.spec, g.labels = templateSpec(s, vm, vmi), vm.Spec.Template.ObjectMeta.Labels
	}
	if needsTSC(g.spec) && cmp.Or(g.spec.Architecture, "amd64") == "amd64" {
		g.tsc = freshTSC(s)
	}
	return g.pod()
}

// templateSpec returns a VM's template, completed as far as scheduling goes.
func templateSpec(s *cluster.Snapshot, vm *cluster.VM, vmi *cluster.VMI) *virtv1.VirtualMachineInstanceSpec {
	spec := vm.Spec.Template.Spec
	spec.Architecture = cmp.Or(spec.Architecture, vmi.Spec.Architecture)
	spec.Domain.Machine = cmp.Or(spec.Domain.Machine, vmi.Spec.Domain.Machine)
	if vm.Spec.Instancetype != nil {
		// An instancetype owns the domain, and these fields unless the template has them.
		spec.Domain = vmi.Spec.Domain
		spec.SchedulerName = cmp.Or(spec.SchedulerName, vmi.Spec.SchedulerName)
		if spec.NodeSelector == nil {
			spec.NodeSelector = vmi.Spec.NodeSelector
		}
		return &spec
	}
	if vm.Spec.Preference != nil {
		spec.Domain.Features = cmp.Or(spec.Domain.Features, vmi.Spec.Domain.Features)
	}
	var cpu virtv1.CPU
	if spec.Domain.CPU != nil {
		cpu = *spec.Domain.CPU
	}
	cpu.Model = cmp.Or(cpu.Model, s.KubeVirtConfig().CPUModel, virtv1.CPUModeHostModel)
	spec.Domain.CPU = &cpu
	return &spec
}

// Replacement predicts the pod that a controller would create for an evicted one.
// It starts from the pod and not from a template, to keep what admission added.
func Replacement(s *cluster.Snapshot, pod *corev1.Pod) *corev1.Pod {
	next := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace:       pod.Namespace,
			Name:            pod.Name,
			Labels:          pod.Labels,
			Annotations:     map[string]string{annotationOrigin: pod.Spec.NodeName},
			OwnerReferences: pod.OwnerReferences,
		},
		Spec: pod.Spec,
	}
	next.Spec.NodeName = ""
	// A template that names a node ties every replacement to it.
	if template := templateOf(s, pod); template != nil && template.Spec.NodeName != "" {
		next.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
				MatchFields: []corev1.NodeSelectorRequirement{{Key: metav1.ObjectNameField, Operator: corev1.NodeSelectorOpIn, Values: []string{template.Spec.NodeName}}},
			}}},
		}}
	}
	return next
}

func templateOf(s *cluster.Snapshot, pod *corev1.Pod) *corev1.PodTemplateSpec {
	owner := metav1.GetControllerOfNoCopy(pod)
	if owner == nil {
		return nil
	}
	if owner.Kind == string(cluster.KindReplicaSet) {
		if set := s.ReplicaSets.Get(pod.Namespace, owner.Name); set != nil {
			return &set.Spec.Template
		}
	}
	if owner.Kind == string(cluster.KindStatefulSet) {
		if set := s.StatefulSets.Get(pod.Namespace, owner.Name); set != nil {
			return &set.Spec.Template
		}
	}
	return nil
}
