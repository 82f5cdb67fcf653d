package cluster

import (
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	virtv1 "kubevirt.io/api/core/v1"
)

// Trim drops, in place, the parts of an object that no plan reads, and reports
// whether the object is of any use at all. Watches and saved objects both pass
// through it, so that they give the same plan. Trimming twice changes nothing.
//
// A trimmed object must never be sent back in an update: patch it instead.
func Trim(o Object) (keep bool) {
	trimMetadata(o)
	switch o := o.(type) {
	case *corev1.Pod:
		trimPodSpec(&o.Spec)
		// A launcher's security contexts show whether Pod Security would admit the VM's next one.
		if !IsLauncher(o) {
			dropSecurityContexts(&o.Spec)
		}
		trimPodStatus(&o.Status)
	case *metav1.PartialObjectMetadata:
		return false // That it exists is all that matters.
	case *corev1.Node:
		o.Status.Images = nil
	case *corev1.ConfigMap:
		o.Data = nil
		o.BinaryData = nil
		return isElectionRecord(o)
	case *appsv1.Deployment:
		trimTemplate(&o.Spec.Template)
	case *appsv1.ReplicaSet:
		trimTemplate(&o.Spec.Template)
	case *appsv1.StatefulSet:
		trimTemplate(&o.Spec.Template)
	case *appsv1.DaemonSet:
		trimTemplate(&o.Spec.Template)
	case *admissionv1.ValidatingWebhookConfiguration:
		for i := range o.Webhooks {
			o.Webhooks[i].ClientConfig.CABundle = nil
		}
	case *admissionv1.MutatingWebhookConfiguration:
		for i := range o.Webhooks {
			o.Webhooks[i].ClientConfig.CABundle = nil
		}
	case *virtv1.KubeVirt:
		o.Status.Generations = nil
	}
	return true
}

func trimMetadata(o Object) {
	if annotations := o.GetAnnotations(); annotations != nil {
		delete(annotations, corev1.LastAppliedConfigAnnotation)
		if len(annotations) == 0 {
			o.SetAnnotations(nil)
		}
	}
	budget, ok := o.(*policyv1.PodDisruptionBudget)
	if !ok {
		o.SetManagedFields(nil)
		return
	}
	// A budget's managers name the operator or GitOps tool that reverts it.
	for i, entry := range budget.ManagedFields {
		budget.ManagedFields[i] = metav1.ManagedFieldsEntry{
			Manager: entry.Manager, Operation: entry.Operation, Time: entry.Time, Subresource: entry.Subresource,
		}
	}
}

// isElectionRecord reports whether a ConfigMap has client-go's leader annotation, or may be the
// "leader for life" lock that an operator's pod owns.
func isElectionRecord(cm *corev1.ConfigMap) bool {
	_, annotated := LeaderElection(cm)
	return annotated || slices.ContainsFunc(cm.OwnerReferences, func(owner metav1.OwnerReference) bool {
		return owner.Kind == string(KindPod)
	})
}

// trimPodSpec keeps what decides where a pod can run and what its eviction loses.
func trimPodSpec(spec *corev1.PodSpec) {
	trimContainers(spec.InitContainers, spec.HostNetwork)
	trimContainers(spec.Containers, spec.HostNetwork)
	spec.Volumes = keepOnly(spec.Volumes, func(v *corev1.Volume) bool {
		return v.EmptyDir != nil || v.HostPath != nil || v.PersistentVolumeClaim != nil || v.Ephemeral != nil
	})
	spec.EphemeralContainers = nil
	spec.ImagePullSecrets = nil
	spec.HostAliases = nil
	spec.DNSConfig = nil
}

func trimTemplate(template *corev1.PodTemplateSpec) {
	trimPodSpec(&template.Spec)
	dropSecurityContexts(&template.Spec)
}

func dropSecurityContexts(spec *corev1.PodSpec) {
	spec.SecurityContext = nil
	for i := range spec.InitContainers {
		spec.InitContainers[i].SecurityContext = nil
	}
	for i := range spec.Containers {
		spec.Containers[i].SecurityContext = nil
	}
}

func trimContainers(containers []corev1.Container, hostNetwork bool) {
	for i := range containers {
		c := &containers[i]
		*c = corev1.Container{
			Name:            c.Name,
			Resources:       c.Resources,
			RestartPolicy:   c.RestartPolicy,
			SecurityContext: c.SecurityContext,
			// On the host's network every port is a host port, though a template need not say so.
			Ports: keepOnly(c.Ports, func(p *corev1.ContainerPort) bool { return hostNetwork || p.HostPort != 0 }),
		}
	}
}

func trimPodStatus(status *corev1.PodStatus) {
	trimContainerStatuses(status.InitContainerStatuses)
	trimContainerStatuses(status.ContainerStatuses)
	status.EphemeralContainerStatuses = nil
	status.HostIPs = nil
	status.PodIPs = nil
}

func trimContainerStatuses(statuses []corev1.ContainerStatus) {
	for i := range statuses {
		s := &statuses[i]
		*s = corev1.ContainerStatus{
			Name:                 s.Name,
			State:                s.State,
			LastTerminationState: s.LastTerminationState,
			Ready:                s.Ready,
			Started:              s.Started,
			RestartCount:         s.RestartCount,
			// During an in-place resize the scheduler counts these, too.
			Resources:          s.Resources,
			AllocatedResources: s.AllocatedResources,
		}
	}
}

// keepOnly returns the wanted items in a new slice with no spare room, or nil. It overwrites the old one.
func keepOnly[T any](items []T, wanted func(*T) bool) []T {
	n := 0
	for i := range items {
		if wanted(&items[i]) {
			items[n] = items[i]
			n++
		}
	}
	if n == 0 {
		return nil
	}
	return slices.Clone(items[:n])
}
